"""Tells the agent the date, git's state and the project's instructions."""
