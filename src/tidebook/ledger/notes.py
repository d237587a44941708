"""Small named texts."""

from tidebook.ledger.database import Database, Repository, writes
from tidebook.planning.units import Unit


def unit_owner(environment: str, unit: Unit) -> str:
    return f"unit/{environment}/{unit.id}/{unit.window.end}"


class Notes(Repository):
    """The notes of one owner."""

    def __init__(self, db: Database, owner: str) -> None:
        super().__init__(db)
        self._owner = owner

    def get(self, name: str) -> str | None:
        value: str | None = self.db.value("SELECT value FROM notes WHERE owner = ? AND name = ?", self._owner, name)
        return value

    def all(self) -> dict[str, str]:
        return dict(self.db.rows("SELECT name, value FROM notes WHERE owner = ?", self._owner))

    @writes
    def set(self, name: str, value: str | None) -> None:
        self.db.rows("DELETE FROM notes WHERE owner = ? AND name = ?", self._owner, name)
        if value is not None:
            self.db.rows("INSERT INTO notes VALUES (?, ?, ?)", self._owner, name, value)
