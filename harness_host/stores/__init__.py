"""The journal stores that come with the host, and how a URL opens one."""
