"""The `loop` command, which runs a daily script with no project.

The command is saved as an ordinary job in the state folder, so that `status`, `logs`, `backfill` and `serve` work there
as they do on a project.
"""

import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any, NamedTuple

import yaml

from tidebook.config.loader import LOOP_JOBS, find_project_file, load_files
from tidebook.config.problems import ConfigError
from tidebook.errors import UsageError
from tidebook.invocation.arguments import When
from tidebook.invocation.context import Invocation
from tidebook.invocation.foreground import RunResult, run_in_foreground
from tidebook.invocation.validation import select_checked
from tidebook.planning.units import Unit, Window, gaps
from tidebook.reports.coverage import merge_keys
from tidebook.reports.status import job_status
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.results import Observer
from tidebook.runner.suggested_commands import redo_command
from tidebook.times import DAY, to_instant
from tidebook.wording import is_utf8

_INTERPRETERS = re.compile(r"(ba|da|k|z)?sh|python[\d.]*|perl|ruby|node|Rscript|env")


class LoopResult(NamedTuple):
    """The run of one `loop` call, and the days before its range that are not done."""

    invocation: Invocation
    run: RunResult
    """Its exit status is 1 while any day is failed, since cron takes 0 to mean that all is well."""
    failed: dict[str, str]
    """The failed days that are no longer tried, each with the command that runs it."""
    missed: dict[str, str]
    """The days that left the range without ever being run, each with its command."""


@dataclass(frozen=True, kw_only=True)
class Loop:
    """One call of `loop`, with its options."""

    command: Sequence[str]
    state_dir: Path
    job_name: str | None
    look_back: int
    offset: int
    max_attempts: int
    alert_email: Sequence[str]
    mail_server: str
    sleep_seconds: float
    threads: int
    timeout: str | None
    date_format: str

    @property
    def name(self) -> str:
        """The job's name. The default includes a hash of the folder and arguments, since those change the work."""
        if self.job_name is not None:
            return self.job_name
        names = [Path(word).name for word in self.command if not word.startswith("-")]
        program = next((name for name in names if not _INTERPRETERS.fullmatch(name)), "job")
        digest = hashlib.sha256(repr((Path.cwd(), *self.command)).encode()).hexdigest()[:6]
        return f"{re.sub(r'[^A-Za-z0-9]+', '_', Path(program).stem)[:40] or 'job'}-{digest}"

    def run(self, now: When | None, observer: Observer) -> LoopResult:
        """Save the job, import the state of loopDays.sh, and run the days that are due."""
        if find_project_file(self.state_dir):
            raise UsageError(f"{self.state_dir} is a project's folder. Give --state_dir a folder of its own.")
        self._write_job()
        invocation = Invocation.load(self.state_dir, now=now, observer=observer)
        with invocation.runtime() as runtime:
            bound = BoundJob(runtime, invocation.config.job(self.name), invocation.options())
            due, units = bound.timeline.due, runtime.writable_ledger().units
            units.import_units(runtime.environment, str(bound.fingerprint.basis), self._loop_days_state())
            run = run_in_foreground(
                runtime, "loop", select_checked(runtime, [self.name], replace(bound.options, within=due))
            )
            coverage = merge_keys(job_status(bound, max_gaps=0).coverage)
            failed, missed = (
                {
                    days.describe(bound.zone): redo_command(bound, days)
                    for stretch in stretches
                    for days in gaps(stretch, [due])
                }
                for stretches in (coverage["failed"], coverage["missing"])
            )
        return LoopResult(invocation, run._replace(exit_status=1) if failed else run, failed, missed)

    def _write_job(self) -> None:
        """Validate the job's config, and save it atomically if it has changed."""
        text = yaml.dump({"jobs": {self.name: self._job()}}, Dumper=yaml.CSafeDumper, allow_unicode=True, width=2**30)
        with TemporaryDirectory() as folder:
            (draft := Path(folder, "loop")).write_text(text)
            try:
                load_files(Path(folder), [draft])
            except ConfigError as error:
                raise UsageError(" ".join(problem.message for problem in error.problems)) from error
        path = self.state_dir / LOOP_JOBS / f"{self.name}.yml"
        path.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)  # Logs quote the command with its arguments.
        path.parent.mkdir(exist_ok=True)
        if not path.exists() or path.read_text() != text:
            with NamedTemporaryFile("w", dir=path.parent, suffix=".new", delete=False) as file:
                file.write(text)
            Path(file.name).replace(path)

    def _job(self) -> dict[str, Any]:
        if not re.fullmatch(r"[^'\\{}]*%[^'\\{}]*", self.date_format):
            raise UsageError("--date-format takes a pattern such as %Y%m%d, with no quote, backslash or brace.")
        # An empty pair of quotes keeps what looks like a template from being read as one.
        words = shlex.join(self._program()).replace("${", "$''{").replace("ENC(", "ENC''(")
        if not is_utf8(f"{words}{Path.cwd()}"):
            raise UsageError("The command or its folder holds bytes that are not UTF-8.")
        job = {
            "window": {"start": f"P{self.offset + self.look_back}D", "end": f"P{self.offset}D"},
            "shell": f"{words} ${{window.start.strftime('{self.date_format}')}}",
            "directory": str(Path.cwd()).replace("${", "$${"),
            "threads": self.threads,
            "pause": f"PT{self.sleep_seconds:f}S",
            "alert_after": self.max_attempts,
        }
        if self.timeout:
            job["timeout"] = f"PT{self.timeout}S" if re.fullmatch(r"[0-9.]+", self.timeout) else self.timeout
        if addresses := [address for text in self.alert_email for address in re.findall(r"[^,;\s]+", text)]:
            job["alerts"] = {"email": {"to": addresses, "server": self.mail_server}}
        return job

    def _program(self) -> list[str]:
        first, *rest = self.command
        if shutil.which(first):
            return [first, *rest]
        if not Path(first).is_file():
            raise UsageError(f"There is no command or script `{first}`.")
        return [f"./{first}", *rest] if os.access(first, os.X_OK) else ["bash", first, *rest]

    def _loop_days_state(self) -> Iterator[tuple[Unit, int | None]]:
        """Read the state of loopDays.sh: each day with its number of failed attempts, or None if it succeeded."""
        for folder in sorted((self.state_dir / f"js_{self.name}").glob("[0-9]" * 8)):
            try:
                start = to_instant(datetime.strptime(folder.name, "%Y%m%d"), UTC)
            except ValueError:
                continue
            unit = Unit(self.name, (), Window(start, start + DAY))
            files = [folder / name for name in ("FAILED", "STARTED") if (folder / name).is_file()]
            if (folder / "SUCCESS").exists():
                yield unit, None
            elif files:
                counts = (int(digits) for file in files for digits in re.findall(rb"\d{1,6}", file.read_bytes())[:1])
                yield unit, max([1, *counts])
