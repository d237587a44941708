"""Runs that get their id before their process starts."""

from collections.abc import Callable

from tidebook.ledger.database import Book, writes
from tidebook.ledger.runs import Runs, Status


class Launches(Book):
    """A reserved run is RUNNING under the process that reserved it, so it is seen to die like any other."""

    @writes
    def reserve(self, start: Callable[[], int]) -> int:
        run_id = start()
        self.db.rows("UPDATE runs SET reserved = 1 WHERE id = ?", run_id)
        return run_id

    @writes
    def hand_over(self, run_id: int, pid: int) -> None:
        self.db.rows("UPDATE runs SET pid = ? WHERE id = ? AND reserved = 1", pid, run_id)

    @writes
    def adopt(self, run_id: int, pid: int) -> bool:
        """False if the run has been given up for dead meanwhile."""
        sql = "UPDATE runs SET pid = ?, reserved = 0 WHERE id = ? AND status = 'RUNNING' RETURNING id"
        return bool(self.db.rows(sql, pid, run_id))

    @writes
    def fail_unless_adopted(self, run_id: int, message: str) -> None:
        if self.db.value("SELECT reserved FROM runs WHERE id = ?", run_id):
            Runs(self.db).end(run_id, Status.FAILED, message)
