"""The names that a context column cannot have, because it becomes a column of the audit tables."""

from collections.abc import Collection, Iterator

_AUDIT_COLUMNS = """
    batch_id batch_name batch_status business_date checked_time constraint_name constraint_type
    covered_until definition difference end_time environment failed_rows group_key groups_compared groups_differing
    is_met job_group job_instance_id message metric_name module name newest_value open_time parent_job_instance_id
    problem rejected_count row_count row_key run_id run_reason source_name source_value stage stage_id start_time
    status success_time table_name target_name target_value tolerance try_number unit_key watermark_column
    watermark_value window_end window_start
"""
AUDIT_COLUMNS = frozenset(_AUDIT_COLUMNS.split())


def context_complaints(names: Collection[str]) -> Iterator[str]:
    spellings: dict[str, str] = {}
    for name in names:
        if name.lower() in AUDIT_COLUMNS:
            yield f"The audit tables have a column `{name.lower()}` of their own. Give this one another name."
        elif spellings.setdefault(name.lower(), name) != name:
            yield f"`{spellings[name.lower()]}` and `{name}` are one column, as case is ignored. Keep one."
