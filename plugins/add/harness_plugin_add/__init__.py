"""Adds, updates and removes plugins, skills and rule files."""
