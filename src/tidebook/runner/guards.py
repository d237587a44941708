"""Refusing a run when the project no longer fits what has been done, and naming the way out."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

from tidebook.errors import Refusal, UsageError
from tidebook.planning.fingerprint import Basis
from tidebook.planning.history import History, Span
from tidebook.planning.plan import Planned, Reason
from tidebook.planning.units import ALWAYS, Key, Window, gaps, merge_windows, overlaps_any
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.suggested_commands import command, rebuild_command, redo_command
from tidebook.times import Instant, iso


def check_distinct(bound_jobs: Iterable[BoundJob]) -> None:
    """Two entries of one load, with other values and the same units, would each replace the other's rows."""
    first: dict[tuple[str, Key], BoundJob] = {}
    for bound in (one for one in bound_jobs if one.job.write_mode in ("replace", "overwrite")):
        other = first.setdefault((bound.job.name, next(bound.unit_keys.items()).key), bound)
        differing = set(bound.fingerprint.changed_params(str(other.fingerprint.basis)))
        if differing and not differing & bound.used_by(bound.job.to):
            raise UsageError(
                f"Job `{bound.job.name}` is listed with two values of `{min(differing)}`, and one would replace the "
                "other's rows. Declare the parameter with `scope: key`."
            )


def check_layout(bound: BoundJob, histories: Mapping[Key, History], keys: Collection[Key]) -> None:
    job, now = bound.job, bound.fingerprint.basis.layout
    context = bound.runtime.project.context
    chosen = [(name, value) for name, value in bound.unit_keys.fixed.items() if name in context]
    for before in map(Basis.parse, {span.basis for history in histories.values() for span in history.spans}):
        if before.layout != now and not _starts_appending(bound, before):
            raise _changed(bound, f"were done {before.layout}, and now it runs {now}")
        # A context column is in the basis only while it is at its default, and in the key only while it is not.
        for name, value in chosen if job.to or job.settles else ():
            if before.params.get(name) == value:
                raise _changed(bound, f"were done with {name}={value} when that was the context's default")
    if not job.to or not keys:
        return
    names = _key_names(bound, next(iter(keys)))
    defaults = {(name, default.render(bound.scope)) for name, default in context.items() if default}
    for key in (key for key, history in histories.items() if history.spans):
        if (old := _key_names(bound, key)) != names:
            raise _changed(bound, f"have the key names [{_listed(old)}], and now they are [{_listed(names)}]")
        for name, value in defaults.intersection(key):
            if name not in job.for_each:
                raise _changed(bound, f"were done with {name}={value} before that became the context's default")


def _starts_appending(bound: BoundJob, before: Basis) -> bool:
    """With a watermark, `append` adds only the rows that the table lacks, so it can go on where `replace` was."""
    is_next_step = before.layout.replace(" as replace", " as append") == bound.fingerprint.basis.layout
    return is_next_step and bound.job.is_incremental


def _key_names(bound: BoundJob, key: Key) -> set[str]:
    """Without context columns, which are in a key only when they are not at their default."""
    date = {"business_date"} if bound.unit_keys.ignores_date else set()
    return {name for name, _ in key} - bound.runtime.project.context.keys() - date


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))


def _changed(bound: BoundJob, how: str) -> Refusal:
    return Refusal(
        f"Job `{bound.job.name}` has changed: its finished units {how}. Going on could double or lose rows. "
        f"Undo the edit, or do everything again: {rebuild_command(bound)}"
    )


def check_parameters(
    bound: BoundJob,
    asked: Iterable[tuple[Key, Window]],
    histories: Mapping[Key, History],
    among: Collection[str] | None,
) -> None:
    """Finished units must have this call's values, of all parameters or of those in `among`."""

    @cache
    def differing(basis: str) -> list[str]:
        return [name for name in bound.fingerprint.changed_params(basis) if among is None or name in among]

    for key, stretch in asked:
        history = histories.get(key, History())
        # A run may finish a backfill that was giving units its values.
        converting = [one.window for one in history.left_over if not differing(one.basis)]
        for span in history.spans:
            if differing(span.basis) and (part := span.window.clip(stretch)) and gaps(part, converting):
                raise _other_value(bound, key, span, differing(span.basis))


def _other_value(bound: BoundJob, key: Key, span: Span, names: list[str]) -> Refusal:
    name, which = names[0], span.window.describe(bound.zone)
    flag = "" if bound.options.invocation.keys() >= {*names} else " --current-params"
    redo = rebuild_command(bound) if span.window == ALWAYS else redo_command(bound, span.window, key) + flag
    return Refusal(
        f"Job `{bound.job.name}` was done with {_setting(name, Basis.parse(span.basis))}{which and f' for {which}'}, "
        f"and this run has {_setting(name, bound.fingerprint.basis)}. If each value is data of its own, declare "
        f"`{name}` with `scope: key` and start over with --full. If it does not change the data, declare it with "
        f"`scope: setting`. To do it again with the new value: {redo}"
    )


