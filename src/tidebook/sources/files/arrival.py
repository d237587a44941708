"""Whether a file has arrived whole: it has stopped changing, and its control file is there and agrees."""

import posixpath
import re
import time
from collections.abc import Sequence
from pathlib import PurePosixPath

from tidebook.config.files import FileSource
from tidebook.config.formats import without_wrapper_extensions
from tidebook.context import ConnectorContext
from tidebook.errors import Failure
from tidebook.stores.store import Entry, Store
from tidebook.templates import Value

_COUNT_NAME = r"(?:(?:total|num)[ _-]?)?(?:rows|records|(?:row|record|rec)?[ _-]?count)"
_NAMED_COUNT = re.compile(
    rf"""(?im)(?:^|[{{,;|])\s*"?{_COUNT_NAME}"?\s*[:=,]\s*"?([0-9]{{1,3}}(?:,[0-9]{{3}})+|[0-9]+)\b"""
)
_BARE_COUNT = re.compile(r"([0-9]+)(?:\s+(?:rows|records))?")


def variables(path: str) -> dict[str, Value]:
    """The stem is the name without its extensions: `orders.2026` for orders.2026.csv.gz."""
    name = PurePosixPath(path).name
    stem = PurePosixPath(without_wrapper_extensions(name)).stem
    return {"file": {"path": path, "name": name, "stem": stem}}


def control_path(context: ConnectorContext, config: FileSource, path: str) -> str | None:
    if not config.control:
        return None
    name = config.control.render(context.scope.child(variables(path)))
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), name))


def without_controls(context: ConnectorContext, config: FileSource, files: list[Entry]) -> list[Entry]:
    """A glob such as `*` finds the control files too, and `a.ctl` is its own by `${file.stem}.ctl`."""
    controls = {control_path(context, config, file.path) for file in files}
    return [file for file in files if file.path not in controls]


def unready(context: ConnectorContext, config: FileSource, store: Store, files: Sequence[Entry]) -> dict[str, str]:
    """Why each file that cannot be read yet has to wait. Files that were written just now are watched for a moment."""
    settle, now = config.settle.seconds, time.time()
    ages = {file: now - file.modified for file in files if file.modified is not None}
    # A server whose clock is fast gives a negative age.
    young = {file: max(age, 0) for file, age in ages.items() if age < settle}
    if young:
        context.stop.sleep(settle - min(young.values()))
    growing = {file.path for file in young if store.stat(file.path) != file}
    growing |= store.still_open([file.path for file in files])
    reasons = dict.fromkeys(growing, "it is still being written")
    for file in files:
        if (control := control_path(context, config, file.path)) and not store.stat(control):
            reasons[file.path] = f"its control file {store.describe(control)} has not come"
    return reasons


def check_count(store: Store, control: str, rows: int) -> None:
    """An empty control file only says that the delivery is complete."""
    with store.open(control) as stream:
        text = stream.read(2**16).decode("utf-8-sig", errors="replace").strip()
    if not text:
        return
    if not (found := _BARE_COUNT.fullmatch(text) or _NAMED_COUNT.search(text)):
        raise Failure(
            f"The control file {store.describe(control)} has no row count. "
            "It must be empty, or hold a number, or have a line such as rows=1000."
        )
    if (stated := int(found[1].replace(",", ""))) != rows:
        raise Failure(
            f"The control file {store.describe(control)} promises {stated:,} rows, and {rows:,} came, "
            "so nothing was loaded. Get the delivery again."
        )
