import os
import threading
from contextlib import suppress

import pytest

from support.project import finish, wait_until

JOB = "jobs:\n  load:\n    from: {{{source}}}\n    to: {{table: t}}\n    retry: 1\n"
DAILY = """
jobs:
  load:
    window: {start: 2026-01-01, end: 2026-01-02}
    from: {files: "in/${window.start.date}*.csv"}
    to: {table: t}
"""


def ids(project):
    return [n for (n,) in project.rows("select id from t order by id")]


def test_each_file_is_a_unit_that_is_loaded_again_only_when_it_changes(project, store):
    project.configure(
        f"connections: {{drop: {store.connection}}}\n" + JOB.format(source="connection: drop, files: in/**/*.csv")
    )
    store.put("in/a.csv", b"id\n1\n2\n")
    store.put("in/deep/b c#%.CSV", b"ID\n7\n")
    store.put("in/.hidden.csv", b"id\n99\n")
    project("run")
    assert project.json("plan", "load") == []
    store.put("in/a.csv", b"id\n1\n3\n")
    project("run")
    assert project.rows("select id, _file from t order by id") == [
        (1, "in/a.csv"),
        (3, "in/a.csv"),
        (7, "in/deep/b c#%.CSV"),
    ]


def test_a_path_or_folder_that_is_not_there_is_an_error(project, store):
    store.put("in/a.csv", b"id\n1\n")
    for path, named in (("in/b.csv", "is not there"), ("nowhere/*.csv", "is not there"), ("in", "is a folder")):
        source = f"connection: drop, files: {path}"
        project.configure(f"connections: {{drop: {store.connection}}}\n" + JOB.format(source=source))
        assert named in project("run", status=1).text


def test_a_file_with_an_older_time_that_comes_late_is_loaded(project):
    project.configure(JOB.format(source="files: in/*.csv"))
    project.write("in/new.csv", "id\n1\n")
    project("run")
    os.utime(project.write("in/old.csv", "id\n2\n"), (1e9, 1e9))
    project("run")
    assert ids(project) == [1, 2]


def test_a_change_that_keeps_size_and_time_is_seen(project):
    project.configure(JOB.format(source="files: a.csv"))
    for content in ("id\n1\n", "id\n2\n"):
        os.utime(project.write("a.csv", content), (1e9, 1e9))
        project("run")
    assert ids(project) == [2]


def test_another_spelling_of_the_path_does_not_double_rows(project):
    project.write("in/a.csv", "id\n1\n")
    for path in ("in/*.csv", "./in//a.csv", f"{project.root}/in/*.csv"):
        project.configure(JOB.format(source=f"files: {path}"))
        project("run")
    assert ids(project) == [1]


def test_temporary_files_and_links_that_loop_are_passed_over(project):
    project.configure(JOB.format(source="files: in/**"))
    for name in ("a.csv", "b.csv.part", "~$a.xlsx", "_tidebook/x.json", "_SUCCESS"):
        project.write(f"in/{name}", "id\n1\n")
    (project.root / "in/again").symlink_to(project.root / "in")
    project("run")
    assert ids(project) == [1]


def test_a_value_in_a_glob_is_not_a_pattern(project):
    project.configure(JOB.format(source='files: "in/${name}.csv"'))
    project.write("in/a[1]*.csv", "id\n1\n")
    project.write("in/a1.csv", "id\n2\n")
    project("run", "-p", "name=a[1]*")
    assert ids(project) == [1]


def test_a_file_that_was_finished_a_moment_ago_is_loaded_by_this_run(project):
    project.configure(JOB.format(source="files: a.csv, settle: PT0.3S"))
    (project.root / "a.csv").write_text("id\n1\n")
    project("run")
    assert ids(project) == [1]


def test_a_growing_file_waits(project):
    project.configure(JOB.format(source="files: in/*.csv, settle: PT1S"))
    project.write("in/done.csv", "id\n1\n")
    growing, stop = project.root / "in/growing.csv", threading.Event()
    growing.write_text("id\n")

    def grow():
        while not stop.wait(0.02):
            with growing.open("a") as file:
                file.write("2\n")

    thread = threading.Thread(target=grow)
    thread.start()
    try:
        assert "still being written" in project("run").text
    finally:
        stop.set()
        thread.join()
    assert ids(project) == [1]


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="only Linux tells whether a file is open")
def test_a_file_whose_writer_has_paused_waits(project):
    project.configure(JOB.format(source="files: a.csv"))
    with project.write("a.csv", "id\n1\n").open("a") as file:
        assert "still being written" in project("run").text
        file.write("2\n")
    project.age(project.root / "a.csv")
    project("run")
    assert ids(project) == [1, 2]


def test_a_file_that_changes_while_it_is_read_is_not_loaded(project):
    # The key is a pipe, which holds the run after the file is opened until the test lets it go on.
    project.configure(JOB.format(source="files: a.csv, decrypt: {key: gate}"))
    project.write("a.csv", "id\n1\n")
    os.mkfifo(project.root / "gate")
    run = project.start("run")

    def open_gate():
        assert run.poll() is None, finish(run, status=None)
        with suppress(OSError):  # It cannot be opened until the run reads it.
            return os.open(project.root / "gate", os.O_WRONLY | os.O_NONBLOCK)

    gate = wait_until(open_gate)
    project.write("a.csv", "id\n1\n2\n")
    os.close(gate)
    assert "changed while it was read" in finish(run, status=1)


def test_a_window_takes_all_its_files_and_one_with_none_fails_until_they_come(project):
    project.configure(DAILY + "    derive: {source: '${file.stem}'}\n")
    project.write("in/2026-01-01a.csv", "id\n1\n")
    project.write("in/2026-01-01b.csv", "id\n2\n")
    assert "in/2026-01-02*.csv is not there" in project("run", status=1).text
    project.write("in/2026-01-02.csv", "id\n3\n")
    project("run")
    assert project.rows("select source from t order by id") == [("2026-01-01a",), ("2026-01-01b",), ("2026-01-02",)]


def test_a_file_waits_for_its_control_file_and_must_have_its_count(project):
    project.configure(JOB.format(source='files: in/*, control: "${file.stem}.ctl"'))
    project.write("in/a.csv", "id\n1\n2\n")
    assert "in/a.ctl has not arrived" in project("run").text
    project.write("in/a.ctl", "date=2026-01-01\nrow_count=3\n")
    assert "states 3 rows, but 2 were read" in project("run", status=1).text
    project.write("in/a.ctl", "2\r\n")
    project.write("in/b.csv", "id\n3\n")
    project.write("in/b.ctl", "")
    project("run")
    assert ids(project) == [1, 2, 3]
