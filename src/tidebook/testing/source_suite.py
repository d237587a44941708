"""The conformance suite for sources: a read gives all of a unit's rows and no others, or else it fails."""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar

import duckdb

from tidebook.api import Project
from tidebook.dryrun.sampling import sampling_task, with_variables
from tidebook.errors import Stopped, TidebookError
from tidebook.invocation.validation import select_checked
from tidebook.load.registry import open_source
from tidebook.planning.units import ALWAYS, Unit, Window
from tidebook.receipts import DestinationState
from tidebook.runner.planner import JobPlanner
from tidebook.testing.harness import Harness, Suite, only_if, run_until_killed
from tidebook.times import to_instant

MIDNIGHT, SECOND, DAY = datetime(2026, 1, 1, tzinfo=UTC), timedelta(seconds=1), timedelta(days=1)
NOON = MIDNIGHT + DAY / 2


class SourceHarness(Harness, ABC):
    """Tells the suite how to read a source, and how to put records into it. It starts with none."""

    source: ClassVar[Mapping[str, Any]]
    """The job's `from`."""
    is_windowed: ClassVar[bool] = True
    """Whether that reads only the records whose time is in the job's window."""
    incremental_source: ClassVar[Mapping[str, Any] | None] = None
    """A `from` that goes on from a watermark, if the source has such a mode."""
    column: ClassVar[str] = "label"
    """The column in which a record's label arrives."""

    @abstractmethod
    def add(self, label: str, at: datetime) -> None:
        """Add a record with this text and time. Times are whole seconds in UTC, and come in ascending order."""

    @abstractmethod
    def damage(self) -> None:
        """Make the source unreadable, as an outage would."""


def _configure(harness: SourceHarness, days: int = 1, zone: str = "UTC", source: Any = None, **job: Any) -> None:
    """Write the project file. A key of the job that is given as None is left out."""
    window = {"window": {"start": "2026-01-01", "end": f"2026-01-{days:02}"}} if harness.is_windowed else {}
    job = {
        "from": source or harness.source,
        "retry": 1,
        **window,
        **job,
        "to": {"table": "loaded", **job.get("to", {})},
    }
    jobs = {"load": {key: value for key, value in job.items() if value is not None}}
    harness.project.configure(json.dumps({"timezone": zone, "connections": harness.connections, "jobs": jobs}))


def _fill(harness: SourceHarness, *labels: str, at: datetime = NOON) -> None:
    for number, label in enumerate(labels):
        harness.add(label, at + number * SECOND)


def _labels(harness: SourceHarness) -> list[str]:
    return [label for (label,) in harness.project.rows(f'select "{harness.column}" from loaded order by 1')]


def _reload(harness: SourceHarness) -> tuple[str, ...]:
    """The command that reads the first day again."""
    return ("backfill", "load", "--start", "2026-01-01", "--end", "2026-01-01") if harness.is_windowed else ("run",)


