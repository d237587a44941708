"""Calling a user's function in a child process."""

import os
import pickle
import sys
from collections.abc import Generator
from types import SimpleNamespace
from typing import Any

from tidebook.config.template_names import SYSTEM_PARAMETERS
from tidebook.context import UnitContext
from tidebook.errors import Transient
from tidebook.processes import child_process, describe_exit, stream_output
from tidebook.templates import Time, Value
from tidebook.times import to_datetime


def call_function(context: UnitContext, name: str, *, for_records: bool) -> Generator[bytes, None, None]:
    """Yields the bytes that the child sends, if it is called `for_records`."""
    call_file = context.scratch() / "call"  # parameters may be secrets, which a command line would show to every user
    call_file.write_bytes(pickle.dumps((name, _arguments(context))))
    ours, theirs = os.pipe()
    context.log.info(f"Function: {name}")
    # -P keeps a project's own json.py, say, from standing in for a module that the child needs.
    command = [sys.executable, "-P", "-u", "-m", f"{__package__}.child", str(call_file), *[str(theirs)] * for_records]
    with (
        open(ours, "rb"),  # noqa: PTH123 (a descriptor)
        open(theirs, "wb") as their_end,  # noqa: PTH123
        child_process(context, command, {}, pass_fds=[theirs] * for_records) as process,
    ):
        their_end.close()
        yield from stream_output(context, process, ours)
        if process.returncode:
            raise Transient(f"`{name}` ended with {describe_exit(process.returncode)}.")


def _arguments(context: UnitContext) -> dict[str, Any]:
    values = {name: _native(context.scope.lookup(name)) for name in context.scope.values}
    window = values.pop("window", None)
    params = {name: value for name, value in values.items() if name not in SYSTEM_PARAMETERS}
    edges = window or {"start": None, "end": None}
    return {
        **edges,
        "key": dict(context.unit.key),
        **values,
        "window": window and SimpleNamespace(**window),
        "params": params,
    }


def _native(value: Value) -> Any:
    if isinstance(value, Time):
        moment = to_datetime(value.instant, value.zone)
        return moment.date() if value.style == "date" else moment
    if isinstance(value, dict):
        return {name: _native(item) for name, item in value.items()}
    return [_native(item) for item in value] if isinstance(value, list) else value
