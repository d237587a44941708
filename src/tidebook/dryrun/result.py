"""The result of a dry run for one job."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import pyarrow as pa

from tidebook.engines.columns import ANY_NUMBER, UNIT
from tidebook.rows.types import type_name
from tidebook.templates import Secrets


class Unknown(Exception):
    """Raised for something that only a real run could find out. It is reported, but is not an error."""


class Output(NamedTuple):
    """A table or file that a job would write."""

    name: str
    columns: dict[str, str] | None
    """None if they are unknown."""


@dataclass
class DryRunResult:
    """The commands, outputs and problems that a dry run found for one job."""

    job: str
    action: str
    unit: str = ""
    """The window and key whose commands are shown."""
    commands: list[str] = field(default_factory=list)
    """Commands, statements and requests, as they would be sent."""
    outputs: list[Output] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def set_output(self, name: str, columns: pa.Schema | None) -> None:
        """Record an output's columns, replacing any earlier entry of that name."""
        named = None if columns is None else {one.name: _type(one.type) for one in columns if one.name != UNIT}
        self.outputs = [*(output for output in self.outputs if output.name != name), Output(name, named)]

    def masked(self, secrets: Secrets) -> Self:
        """Return a copy with secrets masked and repeated messages removed."""
        mask = secrets.mask
        return replace(
            self,
            unit=mask(self.unit),
            commands=[*map(mask, self.commands)],
            outputs=[
                Output(mask(name), columns and {mask(column): kind for column, kind in columns.items()})
                for name, columns in self.outputs
            ],
            unknown=[*map(mask, dict.fromkeys(self.unknown))],
            warnings=[*map(mask, dict.fromkeys(self.warnings))],
            errors=[*map(mask, dict.fromkeys(self.errors))],
        )


def _type(kind: pa.DataType) -> str:
    return "unknown" if pa.types.is_null(kind) else "decimal" if kind == ANY_NUMBER else type_name(kind)