class SourceSuite(Suite):
    """What every source must do. Subclass it under a name that starts with `Test`, and set `harnesses`."""

    def test_each_read_gives_the_same_rows(self, harness: SourceHarness) -> None:
        labels = ["a 'quoted', \"text\" é 😀", "b", "b"]
        _fill(harness, *labels)
        _configure(harness)
        harness.project("run")
        assert _labels(harness) == labels
        first = harness.project.rows("from loaded order by all")
        harness.project(*_reload(harness))
        assert harness.project.rows("from loaded order by all") == first
        harness.project("verify")

    @only_if(lambda harness: harness.is_windowed)
    def test_a_window_includes_its_start_and_not_its_end_in_the_jobs_zone(self, harness: SourceHarness) -> None:
        start = MIDNIGHT - timedelta(hours=9)
        _fill(harness, "before", "a", at=start - SECOND)
        _fill(harness, "b", "c", at=start + DAY - SECOND)
        _fill(harness, "after", at=start + 3 * DAY)
        _configure(harness, days=3, zone="Asia/Tokyo", derive={"window_day": "day(${window.start.date}::date)"})
        harness.project("run")
        found = harness.project.rows(f'select "{harness.column}", window_day from loaded order by 1')
        assert found == [("a", 1), ("b", 1), ("c", 2)]

    def test_a_source_that_cannot_be_read_fails_and_is_not_taken_for_empty(self, harness: SourceHarness) -> None:
        _fill(harness, "a")
        _configure(harness, to={"allow_empty": True})
        harness.project("run")
        harness.damage()
        harness.project(*_reload(harness), status=1)
        assert _labels(harness) == ["a"]

    def test_a_read_that_is_stopped_raises_or_gives_every_row(self, harness: SourceHarness) -> None:
        """The source is called directly, since a load checks for the stop too and would hide a short read."""
        _fill(harness, "a", "b", "c")
        _configure(harness)
        invocation = Project(harness.project.root).invocation
        window = Window(to_instant(MIDNIGHT, UTC), to_instant(MIDNIGHT + DAY, UTC)) if harness.is_windowed else ALWAYS
        for batches_before_stop in (0, 1):
            with invocation.runtime() as runtime:
                (bound,) = select_checked(runtime, ["load"], invocation.options()).listed()
                key, item = next(iter(JobPlanner(bound).items.items()))
                with sampling_task(bound, Unit("load", key, window), item) as task:
                    batches = open_source(task, bound.job).read(with_variables(task), DestinationState(()))
                    rows = sum(map(len, itertools.islice(batches, batches_before_stop)))
                    task.stop.set(Stopped("The test stopped the read."))
                    with suppress(TidebookError):
                        assert rows + sum(map(len, batches)) == 3, "the read ended early without an error"

    def test_a_kill_and_a_rerun_give_the_same_table(self, harness: SourceHarness) -> None:
        _fill(harness, "a", "b")
        _configure(harness)
        for boundary in itertools.count(1):
            was_killed = run_until_killed(harness.project, boundary, _reload(harness))
            harness.project("run")
            assert _labels(harness) == ["a", "b"]
            if not was_killed:
                break
        assert boundary > 2

    def test_preview_and_a_dry_run_read_the_source_and_write_nothing(self, harness: SourceHarness) -> None:
        _fill(harness, "the label")
        _configure(harness)
        assert "the label" in json.dumps(harness.project.json("preview", "load"))
        runs_user_code = (source := Project(harness.project.root).config.job("load").from_) and source.RUNS_USER_CODE
        assert harness.column in harness.project("run", "--dry-run").text or runs_user_code
        assert not (harness.project.root / "warehouse.duckdb").exists()

    @only_if(lambda harness: harness.incremental_source)
    def test_an_incremental_read_resumes_from_the_receipt(self, harness: SourceHarness) -> None:
        project = harness.project
        _configure(harness, to={"mode": "append"}, window=None, source=harness.incremental_source)
        _fill(harness, "a", "b")
        project("run")
        project("run")
        assert _labels(harness) == ["a", "b"]
        project.lose_ledger()
        _fill(harness, "c", at=NOON + DAY)
        project("run")
        assert _labels(harness) == ["a", "b", "c"]
        project("verify")
        project("run", "--full")
        assert _labels(harness) == ["a", "b", "c"]

    @only_if(lambda harness: harness.incremental_source)
    def test_a_repair_reads_an_incremental_source_from_its_start(self, harness: SourceHarness) -> None:
        project = harness.project
        _configure(harness, to={"key": harness.column}, window=None, source=harness.incremental_source)
        _fill(harness, "a", "b")
        project("run")
        _fill(harness, "c", at=NOON + DAY)
        project("run")
        with duckdb.connect(project.root / "warehouse.duckdb") as warehouse:
            warehouse.execute(f"delete from loaded where \"{harness.column}\" = 'a'")
        project("verify", "--repair")
        assert _labels(harness) == ["a", "b", "c"]
