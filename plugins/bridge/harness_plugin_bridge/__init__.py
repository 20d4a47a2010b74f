"""Serves every provider that pydantic-ai knows as a model."""
