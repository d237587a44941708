"""Refusing a run when the project no longer fits what has been done, and naming the way out."""

import hashlib
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence

from tidebook.config.job import ACTIONS
from tidebook.errors import Refusal, UsageError
from tidebook.planning.basis import Basis
from tidebook.planning.history import History
from tidebook.planning.plan import Planned
from tidebook.planning.units import ALWAYS, Key, Window, join
from tidebook.runner.advice import command, redo_command, start_over
from tidebook.runner.binding import Binding
from tidebook.times import Instant, iso


def check_distinct(bindings: Iterable[Binding]) -> None:
    """Two entries of one load, with other values and the same units, would each replace the other's rows."""
    first: dict[tuple[str, Key], Binding] = {}
    for binding in (one for one in bindings if one.job.to and one.job.to.layout.startswith(("replace", "overwrite"))):
        other = first.setdefault((binding.job.name, next(binding.identity.items()).key), binding)
        differing = set(binding.identity.differs_from(other.identity.basis_text))
        if differing and not differing & binding.used_by(binding.job.to):
            raise UsageError(
                f"Job `{binding.job.name}` is listed with two values of `{min(differing)}`, and one would replace the "
                "other's rows. Declare the parameter with `scope: key`."
            )


def check_layout(binding: Binding, histories: Mapping[Key, History], keys: Collection[Key]) -> None:
    job, now = binding.job, binding.identity.basis.layout
    for basis in {span.basis for history in histories.values() for span in history.spans}:
        if (before := Basis.parse(basis).layout) != now:
            raise _changed(binding, f"were done {before}, and now it runs {now}")
    if not job.to or not keys:
        return
    context = binding.session.project.context
    names = {name for name, _ in next(iter(keys))} - context.keys()
    defaults = {(name, default.render(binding.scope)) for name, default in context.items() if default}
    for key in (key for key, history in histories.items() if history.spans):
        if (old := {name for name, _ in key} - context.keys()) != names:
            raise _changed(binding, f"have the key names [{_listed(old)}], and now they are [{_listed(names)}]")
        for name, value in defaults.intersection(key):
            if name not in job.for_each:
                raise _changed(binding, f"were done with {name}={value} before that became the context's default")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))


def _changed(binding: Binding, how: str) -> Refusal:
    return Refusal(
        f"Job `{binding.job.name}` has changed: its finished units {how}. Going on could double or lose rows. "
        f"Undo the edit, or do everything again: {start_over(binding)}"
    )


def check_parameters(binding: Binding, asked: Iterable[tuple[Key, Window]], histories: Mapping[Key, History]) -> None:
    now = binding.identity.basis
    same = {str(now)}
    for key, stretch in asked:
        for span in histories.get(key, History()).spans:
            if span.basis in same or not span.window.overlaps(stretch):
                continue
            before = Basis.parse(span.basis)
            for name in binding.identity.differs_from(span.basis):
                which = span.window.describe(binding.zone)
                redo = start_over(binding) if span.window == ALWAYS else redo_command(binding, span.window, key)
                raise Refusal(
                    f"Job `{binding.job.name}` was done with {_setting(name, before)}{which and f' for {which}'}, "
                    f"and this run has {_setting(name, now)}. If each value is data of its own, declare `{name}` "
                    "with `scope: key` and start over with --full. If it does not change the data, declare it with "
                    "`scope: setting`. "
                    f"To do it again with the new value: {redo}"
                )
            same.add(span.basis)


def _setting(name: str, basis: Basis) -> str:
    value = basis.params.get(name)
    return f"no `{name}`" if value is None else f"{name}={value}"


def check_edges(binding: Binding, planned: Sequence[Planned], histories: Mapping[Key, History]) -> None:
    """A unit can take the place of whole units only, since a row does not say where in its window it belongs."""
    edges = {
        (unit.key, edge)
        for unit, _ in planned
        if unit.key in histories
        for edge in unit.window
        if _inside_a_span(histories[unit.key], edge)
    }
    session = binding.session
    if cut := session.ledger.units.cut_by(session.environment, binding.job.name, sorted(edges)):
        done_until = iso(histories[cut.key].spans[-1].window.end, binding.zone)
        history = histories[cut.key]
        has_gaps = len(join(span.window for span in history.spans)) > 1 or any(
            r.state != "done" for r in history.records
        )
        first = "fill its gaps with the edit undone, and then " * has_gaps
        raise Refusal(
            f"The windows of job `{binding.job.name}` have changed, and a new one would cut through "
            f"{cut.describe(binding.zone)}, which is already done. Undo the edit to `every`, `start` or the time zone; "
            f"or {first}go on from `start: {done_until}`; or do everything again: {start_over(binding)}"
        )


def _inside_a_span(history: History, edge: Instant) -> bool:
    before = bisect_left(history.spans, edge, key=lambda span: span.window.start)
    return before > 0 and edge < history.spans[before - 1].window.end


def check_not_renamed(binding: Binding, *, is_new: bool) -> None:
    """A job without receipts is known by what it does, so that a new name does not repeat all its history."""
    session, job = binding.session, binding.job
    if job.keeps_receipts or not job.settles:
        return
    definitions = session.ledger.notes(f"definitions/{session.environment}")
    what = [(key, value) for key, value in job.items() if key in (*ACTIONS, "to", "for_each")]
    own = hashlib.sha256(repr(what).encode()).hexdigest()[:16]
    for name in sorted(session.ledger.units.jobs(session.environment) - session.project.jobs.keys() if is_new else ()):
        if definitions.get(name) == own:
            raise Refusal(
                f"Job `{job.name}` is new and does what `{name}` did, which is no longer in the project. "
                f"To carry on from there: {command(session, 'rename', name, job.name)}. "
                f"To do everything again: {start_over(binding)}"
            )
    if definitions.get(job.name) != own:
        definitions.set(job.name, own)
