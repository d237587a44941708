"""Bytes to rows, and rows to bytes."""

from tidebook.config.formats import format_of
from tidebook.connectors.formats.read import read_rows
from tidebook.connectors.formats.write import write_rows

__all__ = ["format_of", "read_rows", "write_rows"]
