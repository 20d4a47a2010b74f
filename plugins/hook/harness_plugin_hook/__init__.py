"""Applies the installed rules to Claude Code, Codex and Gemini CLI.

A client starts a process for each event, so `command`, `payloads` and `quick` do not import the host's core.
"""
