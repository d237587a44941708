"""Which of a unit's rows have been delivered.

Rows are known by their content, because a source that is read again after a crash may give them in another order,
or give some new ones.
"""

import hashlib
import re
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import msgspec

from tidebook.context import UnitContext

_TEXT_OR_FRACTION = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([0-9]++\.[0-9]++)')


class Entry(msgspec.Struct, omit_defaults=True):
    """The note of one request. It is written before the request leaves, and again with its answer."""

    digests: list[bytes]
    key: str = ""
    sent_at: int = 0
    status: int | None = None
    accepted: bool = False
    reply: str | None = None
    """Encrypted, and kept only for a `responses` table."""
    accepted_rows: list[int] = []
    """The positions of the rows that were accepted, if others were refused."""


class RequestRows(NamedTuple):
    """The rows that one request carries."""

    number: int
    digests: list[bytes]
    rows: list[bytes]


class Outbox:
    """A unit's rows in a scratch database, each with the request that carries it."""

    def __init__(self, context: UnitContext, rows: Iterable[bytes]) -> None:
        self._notes = context.progress
        self._db = sqlite3.connect(context.scratch() / "outbox.db")
        context.cleanup.callback(self._db.close)
        self._db.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
            "CREATE TABLE outbox (digest BLOB, json BLOB, request INTEGER);"
            "CREATE INDEX by_digest ON outbox (digest, request); CREATE INDEX by_request ON outbox (request)"
        )
        digested = ((_digest(row), row) for row in rows)
        self._db.executemany("INSERT INTO outbox (digest, json) VALUES (?, ?)", digested)
        self.delivered = 0
        """The rows that earlier attempts got accepted."""
        self.refusals: dict[int, dict[int, str]] = {}
        """Why the server refused rows in this attempt, by the request's number and the row's position in it."""
        self.had_refusals = False
        self._unsettled: list[int] = []
        self._requests = 0
        for number, entry in self.entries():
            self._requests = number + 1
            self.had_refusals |= bool(entry.status) and not entry.accepted
            self._restore(number, entry)

    def entries(self) -> Iterator[tuple[int, Entry]]:
        for number in count():
            if (note := self._notes.get(f"request {number}")) is None:
                return
            yield number, msgspec.json.decode(note, type=Entry)

    def all_were_refused(self) -> bool:
        """Whether no request so far, in any attempt, can have had an effect."""
        return all(entry.status and not entry.accepted and not entry.accepted_rows for _, entry in self.entries())

    def pending_requests(self, size: int) -> Iterator[RequestRows]:
        """What is still to be sent: first the requests that were refused or never answered, unchanged."""
        yield from map(self.request_rows, self._unsettled)
        take = "SELECT rowid FROM outbox WHERE request IS NULL ORDER BY rowid LIMIT ?"
        for number in count(self._requests):
            if not self._db.execute(f"UPDATE outbox SET request = ? WHERE rowid IN ({take})", (number, size)).rowcount:
                return
            yield self.request_rows(number)

    def request_rows(self, number: int) -> RequestRows:
        found = self._db.execute("SELECT digest, json FROM outbox WHERE request = ? ORDER BY rowid", (number,))
        rows = found.fetchall()
        return RequestRows(number, [digest for digest, _ in rows], [row for _, row in rows])

    def rows_of(self, entry: Entry) -> list[bytes]:
        """The rows that a request carried, as far as the source still has them."""
        lookups = (self._db.execute("SELECT json FROM outbox WHERE digest = ?", (digest,)) for digest in entry.digests)
        return [row for found in lookups for (row,) in found.fetchmany(1)]

    def commit(self, number: int, entry: Entry) -> None:
        self._notes.set(f"request {number}", msgspec.json.encode(entry).decode())

    def _restore(self, number: int, entry: Entry) -> None:
        first = "SELECT min(rowid) FROM outbox WHERE digest = ? AND request IS NULL"
        # The refused rows of a request that was partly accepted stay unclaimed, and so go in new requests.
        digests = [entry.digests[position] for position in entry.accepted_rows] or entry.digests
        claims = [(number, digest) for digest in digests]
        found = self._db.executemany(f"UPDATE outbox SET request = ? WHERE rowid = ({first})", claims).rowcount
        if entry.accepted or entry.accepted_rows:
            self.delivered += found
        elif found and found == len(entry.digests):
            self._unsettled.append(number)
        elif entry.digests:
            # Some of its rows have changed, so it cannot be the same request. The others go in new ones.
            self._db.execute("UPDATE outbox SET request = NULL WHERE request = ?", (number,))
            self.commit(number, Entry([]))


def _digest(row: bytes) -> bytes:
    """Hash a row. Trailing zeros of fractions are ignored, since other rows decide the scale of a column."""
    plain = _TEXT_OR_FRACTION.sub(lambda found: found[1].rstrip(b"0").rstrip(b".") if found[1] else found[0], row)
    return hashlib.blake2b(plain, digest_size=12).digest()
