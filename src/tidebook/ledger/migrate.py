"""Bringing a ledger up to this release's version. A released migration is never edited; a change is a new file."""

import re
from pathlib import Path

from tidebook.errors import UsageError
from tidebook.ledger.database import Database

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))


def migrate(db: Database) -> None:
    """Apply the migrations that the ledger lacks, in one transaction. Refuses a ledger from a newer release."""
    if db.transact(lambda: _read_version(db), write=False) < len(MIGRATIONS):
        db.transact(lambda: _upgrade(db), write=True)


def _read_version(db: Database) -> int:
    version: int = db.value("SELECT version FROM ledger_version") if db.has_table("ledger_version") else 0
    if version > len(MIGRATIONS):
        raise UsageError(
            f"The ledger has version {version}, from a newer release of Tidebook. "
            f"This one knows versions up to {len(MIGRATIONS)}, so it has changed nothing. Upgrade Tidebook."
        )
    return version


def _upgrade(db: Database) -> None:
    db.create_schema()
    # Another runner may have got here first, so the version is read again under the lock.
    for migration in MIGRATIONS[_read_version(db) :]:
        for statement in filter(str.strip, migration.read_text().replace("{id}", db.ID).split(";\n")):
            db.rows(statement)
    db.rows("CREATE TABLE IF NOT EXISTS ledger_version (version INTEGER NOT NULL)")
    tables = re.findall(r"CREATE TABLE (\w+)", "".join(migration.read_text() for migration in MIGRATIONS))
    db.allow_replication([*tables, "ledger_version"])
    db.rows("DELETE FROM ledger_version")
    db.rows("INSERT INTO ledger_version VALUES (?)", len(MIGRATIONS))
