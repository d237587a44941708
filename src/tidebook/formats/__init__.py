"""Bytes to rows, and rows to bytes."""

from tidebook.config.formats import format_of
from tidebook.formats.read import read_rows
from tidebook.formats.write import write_rows

__all__ = ["format_of", "read_rows", "write_rows"]
