"""Calls a user's function in a child process."""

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
    """Call the function `module:name`. With `for_records`, yield the bytes of the records that it sends back."""
    call_file = context.scratch() / "call"  # A command line would show secret parameters to every user.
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
    """All the values that the function can ask for, by name."""
    values = {name: _to_python(context.scope.lookup(name)) for name in context.scope.values}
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


def _to_python(value: Value) -> Any:
    if isinstance(value, Time):
        moment = to_datetime(value.instant, value.zone)
        return moment.date() if value.style == "date" else moment
    if isinstance(value, dict):
        return {name: _to_python(item) for name, item in value.items()}
    return [_to_python(item) for item in value] if isinstance(value, list) else value