def _setting(name: str, basis: Basis) -> str:
    value = basis.params.get(name)
    return f"no `{name}`" if value is None else f"{name}={value}"


def check_edges(bound: BoundJob, planned: Sequence[Planned], histories: Mapping[Key, History]) -> None:
    """A unit can take the place of whole units only, since a row does not say where in its window it belongs."""
    edges = {
        (unit.key, edge)
        for unit, _ in planned
        if unit.key in histories
        for edge in unit.window
        if _inside_a_span(histories[unit.key], edge)
    }
    runtime = bound.runtime
    if cut := runtime.ledger.units.find_split_unit(runtime.environment, bound.job.name, sorted(edges)):
        raise Refusal(
            f"The windows of job `{bound.job.name}` have changed, and a new one would cut through "
            f"{cut.describe(bound.zone)}, which is already done. Undo the edit to `every`, `start` or the time zone; "
            f"or {_go_on(bound, histories[cut.key])}; or do everything again: {rebuild_command(bound)}"
        )


def _go_on(bound: BoundJob, history: History) -> str:
    done = merge_windows(span.window for span in history.spans)
    has_gaps = len(done) > 1 or any(record.state != "done" for record in history.records)
    first = "fill its gaps with the edit undone, and then " if has_gaps else ""
    return f"{first}go on from `start: {iso(done[-1].end, bound.zone)}`"


def _inside_a_span(history: History, edge: Instant) -> bool:
    before = bisect_left(history.spans, edge, key=lambda span: span.window.start)
    return before > 0 and edge < history.spans[before - 1].window.end


def check_not_rekeyed(bound: BoundJob, planned: Sequence[Planned], histories: Mapping[Key, History]) -> None:
    """A job that is no load would take its whole history for new once its keys have other names."""
    new = [unit for unit, reason in planned if reason == Reason.NEW]
    if bound.job.to or not new:
        return
    names, stretches = _key_names(bound, new[0].key), merge_windows(unit.window for unit in new)
    for key, history in histories.items():
        old = _key_names(bound, key)
        for span in history.spans if old != names else ():
            if overlaps_any(stretches, span.window) and not _left_out(bound, old ^ names, Basis.parse(span.basis)):
                go_on = f"; or {_go_on(bound, history)}" if bound.job.window else ""
                raise Refusal(
                    f"Job `{bound.job.name}` has changed: its finished units have the key names [{_listed(old)}], "
                    f"and now they are [{_listed(names)}]. Going on would repeat them. "
                    f"Undo the edit{go_on}; or do everything again: {rebuild_command(bound)}"
                )


def _left_out(bound: BoundJob, names: set[str], before: Basis) -> bool:
    """Whether these are key parameters that one call passed and another did without, which takes no edit."""
    required = {path[0] for template in bound.templates for path in template.names}
    optional = {name for name, one in bound.job.params.items() if one.scope == "key" and one.default is None}
    return names <= optional - required and all(before.params.get(name) is None for name in names)


def check_window_is_used(bound: BoundJob, planned: Sequence[Planned], histories: Mapping[Key, History]) -> None:
    """A first load that reads the same rows for every window would add them to the table once for each."""
    job = bound.job
    if not (to := job.table_destination) or to.mode or to.key or job.calls_python:
        return
    if bound.unit_keys.deciding_names & {"window", "business_date"} or (job.from_ and job.from_.filters_by_window):
        return
    if len({unit.window for unit, _ in planned}) > 1 and not any(history.spans for history in histories.values()):
        raise Refusal(
            f"Job `{job.name}` does not use its window, so each window would load the same rows again. Use "
            "${window.start} and ${window.end} under `from`, or remove `window`. If each window is to hold a snapshot "
            "of whatever the source has when it runs, say `mode: replace` under `to`."
        )


def check_not_renamed(bound: BoundJob, *, is_new: bool) -> None:
    """A job without receipts is known by what it does, so that a new name does not repeat all its history."""
    runtime, job = bound.runtime, bound.job
    if job.keeps_receipts or not job.settles:
        return
    definitions = runtime.ledger.notes(f"definitions/{runtime.environment}")
    own = bound.fingerprint.work_hash
    for name in sorted(
        runtime.ledger.units.list_jobs(runtime.environment) - runtime.project.jobs.keys() if is_new else ()
    ):
        if definitions.get(name) == own:
            raise Refusal(
                f"Job `{job.name}` is new and does what `{name}` did, which is no longer in the project. "
                f"To carry on from there: {command(runtime, 'rename', name, job.name)}. "
                f"To do everything again: {rebuild_command(bound)}"
            )
    if definitions.get(job.name) != own:
        definitions.set(job.name, own)
