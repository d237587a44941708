"""Imported only by the fork server of killed.py, to do once the imports that each killed process would repeat."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path

from tidebook.errors import Failure

_LEFT_OUT = {"__main__", "__init__", "spark", "web", "dask", "alerts", "alchemy", "starters", "demo"}
_SOURCE = Path(__file__).parents[2]

for _path in _SOURCE.glob("tidebook/**/*.py"):
    if _LEFT_OUT.isdisjoint(_parts := _path.relative_to(_SOURCE).with_suffix("").parts):
        with suppress(ImportError, Failure):  # It needs an extra that is not installed.
            import_module(".".join(_parts))
