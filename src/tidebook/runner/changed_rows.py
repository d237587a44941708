"""Marking the finished windows whose row of `each_row` has changed since they ran."""

from tidebook.config.row_queries import EachRow
from tidebook.planning.marks import Kind, Mark
from tidebook.planning.plan import reason_to_repeat
from tidebook.planning.units import gaps
from tidebook.runner.planner import JobPlanner
from tidebook.runner.staleness import set_marks_of_keys


def mark_changed_rows(planner: JobPlanner, each_row: EachRow) -> None:
    """A row has no date, so it is an input that the window does not bound, and `restate` decides what follows."""
    bound, items, marks = planner.bound, planner.discovered_items, []
    if bound.job.is_repeatable:
        kind, subject = Kind.UNBOUNDED, each_row.table.source.lower() if each_row.table else "each_row"
    else:
        kind, subject = Kind.SOURCE, "its row of `each_row` has changed"
    now = planner.runtime.ledger.now()
    for key, history in planner.load_histories().items():
        due_anyway = [record.window for record in history.records if reason_to_repeat(record, planner.rules)]
        for span in history.spans:
            if key in items and span.version != items[key].version:
                marks += [Mark(key, period, now, kind, subject) for period in gaps(span.window, due_anyway)]
    set_marks_of_keys(bound, "each_row", items, marks)
