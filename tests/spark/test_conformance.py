"""Spark passes the same suite as every other destination, here through Spark Connect."""

import shutil

import pyarrow as pa
import pyarrow.parquet
import pytest

from tidebook.config.tables import TableDestination
from tidebook.engines.spark import SparkEngine
from tidebook.testing import DestinationHarness, DestinationSuite


class Spark(DestinationHarness):
    config = TableDestination
    modes = SparkEngine.modes
    lacks = ("nanoseconds",)
    kill_step = 4
    marks = (pytest.mark.server,)

    def __init__(self, request, project):
        super().__init__(request, project)
        compute = {"spark": request.getfixturevalue("connect_server"), "warehouse": "lake"}
        self.settings = {"compute": {"it": compute}, "environments": {"default": {"params": {"compute": "it"}}}}
        self.to = {"table": "things"}

    def files(self, table):
        return sorted(self.project.root.glob(f"lake/{table}/_unit=*/*.parquet"))

    def read(self, table="things"):
        parts = [pyarrow.parquet.ParquetFile(file).read() for file in self.files(table)]
        return pa.concat_tables(parts, promote_options="default") if parts else pa.table({})

    def rejects(self):
        return self.read("things_rejects").to_pylist()

    def damage(self):
        for file in self.files("things"):
            table = pyarrow.parquet.ParquetFile(file).read()
            rows = [row | {"v": "damaged"} if row["id"] == 1 else row for row in table.to_pylist()]
            pyarrow.parquet.write_table(pa.Table.from_pylist(rows, table.schema), file)

    def wipe(self):
        shutil.rmtree(self.project.root / "lake/things")


class TestSpark(DestinationSuite):
    harnesses = (Spark,)
