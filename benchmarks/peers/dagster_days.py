"""A command for each day in Dagster: the missing partitions as one run, which is its fastest way."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path

import dagster as dg

first = date.fromisoformat(sys.argv[1])
days = dg.DailyPartitionsDefinition(start_date=str(first), end_date=str(first + timedelta(int(sys.argv[2]))))


@dg.asset(partitions_def=days, backfill_policy=dg.BackfillPolicy.single_run())
def daily(context: dg.AssetExecutionContext) -> None:
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda day: subprocess.check_call(f"echo {day} >> days", shell=True), context.partition_keys))


if __name__ == "__main__":
    Path("home").mkdir(exist_ok=True)
    Path("home/dagster.yaml").write_text("telemetry: {enabled: false}")
    with dg.DagsterInstance.from_config("home") as instance:
        if missing := sorted(set(days.get_partition_keys()) - instance.get_materialized_partitions(daily.key)):
            tags = {"dagster/asset_partition_range_start": missing[0], "dagster/asset_partition_range_end": missing[-1]}
            quiet = {"loggers": {"console": {"config": {"log_level": "WARNING"}}}}
            dg.materialize([daily], instance=instance, tags=tags, run_config=quiet)
