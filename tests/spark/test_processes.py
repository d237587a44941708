import ipaddress
import os
import shutil
import signal

import psutil
import pytest

from support.project import finish, wait_until

JOB = """
    jobs:
      orders: {compute: it, from: {files: "in/*.csv"}, to: {table: orders, key: id}, threads: 1}
"""


@pytest.mark.server
def test_spark_connect_and_a_kill_on_either_side_of_a_commit(project, connect_server):
    project.configure(f'{JOB}\n    compute: {{it: {{spark: "{connect_server}", warehouse: lake}}}}')
    project.write("in/0.csv", "id,zip\n1,00742\n2,00742\n")
    project("run")

    project.write("in/1.csv", "id,zip\n2,00001\n")
    only_spark = {**os.environ, "KILL_IN": "tidebook.engines.spark"}
    for boundary in (1, 2):  # Just before and just after the manifest names the draft.
        finish(project.start("run", kill_at=boundary, env=only_spark), status=-signal.SIGKILL)
    # As if Spark had got as far as deleting the partition that it was to overwrite.
    (partition,) = (project.root / "lake/orders").glob("_unit=*")
    shutil.rmtree(partition)

    project("run")

    assert [path.name for path in (project.root / "lake/orders/_tidebook").iterdir()] == ["book.json"]
    assert project.rows("select id, zip from orders order by id", "-p", "compute=it") == [(1, "00742"), (2, "00001")]
    project("verify")


@pytest.mark.server
def test_statements_run_through_spark_connect(project, connect_server):
    project.configure(f"""
        compute: {{it: {{spark: "{connect_server}", warehouse: lake}}}}
        jobs: {{make: {{compute: it, sql: [create table t as select 1 as n, insert into t values (2)]}}}}
    """)
    project("run")
    assert project.rows("select n from t order by n", "-p", "compute=it") == [(1,), (2,)]


@pytest.mark.server
def test_a_local_spark_is_quiet_listens_on_loopback_and_ends_with_its_runner(project, java):
    project.configure(f"""
        compute: {{it: {{spark: local, dialect: spark, settings: {{spark.driver.extraJavaOptions: "{java}"}}}}}}
        jobs: {{slow: {{compute: it, from: {{sql: select max(id) n from range(1000000000000000)}}, to: {{table: t}}}}}}
    """)
    runner = project.start("run")
    wait_until(lambda: runner.poll() is not None or any(project.root.glob("spark-warehouse/t/_tidebook/*")), 120)
    (jvm,) = psutil.Process(runner.pid).children()

    listening = [found.laddr.ip for found in jvm.net_connections() if found.status == "LISTEN"]
    assert listening and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening)
    runner.kill()
    assert finish(runner, status=None).splitlines() == ["slow: 1 unit to do"]
    wait_until(lambda: not jvm.is_running() or jvm.status() == psutil.STATUS_ZOMBIE)
