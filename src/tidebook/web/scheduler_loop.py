"""The clock of `tidebook serve`. It only asks, again and again: the ledger decides what is due."""

import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from tidebook.errors import TidebookError
from tidebook.web.reloading import ReloadingProject

_FIRE_SECONDS = 1
_LATE_SECONDS = 60


class Scheduler:
    """Its threads may be cut off at any instant, since a firing that has not begun is taken up by the next server."""

    def __init__(self, reloading: ReloadingProject, say: Callable[[str], None]) -> None:
        self._reloading, self._say = reloading, say
        self._problems: list[str] = []

    def start(self) -> None:
        # Apart, so that a slow mail server holds up no firing.
        for work, seconds in ((self._fire, _FIRE_SECONDS), (self._alert, _LATE_SECONDS)):
            threading.Thread(target=self._repeat, args=(work, seconds), daemon=True).start()

    def _fire(self) -> None:
        project = self._reloading.current()
        if (problems := self._reloading.problems) != self._problems:
            self._problems = problems
            self._tell(
                "\n".join(("The config is broken, so the last good one stays in use.", *problems))
                if problems
                else "The config is good again."
            )
        for name, run_id in project.schedules.fire().items():
            self._tell(f"Schedule {name} started run {run_id}.")

    def _alert(self) -> None:
        self._reloading.current().schedules.alert_late()

    def _repeat(self, work: Callable[[], None], seconds: float) -> None:
        told = None
        while True:
            trouble = None
            try:
                work()
            except (TidebookError, OSError) as error:
                trouble = str(error)
            except Exception:
                trouble = traceback.format_exc()
            if trouble and trouble != told:
                self._tell(f"The scheduler failed, and will keep trying: {trouble}")
            told = trouble
            time.sleep(seconds)

    def _tell(self, line: str) -> None:
        with suppress(OSError):  # a closed terminal must not stop the clock
            self._say(line)
