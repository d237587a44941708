"""Rows on their way from a source to a destination: typed over the whole unit, shaped, checked and counted."""
