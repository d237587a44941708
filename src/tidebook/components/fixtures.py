"""Reading a component's `test` folder, and comparing outputs with the fixtures in it."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from tidebook.config.component_metadata import Metadata, read_json, read_text
from tidebook.errors import Failure

_WKT = re.compile(r"(MULTI)?(POINT|LINESTRING|POLYGON) ?(\(.*\)|EMPTY)|GEOMETRYCOLLECTION ?(\(.*\)|EMPTY)", re.DOTALL)
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")
_ROWS_SHOWN = 3
_SYNONYMS = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "RECORD": "JSON"}


class Case(NamedTuple):
    """One test case of `test.json`."""

    id: str
    given: Mapping[str, Any]
    tables: Mapping[str, Path]
    """The file of each input table, by the table's name."""
    skipped: frozenset[str]
    """The outputs whose rows are not compared."""
    fixture: Path


def read_cases(metadata: Metadata) -> list[Case]:
    path = metadata.folder / "test" / "test.json"
    listed = read_json(path) if path.exists() else []
    if not isinstance(listed, list) or not all(isinstance(one, dict) and "id" in one for one in listed):
        raise Failure(f"{path} must be a list of cases, each with an `id` and `inputs`.")
    return [_parse_case(metadata, path.parent, one) for one in listed]


def _parse_case(metadata: Metadata, folder: Path, case: dict[str, Any]) -> Case:
    name, inputs, env_vars = str(case["id"]), case.get("inputs", {}), case.get("env_vars", {})
    if not re.fullmatch(r"\w[\w. -]*", name) or not isinstance(inputs, dict) or not isinstance(env_vars, dict):
        raise Failure(f"In test.json, case `{name}` needs an id that can name a file, and `inputs` as an object.")
    for key in inputs.keys() - {*metadata.settable}:
        raise Failure(f"In test.json, case `{name}` gives `{key}`, which is not an input.")
    setup = case.get("setup_tables") or {}
    stems = {**(setup if isinstance(setup, dict) else {stem: stem for stem in setup})}
    for one in metadata.inputs:
        if one.type == "Table" and inputs.get(one.name):
            stems.setdefault(inputs[one.name], inputs[one.name])
    skip = name.startswith("skip_") or case.get("skip_output") or []
    skipped = metadata.outputs if skip is True else [skip] if isinstance(skip, str) else skip
    tables = {str(table): folder / f"{str(stem).removesuffix('.ndjson')}.ndjson" for table, stem in stems.items()}
    return Case(name, {**env_vars, **inputs}, tables, frozenset(skipped), folder / "fixtures" / f"{name}.json")


def read_table(path: Path) -> tuple[dict[str, str], list[dict[str, Any]]]:
    """Read an .ndjson table. Returns each column's type, by BigQuery's name, and the rows."""
    try:
        rows = [json.loads(line) for line in read_text(path).split("\n") if line.strip()]
        if (schema := path.with_suffix(".schema")).exists():
            found = read_json(schema)
            pairs = found.items() if isinstance(found, dict) else ((one["name"], one["type"]) for one in found)
            return {name: _SYNONYMS.get(kind.upper(), kind.upper()) for name, kind in pairs}, rows
        names = dict.fromkeys(name for row in rows for name in row)
        kinds = {name: _infer_type(name, [row[name] for row in rows if row.get(name) is not None]) for name in names}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Failure(f"{path} must hold one JSON object a line, and its .schema names with types: {error}") from None
    if not kinds:
        raise Failure(f"{path} has no row to take types from. Give them in {schema.name}.")
    return kinds, rows


def _infer_type(name: str, values: list[Any]) -> str:
    match values[:1]:
        case [bool()]:
            return "BOOL"
        case [int() | float()]:
            return "FLOAT64" if any(isinstance(value, float) for value in values) else "INT64"
        case [list()]:
            return f"ARRAY<{_infer_type('', [item for value in values for item in value])}>"
        case [dict()]:
            return "JSON"
        case [str(text)]:
            ending = re.search(r"(DATE|TIMESTAMP|DATETIME)$", "TIMESTAMP" if name == "t" else name.upper())
            return ending[0] if ending else "GEOGRAPHY" if _WKT.fullmatch(text) else "STRING"
    return "STRING"


def as_fixture(table: pa.Table) -> list[dict[str, Any]]:
    """Convert a table to JSON rows, sorted so that repeated captures are identical."""
    return sorted(json.loads(json.dumps(table.to_pylist(), default=str)), key=lambda row: json.dumps(row))


def differences(expected: Any, table: pa.Table) -> Iterator[str]:
    """Describe the rows that differ from a fixture, ignoring order and small differences in numbers."""
    if not isinstance(expected, list) or not all(isinstance(row, dict) for row in expected):
        yield "the fixture has no list of rows for it"
        return
    numeric = {
        column.name.lower()
        for column in table.schema
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)
    }
    wanted, found = (Counter(_comparable_row(row, numeric) for row in rows) for rows in (expected, table.to_pylist()))
    for word, rows in (("missing", wanted - found), ("not expected", found - wanted)):
        yield from (f"{word}: {dict(row)}" for row in list(rows.elements())[:_ROWS_SHOWN])
        if rows.total() > _ROWS_SHOWN:
            yield f"{word}: {rows.total() - _ROWS_SHOWN:,} more"


def _comparable_row(row: Mapping[str, Any], numeric: set[str]) -> tuple[tuple[str, str | None], ...]:
    return tuple(
        sorted((name.lower(), _comparable_cell(value, name.lower() in numeric)) for name, value in row.items())
    )


def _comparable_cell(value: Any, is_number: bool) -> str | None:
    if value is None or value == "None":
        return None
    if isinstance(value, list | dict):
        return str(
            json.loads(json.dumps(value, default=lambda one: float(one) if isinstance(one, Decimal) else str(one)))
        )
    if is_number:
        with suppress(ArithmeticError):
            return _rounded(str(value), 3)
    if _WKT.fullmatch(text := str(value)):
        return re.sub(r" *([(),]) *", r"\1", _NUMBER.sub(lambda number: _rounded(number[0], 5), text))
    return text


def _rounded(number: str, places: int) -> str:
    text = f"{Decimal(number):.{places}f}".rstrip("0").rstrip(".")
    return "0" if text == "-0" else text
