"""Putting a unit in a table, the same way in every database. Start with destination.py and commit.py."""
