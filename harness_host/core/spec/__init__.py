"""The hooks, records, events and protocols that the host and its plugins share."""
