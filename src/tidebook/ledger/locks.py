"""Named locks that exclude every thread and runner that shares the ledger."""

import os

from tidebook.ledger.database import Repository, writes
from tidebook.ledger.liveness import Holder, this_machine


class Locks(Repository):
    """The `locks` table. The caller picks a unique `lock_id` for each acquisition."""

    @writes
    def try_acquire(self, name: str, lock_id: int, lease: int) -> bool:
        """Take the lock for at most `lease` microseconds, if it is free or its holder is dead."""
        now = self.db.now
        for row in self.db.rows("SELECT id, machine, pid, expires_at < ? FROM locks WHERE name = ?", now, name):
            if not (holder := Holder(*row)).is_dead():
                return False
            self.release(name, holder.id)
        sql = "INSERT INTO locks VALUES (?, ?, ?, ?, ?)"
        self.db.rows(sql, name, lock_id, this_machine(), os.getpid(), now + lease)
        return True

    @writes
    def release(self, name: str, lock_id: int) -> None:
        self.db.rows("DELETE FROM locks WHERE name = ? AND id = ?", name, lock_id)
