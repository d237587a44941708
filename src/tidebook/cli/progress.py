"""Observers that show a run's progress on standard error: bars on a terminal, and plain lines elsewhere."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, tzinfo

import click

from tidebook.cli.output import coloured, escape_controls
from tidebook.planning.units import Unit
from tidebook.runner.results import Observer, Result, UnitResult
from tidebook.wording import counted, took


class NoticePrinter(Observer):
    """Prints notices and warnings, but no progress."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def notice(self, message: str) -> None:
        self.print_line(escape_controls(message))

    def print_line(self, line: str) -> None:
        # A closed terminal or pipe must not fail the units that are under way.
        with self._lock, suppress(OSError):
            click.echo(line, err=True)


class WarningPrinter(Observer):
    """Prints only warnings, for --quiet."""

    def warning(self, message: str) -> None:
        NoticePrinter().notice(message)


class ProgressLines(NoticePrinter):
    """Prints a line when a job starts and when an attempt ends."""

    def __init__(self) -> None:
        super().__init__()
        self._zones: dict[str, tzinfo] = {}

    def job_started(self, job: str, units: int, zone: tzinfo) -> None:
        self._zones[job] = zone
        if units:
            self.print_line(f"{job}: {counted(units, 'unit')} to do")

    def attempt_ended(self, result: UnitResult, final: bool) -> None:
        which = " ".join(filter(None, (result.unit.job, result.unit.describe(self._zones.get(result.unit.job, UTC)))))
        details = (
            result.rows is not None and counted(result.rows, "row"),
            result.rejected and f"{result.rejected:,} rejected",
            took(result.seconds),
            not final and "will be tried again",
        )
        message = f": {escape_controls(result.message)}" if result.message else ""
        self.print_line(
            f"{escape_controls(which)} {coloured(result.status)} ({', '.join(str(d) for d in details if d)}){message}"
        )


class OutputPrinter(ProgressLines):
    """Prints progress lines and also what the jobs' commands print, for `loop`."""

    def __init__(self, to_stderr: bool) -> None:
        super().__init__()
        self._to_stderr = to_stderr

    def output(self, text: str) -> None:
        with suppress(OSError):
            click.echo(text, nl=False, err=self._to_stderr, color=True)


class ProgressBars(ProgressLines):
    """Shows a progress bar for each running job. Only attempts with a message get a line."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        super().__init__()
        self.display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[rows]:,} rows"),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._bars: dict[str, progress.TaskID] = {}
        self._rows: dict[str, int] = {}

    def print_line(self, line: str) -> None:
        from rich.text import Text

        with suppress(OSError):
            self.display.console.print(Text.from_ansi(line), soft_wrap=True)

    def job_started(self, job: str, units: int, zone: tzinfo) -> None:
        with self._lock:
            self._remove(job)
            self._zones[job], self._rows[job] = zone, 0
            self._bars[job] = self.display.add_task(job, total=units, rows=0, visible=bool(units))

    def attempt_ended(self, result: UnitResult, final: bool) -> None:
        if result.message:
            super().attempt_ended(result, final)
        if final:
            self._advance(result.unit.job, result.rows or 0)

    def unit_skipped(self, unit: Unit) -> None:
        self._advance(unit.job, 0)

    def step_ended(self, result: Result, seconds: float) -> None:
        with self._lock:
            self._remove(result.name)

    def _advance(self, job: str, rows: int) -> None:
        with self._lock:
            if job in self._bars:
                self._rows[job] += rows
                self.display.update(self._bars[job], advance=1, rows=self._rows[job])

    def _remove(self, job: str) -> None:
        if job in self._bars:
            self.display.remove_task(self._bars.pop(job))


@contextmanager
def show_progress(quiet: bool = False) -> Iterator[Observer]:
    """Give the observer that suits --quiet and the terminal."""
    if quiet:
        yield WarningPrinter()
    elif sys.stderr.isatty():
        bars = ProgressBars()
        with bars.display:
            yield bars
    else:
        yield ProgressLines()
