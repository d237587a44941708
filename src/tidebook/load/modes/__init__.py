"""The write modes: what a unit's rows do to those that the table already has.

keyless.py has the modes that work in any destination. with_sql.py leads to those that compare rows in a database, and
is imported only for a load that needs it.
"""

from tidebook.errors import Failure
from tidebook.load.modes import keyless
from tidebook.load.modes.write import Write, Written


def check_columns(write: Write) -> None:
    """Refuse rows that the mode cannot take, before the table is changed."""
    if write.change.deletes and write.config.write_mode != "merge":
        raise Failure(f"Keys can be deleted only under `mode: merge`, and {write.transaction.name} is not merged.")
    if write.config.key:
        from tidebook.load.modes.with_sql import check_keyed_columns

        check_keyed_columns(write)


def apply_mode(write: Write) -> Written:
    """Write a unit's rows as its destination's `mode` says."""
    mode, load = write.config.write_mode, write.context.load
    write.is_continuation = load.is_incremental and bool(write.state.watermark)
    may_overlap = (load.table_source and load.is_incremental) or (mode == "append" and write.orphans)
    if write.config.key or (may_overlap and write.transaction.can_pair_rows):
        from tidebook.load.modes.with_sql import apply_sql_mode

        return apply_sql_mode(write)
    return keyless.MODES[mode](write)
