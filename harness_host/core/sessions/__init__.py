"""Opens, runs, follows and manages sessions. Every front end uses this."""
