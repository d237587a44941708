"""Infers a column's type from all its values, and converts them to it without loss. Start with columns.py."""
