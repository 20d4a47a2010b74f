"""Helpers for text, globs and threads. They know nothing of agents."""
