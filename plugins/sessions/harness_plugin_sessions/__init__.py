"""Commands that list, follow, answer, move and delete stored sessions.

It has no hooks. Each command is an entry point of its own, and a client of `SessionClient`.
"""
