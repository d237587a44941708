import ipaddress
import os
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from support.project import finish, wait_until
from support.servers import free_port, serving

JOB = """
    jobs:
      orders: {compute: it, from: {files: "in/*.csv"}, to: {table: orders, key: id}, threads: 1}
"""


@pytest.fixture
def connect_server(java, tmp_path):
    import pyspark

    port = free_port()
    settings = {
        "connect.grpc.binding.address": "127.0.0.1",
        "connect.grpc.binding.port": port,
        "driver.bindAddress": "127.0.0.1",
        "driver.host": "127.0.0.1",
        "driver.extraJavaOptions": java,
        "sql.shuffle.partitions": 2,
        "sql.adaptive.enabled": "false",
        "sql.artifact.isolation.enabled": "false",
        "sql.codegen.factoryMode": "NO_CODEGEN",
        "sql.codegen.wholeStage": "false",
        "ui.enabled": "false",
    }
    command = [Path(pyspark.__file__).parent / "bin/spark-submit", "--master", "local[2]"]
    command += [f"--conf=spark.{name}={value}" for name, value in settings.items()]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    environment = {**os.environ, "PYSPARK_PYTHON": sys.executable, "SPARK_HOME": str(Path(pyspark.__file__).parent)}
    with serving(command, port, tmp_path / "connect.log", cwd=tmp_path, env=environment):
        yield f"sc://127.0.0.1:{port}"


@pytest.mark.server
def test_spark_connect_and_a_kill_on_either_side_of_a_commit(project, connect_server):
    project.configure(f'{JOB}\n    compute: {{it: {{spark: "{connect_server}", warehouse: lake}}}}')
    project.write("in/0.csv", "id,zip\n1,00742\n2,00742\n")
    project("run")

    project.write("in/1.csv", "id,zip\n2,00001\n")
    only_spark = {**os.environ, "KILL_IN": "tidebook.engines.spark"}
    for boundary in (1, 2):  # Just before and just after the book names the draft.
        finish(project.start("run", kill_at=boundary, env=only_spark), status=-signal.SIGKILL)
    # As if Spark had got as far as deleting the partition that it was to overwrite.
    (partition,) = (project.root / "lake/orders").glob("_unit=*")
    shutil.rmtree(partition)

    project("run")

    assert [path.name for path in (project.root / "lake/orders/_tidebook").iterdir()] == ["book.json"]
    assert project.rows("select id, zip from orders order by id", "-p", "compute=it") == [(1, "00742"), (2, "00001")]
    project("verify")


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
