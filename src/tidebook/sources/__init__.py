"""The built-in sources: what a load's `from` can read."""
