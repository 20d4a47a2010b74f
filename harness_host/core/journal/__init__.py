"""Writes the events of a session, and reads them as state or as a story."""
