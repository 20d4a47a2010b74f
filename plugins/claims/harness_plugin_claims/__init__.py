"""Sends back an answer that the record contradicts, and lets an agent give up."""
