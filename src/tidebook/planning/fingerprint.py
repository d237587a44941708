"""What a unit was done with, kept so that an edit to the project or another parameter value is noticed."""

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple, Self


class Basis(NamedTuple):
    layout: str
    """Whether the job has windows, and how it writes."""
    params: Mapping[str, str | None]
    """The values that decide what data the job gets."""
    zone: str = "UTC"
    """The one that its SQL ran in."""

    @classmethod
    def parse(cls, text: str) -> Self:
        stored = json.loads(text)
        return cls(stored["layout"], stored["params"], stored.get("zone", "UTC"))

    def __str__(self) -> str:
        # UTC goes unsaid, so that the text equals that of units which were done before a zone was recorded.
        stored = {name: value for name, value in self._asdict().items() if (name, value) != ("zone", "UTC")}
        return json.dumps(stored, sort_keys=True, separators=(",", ":"))

    def differing(self, earlier: "Basis", passed: Collection[str]) -> list[str]:
        """The parameters with another value now. One that is new to the job counts only if the caller passed it."""
        return [
            name
            for name, value in self.params.items()
            if earlier.params.get(name) != value and (name in earlier.params or name in passed)
        ]
