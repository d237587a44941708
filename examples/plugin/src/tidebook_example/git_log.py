"""`from: {git: PATH}`: the commits of a git repository, one row each."""

import subprocess
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

import pyarrow as pa

from tidebook.connectors import DestinationState, Failure, FilePath, Source, SourceConfig, Text, UnitContext

SCHEMA = pa.schema(
    {
        "hash": pa.string(),
        "committed_at": pa.timestamp("us", "UTC"),
        "author": pa.string(),
        "email": pa.string(),
        "is_merge": pa.bool_(),
        "subject": pa.string(),
    }
)
FORMAT = "%x00".join(["%H", "%ct", "%aN", "%aE", "%P", "%s"])  # NUL is the one character that no field can hold.


class GitConfig(SourceConfig):
    """The keys under `from`. Tidebook validates them, and lists them in `tidebook schema`."""

    TAGS = ("git",)
    CONNECTOR = "tidebook_example.git_log:GitLog"

    git: Annotated[FilePath, "The folder of a git repository."]
    branch: Annotated[Text, "The branch or tag whose history is read."] = Text("HEAD")
    only_new: Annotated[bool, "Read only the commits that the branch has gained since the last run."] = False

    @property
    def filters_by_window(self) -> bool:
        return True

    @property
    def is_incremental(self) -> bool:
        return self.only_new


class GitLog(Source[GitConfig]):
    """Reads the commits whose commit time is in the unit's window, or all of them if the job has no window."""

    def read(self, context: UnitContext, state: DestinationState) -> Iterator[pa.RecordBatch]:
        if list(self._git(context, "rev-parse", "--is-shallow-repository")) == ["true"]:
            raise Failure("The repository is a shallow clone, so commits would be missing. Run: git fetch --unshallow")
        branch = self.config.branch.render(context.scope)
        (tip,) = self._git(context, "rev-parse", "--verify", "--end-of-options", f"{branch}^{{commit}}")
        revisions = f"{self.watermark}..{tip}" if self.watermark else tip

        lines = self._git(
            context, "rev-list", "--no-commit-header", "--encoding=UTF-8", f"--format={FORMAT}", revisions
        )
        commits = map(parse_commit, lines)
        if window := context.window:
            # Not `--since`, which stops at the first older commit, although its parents may have later times.
            commits = (commit for commit in commits if window[0] <= commit["committed_at"] < window[1])
        while batch := list(islice(commits, 10_000)):
            yield pa.RecordBatch.from_pylist(batch, SCHEMA)

        if self.config.only_new:
            self.watermark = tip  # It is committed with the rows, so it never gets ahead of them.

    def _git(self, context: UnitContext, *args: str) -> Iterator[str]:
        """Yield the lines that a git command prints. Raises unless it ran to its end."""
        folder = context.settings.root / self.config.git.render(context.scope)
        log = context.scratch() / "stderr"
        with (
            log.open("wb") as stderr,
            subprocess.Popen(["git", "-C", folder, *args], stdout=subprocess.PIPE, stderr=stderr) as git,
            context.stop.calling(git.kill),  # On Ctrl-C, `tidebook stop` or the job's `timeout`.
        ):
            for line in git.stdout:
                if line.endswith(b"\n"):  # Or else git was killed in the middle of it.
                    yield line[:-1].decode(errors="replace")
        context.stop.check()
        if git.returncode:
            raise Failure(f"`git {args[0]}` failed in {folder}: {log.read_text(errors='replace').strip()}")


def parse_commit(line: str) -> dict[str, object]:
    sha, seconds, author, email, parents, subject = line.split("\0")
    committed_at = datetime.fromtimestamp(int(seconds), UTC)
    return dict(zip(SCHEMA.names, (sha, committed_at, author, email, " " in parents, subject), strict=True))
