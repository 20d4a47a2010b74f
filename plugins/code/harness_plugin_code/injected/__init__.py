"""Files that are copied into the sandbox and run by the project's own Python, which may be an old one."""
