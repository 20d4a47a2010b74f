"""The one loop, and the session that it runs."""
