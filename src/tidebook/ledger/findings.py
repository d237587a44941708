"""The results of checks and reconciliations."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tidebook.ledger.database import Repository, reads, writes
from tidebook.ledger.runs import Status

MAX_DETAILS = 100
"""The most details that a finding keeps. Its counts still cover everything."""
_MAX_VALUE_LENGTH = 1000


class Detail(NamedTuple):
    """A key that failed a check, or a group in which a metric differs."""

    row_key: Mapping[str, str | None]
    row_count: int | None = None
    problem: str | None = None
    source_value: str | None = None
    target_value: str | None = None
    difference: str | None = None


class Finding(NamedTuple):
    """The result of one constraint or metric, passed or not. Values are text, which keeps every digit."""

    kind: Literal["rule", "unique", "not_null", "fresh", "metric"]
    name: str
    definition: str
    status: Status
    examined: int
    """Rows, or for a metric groups."""
    failed: int | None
    source_name: str
    target_name: str | None = None
    tolerance: str | None = None
    source_value: str | None = None
    """The newest time for `fresh`, and the value of a metric that has no groups."""
    target_value: str | None = None
    details: Sequence[Detail] = ()


class Findings(Repository):
    """The `findings` and `finding_details` tables."""

    @writes
    def record(self, attempt_id: int, findings: Iterable[Finding], mask: Callable[[str], str]) -> None:
        """Store an attempt's findings, with secrets masked and long values truncated."""

        def clean(value: Any) -> Any:
            # Mask first, because a secret that was truncated or escaped would no longer be recognised.
            if isinstance(value, Mapping):
                return json.dumps({name: clean(part) for name, part in value.items()}, ensure_ascii=False)
            return mask(value).replace("\0", "\\0")[:_MAX_VALUE_LENGTH] if isinstance(value, str) else value

        for finding in findings:
            columns = {name: clean(value) for name, value in finding._asdict().items() if name != "details"}
            columns |= {"kind": finding.kind, "status": finding.status}
            finding_id = self.db.insert("findings", attempt_id=attempt_id, **columns)
            for number, detail in enumerate(finding.details, 1):
                self.db.rows(
                    f"INSERT INTO finding_details (finding_id, number, {', '.join(Detail._fields)}) "
                    f"VALUES (?, ?{', ?' * len(detail)})",
                    *(finding_id, number, *map(clean, detail)),
                )

    @reads
    def list_for_attempt(self, attempt_id: int) -> list[Finding]:
        details: dict[int, list[Detail]] = defaultdict(list)
        for finding_id, row_key, *rest in self.db.rows(
            f"SELECT f.id, d.{', d.'.join(Detail._fields)} FROM findings f JOIN finding_details d "
            "ON d.finding_id = f.id WHERE f.attempt_id = ? ORDER BY d.number",
            attempt_id,
        ):
            details[finding_id].append(Detail(json.loads(row_key), *rest))
        sql = f"SELECT id, {', '.join(Finding._fields[:-1])} FROM findings WHERE attempt_id = ? ORDER BY id"
        found = (Finding._make((*rest, details[finding_id])) for finding_id, *rest in self.db.rows(sql, attempt_id))
        return [finding._replace(status=Status(finding.status)) for finding in found]
