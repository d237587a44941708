"""Where a job's units are done, if not by the runner itself."""

from collections.abc import Iterator
from typing import Annotated, TypeAlias

from tidebook.config.model import Complaint, Model
from tidebook.config.scalars import Positive
from tidebook.templates import Text

LOCAL = "local"


class DaskCompute(Model):
    TAGS = ("dask",)

    dask: Annotated[Text, "A scheduler's address, as in tcp://host:8786, or `local` to start workers for the run."]
    workers: Annotated[Positive | None, "With `local`: the number of worker processes. Default: one a core."] = None
    threads: Annotated[Positive, "With `local`: the units that each worker does at once."] = 2

    def complaints(self) -> Iterator[Complaint]:
        if self.dask.is_constant and self.dask.source != LOCAL:
            if ":" not in self.dask.source:
                yield "dask", f"`{self.dask.source}` is neither `{LOCAL}` nor an address such as tcp://host:8786."
            for key in filter(self.given, ("workers", "threads")):
                yield key, f"`{key}` belongs to `dask: {LOCAL}`. A cluster at an address has its own."


class SparkCompute(Model):
    TAGS = ("spark",)

    spark: Annotated[Text, "A master URL such as local[*] or spark://host:7077, or a Spark Connect URL, sc://host."]


Compute: TypeAlias = DaskCompute | SparkCompute
