import subprocess
import sys

import pytest

from support.servers import ROOT

pytestmark = pytest.mark.server

EXAMPLE = ROOT / "examples/warehouse"


def test_the_warehouse_example_gives_the_same_rows_on_duckdb_and_on_spark(project, spark, same):
    project.configure((EXAMPLE / "tidebook.yml").read_text().replace("local[*]", "local[2]"))
    subprocess.run([sys.executable, EXAMPLE / "make_sources.py"], cwd=project.root, check=True)
    for run in (project, spark):
        run("run", "--now", "2026-01-03")

    for table in ("stg_orders", "fnd_sales", "fnd_revenue"):
        assert len(same(f"select * from {table} order by all")) >= 2
