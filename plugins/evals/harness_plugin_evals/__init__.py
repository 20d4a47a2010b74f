"""Runs a user's own cases against an agent, with rules as the judges.

The command is `harness eval`. To evaluate another kind of agent, import the modules `cases`, `attempts`, `trials` and
`scores`.
"""
