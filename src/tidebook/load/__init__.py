"""The one way that rows get into a destination. Start with destination.py, then commit.py."""
