"""Taking a batch's dates through its stages, oldest first.

A finished date is visited again when one of its jobs has something to do there, such as a window in grace or one
that has gone stale. Then only that is done.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tidebook.config.flows import Entry, Group, Stage
from tidebook.errors import Failure, UsageError
from tidebook.ledger.batches import BatchState, StageState
from tidebook.ledger.runs import Status, Step
from tidebook.planning.parameters import RESUME
from tidebook.planning.plan import Planned, Reason, wants
from tidebook.planning.units import ALWAYS, Unit, Window, gaps, join, key_text
from tidebook.runner import receipts
from tidebook.runner.call import Call
from tidebook.runner.flow import GroupNode, JobNode, group_node, link_needs
from tidebook.runner.gates import batch_binding, declared_gates, line_of, order_gates
from tidebook.runner.results import Result, combine
from tidebook.runner.run import Run
from tidebook.runner.session import Session
from tidebook.runner.survey import Survey
from tidebook.templates import Text

MAX_DATES = 100_000


class BatchNode:
    def __init__(self, session: Session, name: str, call: Call) -> None:
        self.session, self.name, self.batch = session, name, session.project.batches[name]
        self.binding = batch_binding(session, name, call)
        self._stages = [stage for stage in self.batch.stages if not call.stages or stage.name in call.stages]
        self._any_date = self._nodes(None)
        self.all_jobs = link_needs(session, list(self._any_date.values()))

    def jobs(self) -> Iterator[JobNode]:
        return (job for node in self._any_date.values() for job in node.jobs())

    def _nodes(self, state: BatchState | None) -> dict[str, GroupNode]:
        """A group for each stage, for one date or for no date in particular."""
        call, nodes = self.binding.call, {}
        invocation = {name: value for name, value in call.invocation.items() if name != "business_date"}
        if state:
            invocation["business_date"] = Text.literal(self.business_date(state.window))
        for stage in self.batch.stages:
            system = {"stage": stage.name}
            if state and stage.name in state.stages:
                system |= {"batch_id": str(state.id), "stage_id": str(state.stages[stage.name].id)}
            own = replace(call, invocation=invocation, system=system, within=None, batch_date=state and state.window)
            again = not state or (state.is_done(stage.name) and not call.redo)
            own = replace(own, batch_dates=self.binding.timeline, revisit=again)
            group = Group(jobs=tuple(Entry(group=name) for name in stage.groups), partial=stage.partial)
            nodes[stage.name] = group_node(self.session, stage.name, group, own)
        return nodes

    def business_date(self, window: Window) -> str:
        return str(self.binding.business_date(Unit(self.name, (), window)))

    def due_dates(self, states: list[BatchState]) -> list[Window]:
        """Those that have not been opened."""
        timeline, within = self.binding.timeline, self.binding.within
        stretch = timeline.widen(within) if within else timeline.due
        missing = gaps(stretch, (state.window for state in states)) if stretch else []
        if sum(map(timeline.count, missing)) > MAX_DATES:
            raise UsageError(f"Batch `{self.name}` has over {MAX_DATES:,} dates to open. Check its `window`.")
        return [window.clip(gap) or window for gap in missing for window in timeline.windows(gap)]

    def open(self, dates: list[Window], *, again: bool = False) -> int:
        named = [(window, self.business_date(window)) for window in dates]
        batches = self.session.writable_ledger().batches
        return batches.open(line_of(self.binding), named, self.batch.stage_names, self.binding.context, again=again)

    def states(self, within: Window | None = None) -> list[BatchState]:
        return self.session.ledger.batches.states(line_of(self.binding), within or ALWAYS)

    def plan(self) -> list[Planned]:
        """As if no stage were held back."""
        states = self.states(self.binding.within)
        states += [BatchState(-1, window, Status.OPEN, {}) for window in self.due_dates(states)]
        planned = []
        for state in sorted(self._to_visit(states), key=lambda state: state.window):
            nodes = self._nodes(state)
            link_needs(self.session, list(nodes.values()))
            for job in (job for stage in self._stages for job in _with_needs(nodes[stage.name])):
                planned += Survey(job.binding).look_ahead()
        return planned

    def _to_visit(self, states: list[BatchState]) -> list[BatchState]:
        states = [s for s in states if s.status != Status.ABORTED and s.window.start <= self.session.as_of]
        unsettled = join(self._unsettled()) if any(state.status.ok for state in states) else []
        return [
            state
            for state in states
            if any(self._is_due(state, stage) for stage in self._stages) or any(map(state.window.overlaps, unsettled))
        ]

    def _is_due(self, state: BatchState, stage: Stage) -> bool:
        warned = stage.name in state.stages and state.stages[stage.name].status == Status.WARNING
        return self.binding.call.redo or not state.is_done(stage.name) or (warned and self.binding.flag(RESUME))

    def _unsettled(self) -> Iterator[Window]:
        """The stretches in which a job that has windows or dates has something to do."""
        for job in self.all_jobs:
            survey = Survey(job.binding)
            if job.binding.job.window:
                for series in survey.series(survey.histories_now()):
                    yield from (want.stretch for want in wants(series, survey.rules))
            elif job.binding.identity.is_dated:
                for key, history in survey.histories_now().items():
                    if history.stale or any(record.state != "done" for record in history.records):
                        yield job.binding.identity.time_of(key, ALWAYS)

    def run(self, run: Run, parent_id: int | None, following: str) -> Result:
        run.introduce("batch", self.name, self.batch.description, following)
        lane = key_text(line_of(self.binding).context_key)
        step = Step("batch", self.name, **self.binding.identity.step_columns(), lane=lane, exclusive=True)
        return run.step(step, lambda step_id: self._run(run, step_id))

    def _run(self, run: Run, step_id: int) -> Result:
        self.open(self.due_dates(states := self.states()))
        if any(state.status.ok for state in states):
            for binding in (job.binding for job in self.all_jobs if job.binding.job.settles):
                receipts.mend_once(run, binding, lambda: Survey(binding).items)  # noqa: B023 (called at once)
        parts, visited = list[Result](), set[int]()
        # Work at one date can make another date stale, so look again until no new date turns up.
        while dates := [s for s in self._to_visit(self.states(self.binding.within)) if s.id not in visited]:
            unfinished = {state.id: state for state in self.states() if not state.status.ok}
            for state in dates:
                if run.stopping:
                    return replace(combine("batch", self.name, parts), status=Status.ABORTED, message=run.stop_reason)
                visited.add(state.id)
                earlier = [other for other in unfinished.values() if other.window < state.window]
                parts += self._visit(run, step_id, state, earlier)
                unfinished.pop(state.id, None)
                unfinished |= {after.id: after for after in self.states(state.window) if not after.status.ok}
        return combine("batch", self.name, parts)

    def _visit(self, run: Run, step_id: int, state: BatchState, earlier: list[BatchState]) -> Iterator[Result]:
        if state.stages.keys() != set(self.batch.stage_names):
            run.ledger.batches.align(
                state.id, self.batch.stage_names, Status.SUCCESS if state.status.ok else Status.OPEN
            )
            (state,) = self.states(state.window)
        nodes = self._nodes(state)
        link_needs(self.session, list(nodes.values()))
        for n, stage in enumerate(self.batch.stages):
            name = f"{stage.name} {state.window.describe(self.binding.zone)}"
            if stage in self._stages and (self._is_due(state, stage) or _has_work(nodes[stage.name])):
                run.introduce("stage", name, "", ", ".join(self.batch.stage_names[n + 1 : n + 2]))
                step = Step("stage", stage.name, **nodes[stage.name].binding.identity.step_columns(), parent_id=step_id)
                result = self._run_stage(run, step, stage, state, nodes[stage.name], earlier)
                yield replace(result, name=name)
                if result.waiting or not result.status.ok:
                    return
            elif not state.is_done(stage.name):
                yield Result("stage", name, Status.SUCCESS, waiting="It is not done, and --stage leaves it out.")
                return

    def _run_stage(
        self, run: Run, step: Step, stage: Stage, state: BatchState, node: GroupNode, earlier: list[BatchState]
    ) -> Result:
        batches, row = run.ledger.batches, state.stages[stage.name]
        try:
            gates = list(order_gates(self.binding, self.batch, stage, earlier))
            gates = gates or list(declared_gates(self.binding, stage, state.window))
        except Failure as error:
            result = Result("stage", stage.name, Status.FAILED, self.session.secrets.mask(str(error)))
            run.ended.append((self.binding, result))
            return self._record(run, row, lambda: result)
        run.ended.append((self.binding, Result("stage", stage.name, Status.SUCCESS)))
        batches.record_gates(row.id, gates)
        if shut := next((gate for gate in gates if not gate.met), None):
            self.session.log.info(f"stage: {stage.name} waits {shut.detail}")
            return Result("stage", stage.name, Status.SUCCESS, waiting=f"Waits {shut.detail}.")
        return self._record(run, row, lambda: run.step(step, lambda step_id: node.run_members(run, "stage", step_id)))

    def _record(self, run: Run, row: StageState, work: Callable[[], Result]) -> Result:
        if not run.ledger.batches.start_stage(row.id, run.id):
            return Result("stage", "", Status.SUCCESS, waiting="The batch was aborted.")
        result = work()
        unfinished = result.status == Status.ABORTED or (result.waiting and result.status == Status.SUCCESS)
        status = Status.OPEN if unfinished else result.status
        run.ledger.batches.end_stage(row.id, run.id, status, result.message or result.waiting)
        return result if unfinished else replace(result, waiting=None)


def _with_needs(node: GroupNode | JobNode) -> Iterator[JobNode]:
    for job in node.jobs():
        yield from (need for pulled in job.pulled_needs for need in _with_needs(pulled))
        yield job


def _has_work(node: GroupNode) -> bool:
    """A job with neither windows nor dates counts only if it is stale, since its other work has no date."""
    return any(
        want.reason == Reason.STALE or survey.job.window or survey.binding.identity.is_dated
        for survey in (Survey(job.binding) for job in _with_needs(node))
        if survey.job.settles or survey.job.needs or survey.binding.identity.is_dated
        for series in survey.series(survey.histories_now())
        for want in wants(series, survey.rules)
    )
