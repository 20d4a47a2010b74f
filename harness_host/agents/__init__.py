"""The kinds of agent, and the two ways to run them."""
