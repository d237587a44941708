"""Which columns of a query's result come from the clock or from chance."""

from collections.abc import Sequence

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from tidebook.sql.references import find_volatile


def find_volatile_columns(texts: Sequence[str], dialect: str) -> set[str] | None:
    """The lower-case names of such columns, given a query and its views. None if it may choose its rows that way.

    Columns are followed by their names alone, so the result may have too many.
    """
    if not any(find_volatile(text, dialect) for text in texts):
        return set()
    try:
        trees = [sqlglot.parse_one(text, read=dialect) for text in texts]
    except (SqlglotError, RecursionError):
        return None
    if any(alias.columns for tree in trees for alias in tree.find_all(exp.TableAlias)):  # They rename by position.
        return None
    names = set[str]()

    def varies(node: exp.Expr) -> bool:
        return bool(find_volatile(node.sql(dialect), dialect)) or any(
            column.name.lower() in names for column in node.find_all(exp.Column)
        )

    selected = [one for tree in trees for select in tree.find_all(exp.Select) for one in select.expressions]
    while new := {_name_of(one) for one in selected if varies(one)} - names:
        names |= new
    for one in [one for one in selected if varies(one)]:
        one.replace(exp.null())
    return None if "" in names or any(map(varies, trees)) else names


def _name_of(selected: exp.Expr) -> str:
    """A column of a union has the name that its first query gives it. Empty if it has none."""
    query, place = selected.parent, selected.index or 0
    while query and isinstance(query.parent, exp.SetOperation | exp.Subquery):
        query = query.parent
    names = [one.output_name for one in query.selects] if isinstance(query, exp.SetOperation) else []
    if names:
        return "" if "*" in names else names[place].lower()
    return "" if selected.is_star else selected.output_name.lower()
