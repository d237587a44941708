"""A table or a query as a source."""
