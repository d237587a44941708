"""The write modes: what a unit's rows do to those that the table already has."""

from tidebook.engines.columns import find
from tidebook.errors import Failure
from tidebook.load.modes import incremental, keyless
from tidebook.load.modes.history import VALIDITY, history
from tidebook.load.modes.merge import check_key, merge
from tidebook.load.modes.sql_write import SqlWrite
from tidebook.load.modes.write import Write, Written
from tidebook.load.sql_table import SqlTransaction
from tidebook.sources.table.watermark import starts_afresh

_MODES = {"replace": keyless.replace, "append": keyless.append, "overwrite": keyless.overwrite}
_KEYED_MODES = {"merge": merge, "history": history}
_OVERLAPPING_MODES = {"replace": incremental.replace, "append": incremental.append}
"""For a read that may bring rows which the table has, in a database that can find them."""


def check_columns(write: Write) -> None:
    """Refuse rows that the mode cannot take, before the table is changed."""
    for column in VALIDITY if write.config.write_mode == "history" else ():
        if find(write.schema, column.name):
            raise Failure(f"The rows have a column `{column.name}`, which `history` sets itself. Leave it out.")
    if write.rows.count and write.config.key:
        check_key(write)
    if write.change.deletes and write.config.write_mode != "merge":
        raise Failure(f"Keys can be deleted only under `mode: merge`, and {write.transaction.name} is not merged.")


def apply_mode(write: Write) -> Written:
    mode, transaction = write.config.write_mode, write.transaction
    if starts_afresh(write.context, write.state):
        write.notices.append(f"{write.context.unit.job}: its source was edited, so it was read from the start.")
    if mode in _KEYED_MODES:
        return _KEYED_MODES[mode](SqlWrite.of(write))
    may_overlap = write.context.load.is_incremental or (mode == "append" and write.orphans)
    if (
        may_overlap
        and mode in _OVERLAPPING_MODES
        and isinstance(transaction, SqlTransaction)
        and transaction.can_pair_rows
    ):
        return _OVERLAPPING_MODES[mode](SqlWrite.of(write))
    return _MODES[mode](write)
