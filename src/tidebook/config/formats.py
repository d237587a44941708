"""The keys that say how to read a file or a reply as rows."""

from typing import Annotated, Literal

from tidebook.config.model import Model


class Reading(Model):
    format: Annotated[Literal["csv", "json", "jsonl", "parquet"] | None, "Default: by the file's name."] = None
    encoding: Annotated[str, "The text encoding."] = "utf-8"
    records: Annotated[str | None, "The path to the list of records, such as results.0.items."] = None
