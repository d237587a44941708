"""Databases as sources and destinations: one writer and one reader over a small adapter for each kind."""

from tidebook.engines.database import Database
from tidebook.engines.opening import open_database, open_reader, read_query

__all__ = ["Database", "open_database", "open_reader", "read_query"]
