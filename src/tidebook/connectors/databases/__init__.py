"""Databases as sources and destinations: one writer and one reader over a small adapter for each kind."""

from tidebook.connectors.databases.database import Database
from tidebook.connectors.databases.opening import open_database, open_reader, read_query

__all__ = ["Database", "open_database", "open_reader", "read_query"]
