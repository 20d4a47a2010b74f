"""The kinds of agent, and the profile that builds one from options and files."""
