"""Locks that hold across runners."""

from tidebook.ledger.database import Repository, writes
from tidebook.ledger.runs import Holder


class Locks(Repository):
    @writes
    def acquire(self, name: str, lock_id: int, *, machine: str, pid: int, lease: int) -> Holder:
        """Returns whoever has the lock now."""
        now = self.db.now
        sql = "INSERT INTO locks VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) DO NOTHING"
        self.db.rows(sql, name, lock_id, machine, pid, now + lease)
        sql = "SELECT id, machine, pid, expires_at < ? FROM locks WHERE name = ?"
        return Holder(*self.db.rows(sql, now, name)[0])

    @writes
    def release(self, name: str, lock_id: int) -> None:
        self.db.rows("DELETE FROM locks WHERE name = ? AND id = ?", name, lock_id)
