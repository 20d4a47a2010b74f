"""Commands that list, show, fork, export and delete stored sessions."""
