"""Choosing a column's type from all its values, and reading them as it. Start with columns.py."""
