"""Pairing the groups of two databases, which sort and compare in ways of their own, in a DuckDB that spills to disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from tidebook.actions.spelling import spell
from tidebook.errors import Failure
from tidebook.rows.embedded_duckdb import ArrowStream, connect_duckdb, memory_cursor
from tidebook.rows.spool import Spool
from tidebook.rows.types import is_moment, is_number
from tidebook.task import Task

_FEW_GROUPS = 10_000
"""Up to here, no database is opened just for the pairing."""
_FETCH = 10_000


class Groups(NamedTuple):
    """One side's result: the columns that it is grouped by, then the metrics."""

    name: str
    types: list[pa.DataType]
    size: int
    batches: Spool


class Pair(NamedTuple):
    key: tuple[str | None, ...]
    source: tuple[str | None, ...] | None
    """The metrics. None if this side lacks the group."""
    target: tuple[str | None, ...] | None


class Pairing:
    def __init__(self, task: Task, cursor: duckdb.DuckDBPyConnection, source: Groups, target: Groups, by: int) -> None:
        self._task, self._cursor, self._source, self._by = task, cursor, source, by
        self._names = [f"c{place}" for place in range(len(source.types))]
        self._load("s", source, target)
        self._load("t", target, source)
        same_key = " and ".join(f"s.{name} is not distinct from t.{name}" for name in self._names[:by]) or "true"
        self._pairs = f"s full join t on {same_key}"
        unequal = (f"s.{name} is distinct from t.{name}" for name in ("there", *self._names[by:]))
        self._unequal = " or ".join(unequal)
        sql = f"select count(*), count(s.there), count(t.there), count(*) filter ({self._unequal}) from {self._pairs}"
        self.groups, in_source, in_target, self._unequal_groups = cursor.execute(sql).fetchall()[0]
        if (in_source, in_target) != (source.size, target.size):
            raise Failure(
                f"{(source if in_target > target.size else target).name} holds one value of `by` in two spellings, "
                "and so as two groups. Cast the column to one form in a query under `sql`."
            )

    def _load(self, table: str, groups: Groups, other: Groups) -> None:
        zone = self._task.project.zone_of(self._task.job)
        meant = [its if is_moment(its) else own for own, its in zip(groups.types, other.types, strict=True)]
        self._cursor.execute(f"create temp table {table} (there bool, {' text, '.join(self._names)} text)")
        for batch in groups.batches:
            self._task.stop.check()
            texts = [spell(values, kind, zone) for values, kind in zip(batch.columns, meant, strict=True)]
            self._cursor.register("batch", ArrowStream(pa.record_batch(texts, self._names)))
            self._cursor.execute(f"insert into {table} select true, * from batch")

    def unequal(self) -> Iterator[Pair]:
        """The groups that are not spelt the same on both sides, in order of key."""
        if not self._unequal_groups:
            return
        keys = [f"coalesce(s.{name}, t.{name})" for name in self._names[: self._by]]
        order = [
            f"try_cast({key} as double), {key}" if is_number(kind) else key
            for key, kind in zip(keys, self._source.types, strict=False)
        ]
        sides = [f"{side}.{name}" for side in "st" for name in ("there", *self._names[self._by :])]
        self._cursor.execute(
            f"select {', '.join([*keys, *sides])} from {self._pairs} where {self._unequal} "
            f"order by {', '.join(order) or 'all'}"
        )
        middle = self._by + len(sides) // 2
        while rows := self._cursor.fetchmany(_FETCH):
            self._task.stop.check()
            yield from (Pair(row[: self._by], _side(row[self._by : middle]), _side(row[middle:])) for row in rows)


def _side(row: tuple[Any, ...]) -> tuple[str | None, ...] | None:
    return row[1:] if row[0] else None


@contextmanager
def paired(task: Task, source: Groups, target: Groups, by: int) -> Iterator[Pairing]:
    few = source.size + target.size <= _FEW_GROUPS
    with (
        memory_cursor() if few else connect_duckdb(temp_directory=str(task.scratch()), threads=2) as cursor,
        task.stop.calling(cursor.interrupt),
    ):
        yield Pairing(task, cursor, source, target, by)
