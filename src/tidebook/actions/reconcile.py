"""The `reconcile` action. Each database computes its own metrics, and only its groups travel."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import MAX_PREC, Context, Decimal

import pyarrow as pa

from tidebook.actions.pairing import Groups, Pair, paired
from tidebook.actions.spelling import spell
from tidebook.actions.subject import Subject
from tidebook.actions.verdicts import conclude, explained, shown, shown_key, verdict
from tidebook.config.checks import Margin, Reconcile
from tidebook.engines.opening import open_reader
from tidebook.errors import Failure
from tidebook.ledger.findings import MAX_DETAILS, Detail, Finding
from tidebook.rows.spool import Spool
from tidebook.rows.types import is_number
from tidebook.task import Outcome, Task

_EXACTLY = Context(prec=MAX_PREC)
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_ROUNDING = Margin(Decimal("1e-7"), percent=True)


@dataclass
class _Side:
    groups: Groups
    aggregates: list[str]
    totals: list[str | None]
    """The metrics, if all rows are one group."""


@dataclass
class _Comparison:
    """One metric, over all groups."""

    by: tuple[str, ...]
    tolerance: Margin
    types: tuple[pa.DataType, pa.DataType]
    differing: int = 0
    details: list[Detail] = field(default_factory=list)

    def see(self, pair: Pair, place: int) -> None:
        source, target = (side[place] if side else None for side in (pair.source, pair.target))
        difference = None
        if pair.source and pair.target:
            if source == target:
                return
            if source and target and self._are_numbers(source, target):
                difference = _EXACTLY.subtract(Decimal(target), Decimal(source))
                if self.tolerance.allows(Decimal(source), difference):
                    return
        self.differing += 1
        if self.differing <= MAX_DETAILS:
            problem = "only in source" if not pair.target else "only in target" if not pair.source else "differs"
            key, by_how_much = dict(zip(self.by, pair.key, strict=True)), difference and _EXACTLY.normalize(difference)
            self.details.append(Detail(key, None, problem, source, target, f"{by_how_much:f}" if difference else None))

    def _are_numbers(self, source: str, target: str) -> bool:
        """Text counts only against a number. Infinity and NaN do not count."""
        return any(map(is_number, self.types)) and bool(_NUMBER.fullmatch(source) and _NUMBER.fullmatch(target))

    @property
    def may_be_rounding(self) -> bool:
        return any(map(pa.types.is_floating, self.types)) and all(
            d.source_value and d.difference and _ROUNDING.allows(Decimal(d.source_value), Decimal(d.difference))
            for d in self.details
        )


def run(task: Task) -> Outcome:
    config = task.job.reconcile
    assert config
    # One after the other: to hold one DuckDB file while waiting for another could deadlock.
    source, target = _measure(task, config, "source"), _measure(task, config, "target")
    by = len(config.by)
    types = zip(source.groups.types[by:], target.groups.types[by:], strict=True)
    comparisons = [
        _Comparison(config.by, metric.tolerance or config.tolerance, pair)
        for metric, pair in zip(config.metrics.values(), types, strict=True)
    ]
    with paired(task, source.groups, target.groups, by) as pairing:
        for pair in pairing.unequal():
            for place, comparison in enumerate(comparisons):
                comparison.see(pair, place)
    problems: list[str] = []
    for place, (name, comparison) in enumerate(zip(config.metrics, comparisons, strict=True)):
        finding = Finding(
            kind="metric",
            name=name,
            definition=" = ".join(dict.fromkeys((source.aggregates[place], target.aggregates[place]))),
            status=verdict(comparison.differing, config.warn),
            examined=pairing.groups,
            failed=comparison.differing,
            source_name=source.groups.name,
            target_name=target.groups.name,
            tolerance=str(comparison.tolerance),
            source_value=None if by else source.totals[place],
            target_value=None if by else target.totals[place],
            details=comparison.details,
        )
        task.findings.append(finding)
        task.log.info(f"{finding.status} {name}: {finding.failed:,} of {finding.examined:,} groups differ")
        problems += _explain(task, finding, comparison)
    return conclude(problems, config.warn)


def _measure(task: Task, config: Reconcile, side: str) -> _Side:
    examined, spool, size, totals = getattr(config, side), Spool(), 0, []
    try:
        with open_reader(task, examined.connection) as session, session.in_zone(task.sql_zone):
            subject = Subject(task, session, examined)
            by = [subject.column("by", name) for name in config.by]
            aggregates = [m.on(side).render(task.scope, session.dialect).strip() for m in config.metrics.values()]
            to_run = [subject.aggregate(subject.expression(metric.on(side))) for metric in config.metrics.values()]
            selected, typed_like = zip(*to_run, strict=True)
            columns = [*by, *typed_like]
            # Without count(*), a metric that is no aggregate could give a row for each row.
            query = subject.select([*selected, "count(*)"], by=by)
            result = session.extract(query, subject.declared(columns))
            types = [
                column.type if column else kind for column, kind in zip(columns, result.schema.types, strict=False)
            ]
            for batch in filter(len, result):
                task.stop.check()
                spool.add(batch := batch.remove_column(batch.num_columns - 1))
                size += len(batch)
                totals = (
                    []
                    if by
                    else [spell(*pair, subject.zone)[0].as_py() for pair in zip(batch.columns, types, strict=True)]
                )
    except Failure as error:
        raise explained(error, f"The {side} cannot be measured.") from error
    return _Side(Groups(subject.name, types, size, spool), aggregates, totals)


def _explain(task: Task, finding: Finding, comparison: _Comparison) -> Iterator[str]:
    for first in finding.details[:1]:
        how = f"{shown(task, first.source_value)} in the source, {shown(task, first.target_value)} in the target"
        where = f" in {finding.failed:,} of {finding.examined:,} groups, first {shown_key(task, first.row_key)}"
        problem = how if first.problem == "differs" else first.problem
        yield f"`{finding.name}` differs{where * bool(first.row_key)}: {problem}."
        if comparison.may_be_rounding:
            yield "Sums of floating-point numbers depend on the order of rows: cast to a decimal, or set `tolerance`."
