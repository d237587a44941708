"""Groups, which order jobs, and batches, which take groups through stages date by date."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from tidebook.config.model import EMPTY, Complaint, Model
from tidebook.config.scalars import Name, Positive
from tidebook.config.windows import UNSPLIT, Windowing
from tidebook.errors import suggest
from tidebook.templates import Sql, Text


class Entry(Model):
    SHORT = "job"

    job: Annotated[str | None, "A job to run."] = None
    group: Annotated[str | None, "A group to run."] = None
    params: Annotated[Mapping[str, Text | None], "Parameters for this entry."] = EMPTY
    on_failure: Annotated[str | None, "A recovery job, run for each unit that failed."] = None
    then: Annotated[Literal["retry", "continue", "stop"], "What follows the recovery. Default: retry."] = "retry"

    def complaints(self) -> Iterator[Complaint]:
        if (self.job is None) == (self.group is None):
            yield "", "An entry names either a `job` or a `group`."
        if self.on_failure and self.group:
            yield "on_failure", "`on_failure` recovers a job's units. Put it on the job's entry inside that group."
        if self.on_failure and self.on_failure == self.job:
            yield "on_failure", "A job cannot recover itself. To try it again, give it `retry`."
        if self.given("then") and not self.on_failure:
            yield "then", "`then` says what follows `on_failure`, which this entry does not have."


class Group(Model):
    SHORT = "jobs"

    description: Annotated[str, "What the group is for."] = ""
    jobs: Annotated[tuple[Entry, ...], "Its jobs and groups."]
    parallel: Annotated[Positive, "1: in the order listed. More: that many at once, ordered only by `needs`."] = 1
    partial: Annotated[bool, "Go on past a failure, and end with WARNING."] = False


class Awaited(Model):
    SHORT = "batch"

    batch: Annotated[str, "Another batch."]
    stage: Annotated[str | None, "One of its stages. Default: all of them."] = None
    params: Annotated[Mapping[str, Text | None], "Its context values, where they are not this batch's."] = EMPTY


class Stage(Model):
    name: Annotated[Name, "The stage's name."]
    groups: Annotated[tuple[str, ...], "The groups to run, in order."]
    partial: Annotated[bool, "Go on past a failure, and end with WARNING."] = False
    wait_for: Annotated[tuple[Awaited, ...], "Stages of other batches that must be done for the same date."] = ()
    when: Annotated[Sql | None, "A query, or its .sql file. The stage waits until its one value is true."] = None
    connection: Annotated[str, "The database in which `when` runs."] = "warehouse"

    def variables(self) -> Iterator[str]:
        yield "window"


class Batch(Model):
    description: Annotated[str, "What the batch is for."] = ""
    window: Annotated[Windowing | None, "Its business dates. Without it, days are opened only by hand."] = None
    params: Annotated[Mapping[str, Text | None], "Parameters and context values for all its groups."] = EMPTY
    stages: Annotated[tuple[Stage, ...], "Its stages, in order."]
    pairs: Annotated[tuple[tuple[str, ...], ...], "Two stages each, of which the first never runs ahead."] = ()

    @property
    def stage_names(self) -> list[str]:
        return [stage.name for stage in self.stages or () if stage]

    @property
    def ordered_pairs(self) -> list[list[str]]:
        return [sorted(pair, key=self.stage_names.index) for pair in self.pairs]

    def stages_ahead_of(self, stage: str) -> list[str]:
        """The earlier stages that can go on to later dates while this one waits, as no pair holds them back."""
        place = self.stage_names.index
        held = (place(first) for first, second in self.ordered_pairs if place(second) >= place(stage))
        return self.stage_names[: min([place(stage), *held])]

    def complaints(self) -> Iterator[Complaint]:
        names = self.stage_names
        if not names:
            yield "stages", "A batch needs at least one stage."
        for name in {name for name in names if names.count(name) > 1}:
            yield "stages", f"Two stages are called `{name}`. Rename one."
        for pair in self.pairs:
            if len(set(pair)) != 2:
                yield "pairs", "Each pair is a list of two stages, as in `pairs: [[STG, FND]]`."
                continue
            yield from (("pairs", f"There is no stage `{n}`.{suggest(n, names)}") for n in pair if n not in names)
        if self.window and any(part.every == UNSPLIT for part in self.window.ranges):
            yield "window", "A batch's dates need a length, so it cannot have `every: none`."
        if self.window and (self.window.longest_grace or self.window.is_open):
            yield (
                "window",
                "`grace` and `open` belong on a job's window. The batch goes back to a date when a job must.",
            )
