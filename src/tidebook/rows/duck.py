"""The old names of embedded_duckdb.py. Delete this file when tallies.py, its last user, imports from there."""

from tidebook.rows.embedded_duckdb import ArrowStream as Stream
from tidebook.rows.embedded_duckdb import memory_cursor as calculator
from tidebook.rows.embedded_duckdb import quote

__all__ = ["Stream", "calculator", "quote"]
