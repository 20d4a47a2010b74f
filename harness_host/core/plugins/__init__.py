"""Finds plugins, reads settings, and gathers what the hooks return."""
