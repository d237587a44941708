"""What a query reads: which rows and columns of which tables, for a given window.

These are the results of `window_bounds.find_reads`. They are plain data, so that they can be stored and used again
without importing sqlglot.
"""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

ROW_ALIAS = "r"
"""The alias of a read's own table in its conditions."""

SlotKind: TypeAlias = Literal["time", "window", "fixed", "unknown"]
"""How a template's value varies. `time`: it rises with the window. `window`: it follows from the window in some other
way. `fixed`: it is the same for all windows. `unknown`: it is known only while the unit runs."""

UNPARSED = "SQL that Tidebook cannot parse"
"""Stands in `Reads.varies` for a query that could not be analysed."""

_SLOT = re.compile(r"'⟦(\d+)⟧'")


def slot_literal(number: int) -> str:
    """The string that stands for a template's value while a query is analysed."""
    return f"'⟦{number}⟧'"


def slot_numbers(sql: str) -> list[int] | None:
    """The slots in SQL text. None if one is no longer a literal of its own, so that it cannot be filled."""
    numbers = _SLOT.findall(sql)
    return [*map(int, numbers)] if len(numbers) == sql.count("⟦") else None


def fill_slots(sql: str, text_of: Callable[[int], str]) -> str:
    return _SLOT.sub(lambda found: text_of(int(found[1])), sql)


class Relation(NamedTuple):
    """A table or view that a query names."""

    name: str
    """In lower case, and without the default schema."""
    parts: tuple[str, str]
    """Its schema and name, as the database has them."""
    sql: str
    """Its quoted name."""
    columns: tuple[str, ...]
    view: str | None = None
    """The definition, if it is a view."""


class Read(NamedTuple):
    """One place in a query where a table is read, with conditions that every row meets which bears on the result.

    The conditions may let through more rows than the query uses, but never fewer. An empty one is true.
    """

    table: str
    columns: tuple[str, ...]
    """The columns that bear on the result."""
    filter: str = ""
    """The conditions on the row alone that are the same for all windows."""
    joined: str = ""
    """A subquery, with its alias, over the tables that tie the row to the window."""
    join_condition: str = ""
    in_window: str = ""
    """The conditions that depend on the window."""
    from_window: str = ""
    """What `in_window` implies for the rows of this window and of all later ones."""
    until_window: str = ""
    """What `in_window` implies for the rows of this window and of all earlier ones."""
    locating_columns: tuple[str, ...] = ()
    """The columns in `join_condition` and `in_window`, which tell a row's windows. With none, any row may be in any."""
    time: str = ""
    """The expression of the row that is compared with the window, if there is one."""
    is_bounded: bool = False
    """Whether the window bounds the rows from below, directly or through a join on time."""


class Reads(NamedTuple):
    """All that a query reads."""

    reads: tuple[Read, ...] = ()
    relations: tuple[Relation, ...] = ()
    """The tables and views that it names, also through views."""
    unseen: tuple[str, ...] = ()
    """The sources of rows that are no table of the database, such as files."""
    varies: str | None = None
    """A function that may give another value on the same tables, such as `now`."""
    snapshot: str | None = None
    """A clause that says why a window's result depends on when it is run, if it does."""
