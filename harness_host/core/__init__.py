"""The engine. Its imports run one way: sessions, loop, verifier, journal and plugins, spec, util."""
