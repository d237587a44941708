"""Reads a file source in Spark, where that is sure to give the same rows as the runner would."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from itertools import chain
from pathlib import PurePosixPath

import pyarrow as pa

from tidebook.config.files import FileSource
from tidebook.config.formats import format_of
from tidebook.config.shaping import OWN_COLUMNS
from tidebook.context import UnitContext
from tidebook.destinations.spark import csv
from tidebook.destinations.spark.drafts import NeedsRunner
from tidebook.engines.spark.client import SparkClient, escape_glob
from tidebook.engines.spark.types import check_distinct, literal, quote, quote_all, type_sql
from tidebook.engines.spark.warehouse import url_of
from tidebook.errors import Failure, Transient
from tidebook.load.sql_table import ROW
from tidebook.rows.batches import Origin, text_batch
from tidebook.sources.files.paths import partition_values, stored_path
from tidebook.sources.files.source import FileReader, build_manifest
from tidebook.stores.local import LocalStore
from tidebook.stores.locate import locate
from tidebook.stores.store import Entry, Store

_SUPPORTED_KEYS = ("files", "connection", "format", "separator", "settle")
_READABLE_NAME = re.compile(r"(?i)[^._][^:]*\.(csv|tsv|psv|tab|txt|parquet|pq|orc)")
"""Spark silently skips hidden names, and Hadoop takes a colon for a scheme."""


@contextmanager
def read_files(
    context: UnitContext, client: SparkClient, config: FileSource, known: csv.KnownColumns
) -> Iterator[tuple[str, str | None]]:
    """Yield a query with the files' columns, `_file` and ROW, and the watermark. Then check that no file changed."""
    for key in (key for key, _ in config.items() if config.given(key) and key not in _SUPPORTED_KEYS):
        raise NeedsRunner(f"the source has `{key}`")
    store, pattern = locate(context, config.connection, config.files.render(context.scope))
    if not isinstance(store, LocalStore) and not client.warehouse.url("").startswith(store.describe("")):
        raise NeedsRunner("the files are in another store than the warehouse")
    files = FileReader(context, config).files(context, store, pattern)
    formats = {config.format or format_of(file.path) for file in files}
    if not all(_READABLE_NAME.fullmatch(PurePosixPath(file.path).name) for file in files) or len(formats) > 1:
        raise NeedsRunner("Spark reads only files that are named as Parquet, ORC, CSV or TSV")
    with client.session():  # Started here, so that a failure to start is not taken for unreadable files.
        pass
    watermark = build_manifest(context, config, pattern, files, {}).to_json() if context.load.window else None
    try:
        yield _query(context, client, config, known, store, files, str(formats.pop())), watermark
    except Transient:
        raise
    except Failure as error:
        context.stop.check()
        context.log.info(str(error))
        raise NeedsRunner("Spark could not read them") from error
    for file in (file for file in files if store.stat(file.path) != file):
        raise Transient(f"{store.describe(file.path)} changed while it was read, so none of it was loaded.")


def _query(
    context: UnitContext,
    client: SparkClient,
    config: FileSource,
    known: csv.KnownColumns,
    store: Store,
    files: list[Entry],
    format: str,
) -> str:
    if format not in ("parquet", "orc", "csv", "tsv"):
        raise NeedsRunner(f"the format is {format}")
    layout = None
    if "sv" in format:
        is_all = len(files) == 1 and files[0].size <= csv.SAMPLE
        layout = csv.infer_layout(context, config, known, _read_sample(store, files[0]), files[0].path, is_all=is_all)
    paths = [stored_path(file.path, config.files, context.scope.secrets) for file in files]
    partitions = _partition_columns(context, known, paths)
    parts, schemas = [], set()
    for place, file in enumerate(files):
        with client.session() as spark:
            reader = spark.read.option("recursiveFileLookup", True).format("text" if layout else format)
            frame = reader.load(escape_glob(url_of(store, file.path)))
            order = f"array({place}L, _metadata.file_block_start, monotonically_increasing_id()) as {ROW}"
            query = f"select * from {client.create_view(frame.selectExpr('*', order))}"
        if layout:
            query = layout.parse_lines(client, query, _read_sample(store, file))
        columns = pa.schema(column for column in client.schema_of(query) if column.name.lower() not in (ROW, "_unit"))
        check_distinct(columns.names)
        if OWN_COLUMNS.intersection(map(str.lower, columns.names)):
            raise NeedsRunner("a column has the name of one of Tidebook's own")
        if format == "orc" and "timestamp" in str(columns):
            raise NeedsRunner("Spark gives a zone to ORC times that have none")
        schemas.add(columns)
        own = {*map(str.lower, columns.names)}
        added = (f"{values[place]} as {quote(name)}" for name, values in partitions.items() if name.lower() not in own)
        listed = ", ".join([quote_all(columns.names), *added])
        parts.append(f"select {listed}, {literal(paths[place])} as _file, {ROW} from ({query})")
    if len(schemas) > 1:
        raise NeedsRunner("the files of one unit have different columns")
    return " union all ".join(parts)


def _partition_columns(context: UnitContext, known: csv.KnownColumns, paths: list[str]) -> dict[str, list[str]]:
    """For each column that partition folders give, its value in each file, as SQL."""
    folders = list(map(partition_values, paths))
    if not (names := list(dict.fromkeys(chain.from_iterable(folders)))):
        return {}
    texts = [pa.array([folder.get(name) for folder in folders], pa.string()) for name in names]
    typed = csv.infer_types(context, known, [text_batch(names, texts, Origin("the partition folders"))])
    if typed.rejected or not {*typed.schema.types} <= {pa.string(), pa.int32(), pa.int64(), pa.date32()}:
        raise NeedsRunner("the partition folders hold other values than text, whole numbers and dates")
    return {
        field.name: [
            f"cast({'null' if value is None else literal(str(value))} as {type_sql(field.type)})"
            for value in column.to_pylist()
        ]
        for field, column in zip(typed.schema, typed.reader().read_all().columns, strict=True)
    }


def _read_sample(store: Store, file: Entry) -> BytesIO:
    """The first whole lines of a file."""
    with store.open(file.path) as stream:
        top = stream.read(csv.SAMPLE)
    return BytesIO(top if file.size <= csv.SAMPLE else top[: top.rfind(b"\n") + 1])
