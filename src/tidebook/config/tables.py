"""Database sources and destinations."""

from typing import Annotated, Literal, TypeAlias

from tidebook.config.model import Model
from tidebook.templates import Text

Mode: TypeAlias = Literal["replace", "merge", "append", "overwrite", "history"]


class TableDestination(Model):
    TAGS = ("table",)

    table: Annotated[Text, "The table, as `name` or `schema.name`."]
    connection: Annotated[str, "The database that holds the table."] = "warehouse"
    key: Annotated[tuple[str, ...], "The columns that identify a row."] = ()
    mode: Annotated[Mode | None, "How rows are written. Default: merge with a `key`, else replace."] = None
    newest: Annotated[str | None, "Under merge, the row with the greater value in this column wins."] = None
    allow_empty: Annotated[bool, "Let a re-run that finds no rows remove the unit's earlier rows."] = False
    shared: Annotated[bool, "Accept rows in the table that jobs outside this project loaded."] = False

    @property
    def write_mode(self) -> Mode:
        return self.mode or ("merge" if self.key else "replace")

    @property
    def layout(self) -> str:
        """How rows lie in the destination. Units that were written in another layout cannot be mixed with new ones."""
        return f"{self.write_mode} by {', '.join(self.key).lower()}" if self.key else self.write_mode
