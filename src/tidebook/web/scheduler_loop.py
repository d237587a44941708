"""The background threads of `serve` that fire schedules and alert on late jobs."""

import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from tidebook.errors import TidebookError
from tidebook.web.reloading import ReloadingProject

_FIRE_SECONDS = 1
_LATE_SECONDS = 60


class SchedulerLoop:
    """Polls `Project.schedules`, and keeps no state of its own: the ledger decides what is due.

    Its threads may be killed at any time, since the next server picks up a firing that has not begun.
    """

    def __init__(self, reloading: ReloadingProject, print_line: Callable[[str], None]) -> None:
        self._reloading, self._print = reloading, print_line
        self._problems: list[str] = []

    def start(self) -> None:
        # Two threads, so that a slow mail server does not delay a schedule.
        for work, seconds in ((self._fire, _FIRE_SECONDS), (self._alert, _LATE_SECONDS)):
            threading.Thread(target=self._repeat, args=(work, seconds), daemon=True).start()

    def _fire(self) -> None:
        project = self._reloading.current()
        if (problems := self._reloading.problems) != self._problems:
            self._problems = problems
            self._report(
                "\n".join(("The config is broken, so the last good one stays in use.", *problems))
                if problems
                else "The config is good again."
            )
        for name, run_id in project.schedules.fire().items():
            self._report(f"Schedule {name} started run {run_id}.")

    def _alert(self) -> None:
        self._reloading.current().schedules.alert_late()

    def _repeat(self, work: Callable[[], None], seconds: float) -> None:
        """Call `work` forever. An error is reported once, however often it repeats."""
        last_error = None
        while True:
            error_text = None
            try:
                work()
            except (TidebookError, OSError) as error:
                error_text = str(error)
            except Exception:
                error_text = traceback.format_exc()
            if error_text and error_text != last_error:
                self._report(f"The scheduler failed, and will keep trying: {error_text}")
            last_error = error_text
            time.sleep(seconds)

    def _report(self, line: str) -> None:
        with suppress(OSError):  # a closed terminal must not stop the scheduler
            self._print(line)
