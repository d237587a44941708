"""A command for each day in Prefect: one flow with a task for each day."""

import subprocess
import sys
from datetime import date, timedelta

from prefect import flow, task
from prefect.task_runners import ThreadPoolTaskRunner


@task
def daily(day):
    subprocess.run(f"echo {day} >> days", shell=True, check=True)


@flow(task_runner=ThreadPoolTaskRunner(max_workers=2))
def days(first, count):
    daily.map([date.fromisoformat(first) + timedelta(number) for number in range(count)]).result()


if __name__ == "__main__":
    days(sys.argv[1], int(sys.argv[2]))
