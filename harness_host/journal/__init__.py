"""The append-only record of a session, where it is kept, and what is derived from it."""
