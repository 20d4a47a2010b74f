"""Applies the installed rules to Claude Code, Codex and Gemini CLI."""
