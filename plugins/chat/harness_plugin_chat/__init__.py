"""A terminal chat, and live progress for runs.

It has no hooks. Its command and its display are entry points of their own, so a run in a pipe imports neither.
"""
