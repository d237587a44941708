"""The user's Python functions. Each attempt gets a process of its own, so that it can be logged and ended."""
