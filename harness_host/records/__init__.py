"""The typed records that the host and its plugins exchange."""
