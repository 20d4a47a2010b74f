"""Runs a user's own cases against an agent, with rules as the judges."""
