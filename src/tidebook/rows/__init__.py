"""Rows on their way from a source to a destination: typed over the whole unit, shaped, checked and counted."""

from tidebook.config.shaping import OWN_COLUMNS
from tidebook.rows.batches import (
    MAX_COLUMNS,
    Origin,
    TextStyle,
    reject_batch,
    text_batch,
    typed_batch,
    untyped_field,
    with_file,
    with_jsonb,
    with_notices,
    with_partitions,
    with_variables,
)
from tidebook.rows.duck import connect_duckdb
from tidebook.rows.inference.columns import convert
from tidebook.rows.inference.shapes import MARKERS
from tidebook.rows.json_records import json_batch, json_lines_batch
from tidebook.rows.python_records import python_batch
from tidebook.rows.staging import StagedRows, stage
from tidebook.rows.tallies import add, differs, subtract, tally, tally_by_unit, tally_of, tally_sql
from tidebook.rows.types import needs_value_check, same_checksum, takes_markers, type_name, widen

__all__ = [
    "MARKERS",
    "MAX_COLUMNS",
    "OWN_COLUMNS",
    "Origin",
    "StagedRows",
    "TextStyle",
    "add",
    "connect_duckdb",
    "convert",
    "differs",
    "json_batch",
    "json_lines_batch",
    "needs_value_check",
    "python_batch",
    "reject_batch",
    "same_checksum",
    "stage",
    "subtract",
    "takes_markers",
    "tally",
    "tally_by_unit",
    "tally_of",
    "tally_sql",
    "text_batch",
    "type_name",
    "typed_batch",
    "untyped_field",
    "widen",
    "with_file",
    "with_jsonb",
    "with_notices",
    "with_partitions",
    "with_variables",
]
