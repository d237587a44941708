"""Runs the user's Python functions. Each attempt gets its own process, so that it can be logged and stopped."""
