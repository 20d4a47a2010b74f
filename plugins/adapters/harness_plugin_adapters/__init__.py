"""Lets tools of LangChain, pydantic-ai and openai-agents be passed to an agent."""
