"""The sections of the `check` and `reconcile` actions."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, NamedTuple, Self, TypeAlias

from tidebook.config.model import EMPTY, Complaint, Model, Parsed
from tidebook.config.scalars import Length
from tidebook.config.tables import name_complaints
from tidebook.templates import Sql, Text


class Margin(NamedTuple):
    """How far a target's number may differ from its source's: an amount or a percentage."""

    amount: Decimal = Decimal(0)
    percent: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"([0-9]{1,38}(?:\.[0-9]{1,38})?) ?(%?)", text)):
            raise ValueError(f"`{text}` is neither an amount, such as 0.01, nor a percentage, such as 0.5%.")
        return cls(Decimal(match[1]), bool(match[2]))

    def allows(self, source: Decimal, difference: Decimal) -> bool:
        if not self.percent:
            return difference.copy_abs() <= self.amount
        return abs(Fraction(difference)) * 100 <= Fraction(self.amount) * abs(Fraction(source))

    def __str__(self) -> str:
        return f"{self.amount:f}{'%' * self.percent}"


Tolerance: TypeAlias = Annotated[Margin, Parsed(Margin.parse, ("number", "string"))]


class Examined(Model):
    """The keys that select the rows to check or reconcile."""

    table: Annotated[Text | None, "A table or view, as `name` or `schema.name`."] = None
    sql: Annotated[Sql | None, "A query or its .sql file, in place of a table."] = None
    connection: Annotated[str, "The database that holds the rows."] = "warehouse"
    time_column: Annotated[str | None, "A date or time column. Each unit examines the rows in its window."] = None

    def complaints(self) -> Iterator[Complaint]:
        yield from name_complaints(self.table)
        if self.table and self.sql:
            yield "sql", "This has both `table` and `sql`. Keep one."
        if not self.table and not self.sql:
            yield "", "No rows are selected. Give a `table`, or a query under `sql`."


class Freshness(Model):
    """How recent the newest row must be."""

    column: Annotated[str, "The date or time column that says how new a row is."]
    within: Annotated[Length, "Some row must be this recent, counted back from the window's end or else from now."]


class Check(Examined):
    """The tests that the rows of a table or query must pass."""

    key: Annotated[tuple[str, ...], "Columns that must be unique and not null. They also identify failing rows."] = ()
    rules: Annotated[Mapping[str, Sql], "Named SQL conditions. A row that makes one false fails it."] = EMPTY
    fresh: Annotated[Freshness | None, "How recent the newest row must be."] = None
    warn: Annotated[bool, "End with WARNING instead of FAILED."] = False

    def complaints(self) -> Iterator[Complaint]:
        yield from super().complaints()
        yield from _repeats("key", self.key)
        if not (self.key or self.rules or self.fresh):
            yield "", "There is nothing to check. Add `key`, `rules` or `fresh`."
        for name, condition in self.rules.items():
            if not condition.source.strip():
                yield "rules", f"`{name}` is empty. Give it a SQL condition."


class Side(Examined):
    """The source or the target of a reconciliation."""

    SHORT = "table"


class Metric(Model):
    """An aggregate that must agree between the two sides."""

    SHORT = "sql"

    sql: Annotated[Sql | None, "An aggregate, such as sum(amount), for both sides."] = None
    source: Annotated[Sql | None, "The aggregate for the source, where the two differ."] = None
    target: Annotated[Sql | None, "The aggregate for the target, where the two differ."] = None
    tolerance: Annotated[Tolerance | None, "Overrides `tolerance` for this metric."] = None

    def on(self, side: str) -> Sql:
        """The aggregate for the side `source` or `target`."""
        aggregate: Sql = getattr(self, "sql" if self.sql else side)
        return aggregate

    def complaints(self) -> Iterator[Complaint]:
        given = {key: sql.source.strip() for key, sql in self.items() if key != "tolerance"}
        if list(given) not in (["sql"], ["source", "target"]) or not all(given.values()):
            yield "", "A metric is one aggregate, such as sum(amount), or else one each under `source` and `target`."


class Reconcile(Model):
    """A comparison of metrics between two tables or queries."""

    source: Annotated[Side, "The rows to compare against."]
    target: Annotated[Side, "The rows that must agree with the source."]
    by: Annotated[tuple[str, ...], "The columns to group by. Default: all rows are one group."] = ()
    metrics: Annotated[Mapping[str, Metric], "Named aggregates. Default: `rows: count(*)`."] = {
        "rows": Metric(sql=Sql("count(*)"))
    }
    tolerance: Annotated[Tolerance, "How far numbers may differ: an amount, or a percentage of the source's."] = (
        Margin()
    )
    warn: Annotated[bool, "End with WARNING instead of FAILED."] = False

    def complaints(self) -> Iterator[Complaint]:
        yield from _repeats("by", self.by)
        if not self.metrics:
            yield "metrics", "There is nothing to compare. Add a metric such as `rows: count(*)`."


def _repeats(key: str, columns: tuple[str, ...]) -> Iterator[Complaint]:
    if len({name.lower() for name in columns}) < len(columns):
        yield key, f"`{key}` names a column twice. Remove one."
