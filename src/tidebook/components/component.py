"""A component, read from its folder and checked against its metadata."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from sqlglot import exp

from tidebook.components import syntax
from tidebook.components.parser import parse_procedure
from tidebook.components.syntax import Procedure
from tidebook.components.tables import CATALOG
from tidebook.components.values import SAFE_UNQUOTED, Deferred, TrackedString, to_declared_type
from tidebook.components.variables import Variable
from tidebook.config.component_metadata import DRY_RUN, PLACEHOLDER, WORKFLOWS_TEMP, Input, Metadata
from tidebook.config.components import metadata_of
from tidebook.config.job import Job
from tidebook.config.problems import Problem
from tidebook.errors import Failure, suggest
from tidebook.templates import Scope, Secrets, Sql, SqlName, Value

_KINDS = {"Number": ("FLOAT64", "INT64", "NUMERIC"), "Boolean": ("BOOL",)}
_SELECT = "select.sql"


@dataclass(frozen=True)
class Component:
    metadata: Metadata
    kinds: Mapping[str, str]
    """The type of each parameter, by its name in lower case."""

    @classmethod
    def read(cls, metadata: Metadata) -> "Component":
        """Raises Failure for a statement that cannot be run, or a signature that does not fit the metadata."""
        kinds = {one.name.lower(): _KINDS.get(one.type, ("STRING",))[0] for one in metadata.inputs}
        for file, text in metadata.sources.items():
            if file == _SELECT:
                _check_select(metadata, text)
                continue
            procedure = _parse(metadata, file, str.lower)
            if file == "procedure.sql":
                _check_signature(metadata, procedure)
                kinds = dict(procedure.parameters)
        return cls(metadata, kinds)

    def variable(self, one: Input, value: Any) -> Variable:
        kind = self.kinds[one.name.lower()]
        if isinstance(value, Decimal):
            if kind == "INT64" and value % 1:
                raise Failure(f"Input `{one.name}` takes a whole number, not {value}.")
            if _SELECT not in self.metadata.sources:
                value = to_declared_type(int(value) if value == value.to_integral_value() else value, kind)
        return Variable(value, kind)

    def procedure(self, arguments: Mapping[str, Variable], texts: Mapping[str, str], secrets: Secrets) -> Procedure:
        """`texts` are what each `@@name@@` is replaced with."""
        metadata, dry = self.metadata, arguments[DRY_RUN].value
        if _SELECT in metadata.sources:
            return self._selecting(arguments, secrets)
        for name in sorted(metadata.placeholders):
            if name not in texts or not SAFE_UNQUOTED.fullmatch(texts[name]):
                raise Failure(f"`@@{name}@@` is replaced as text. Give `{name}` a value that is a name or a number.")
        file = "procedure.sql" if "procedure.sql" in metadata.sources else "dryrun.sql" if dry else "fullrun.sql"
        return _parse(metadata, file, texts.__getitem__)

    def _selecting(self, arguments: Mapping[str, Variable], secrets: Secrets) -> Procedure:
        metadata = self.metadata
        values = {one.name: _template_value(one, arguments[one.name.lower()].value) for one in metadata.inputs}
        values |= {
            name: _template_value(Input(name, "String"), arguments[name.lower()].value) for name in metadata.env_vars
        }
        query = Sql(metadata.sources[_SELECT]).render(Scope(values, secrets), "bigquery")
        match parse_procedure(_file(metadata, _SELECT), query, bare=True).body:
            case (syntax.Plain(tree=exp.Query() as tree, line=line),):
                if arguments[DRY_RUN].value:
                    tree = exp.select("*").from_(tree.subquery("q")).limit(0)
                output = exp.to_table(str(arguments[metadata.outputs[0].lower()].value))
                create = exp.Create(this=output, kind="TABLE", expression=tree, replace=False)
                # As text, so that no column is taken for a variable.
                statement = syntax.Execute(line, exp.Literal.string(create.sql("bigquery")), (), ())
                return Procedure(_file(metadata, _SELECT), (), (statement,))
        raise Failure(f"{_file(metadata, _SELECT)} must hold one SELECT.")


def component_problems(jobs: Iterable[Job]) -> Iterator[Problem]:
    for job in (job for job in jobs if job.component):
        try:
            Component.read(metadata_of(job))
        except Failure as error:
            yield Problem(job.at("component"), str(error))


def _template_value(one: Input, value: Any) -> Value:
    if isinstance(value, Deferred):
        return SqlName(value.marker)
    if not isinstance(value, TrackedString):
        return value  # type: ignore[no-any-return]
    items: list[Value] = [*str(value).split(",")] if one.multiple else [str(value)]
    if one.type in ("Table", "Column"):
        items = [SqlName(*(str(item).split(".") if one.type == "Table" else [str(item)])) for item in items]
    return items if one.multiple else items[0]


def _file(metadata: Metadata, file: str) -> str:
    return f"{metadata.folder.name}/src/{file}"


def _parse(metadata: Metadata, file: str, text_of: Callable[[str], str]) -> Procedure:
    def replacement(found: re.Match[str]) -> str:
        return f"{CATALOG}.{WORKFLOWS_TEMP}" if found[1] == WORKFLOWS_TEMP else text_of(found[1])

    text = PLACEHOLDER.sub(replacement, metadata.sources[file])
    return parse_procedure(_file(metadata, file), text, bare=file != "procedure.sql")


def _check_select(metadata: Metadata, text: str) -> None:
    file, known = _file(metadata, _SELECT), [*(one.name for one in metadata.inputs), *metadata.env_vars]
    if len(metadata.outputs) != 1:
        raise Failure(f"{file} gives one table, and the metadata lists {len(metadata.outputs)} outputs.")
    try:
        names = Sql(text).names
    except ValueError as error:
        raise Failure(f"{file}: {error}") from None
    for name in sorted({path[0] for path in names} - {*known}):
        raise Failure(f"{file}: `${{{name}}}` is not an input.{suggest(name, known)}")


def _check_signature(metadata: Metadata, procedure: Procedure) -> None:
    wanted = {one.name.lower(): _KINDS.get(one.type, ("STRING",)) for one in metadata.inputs}
    wanted |= {name.lower(): ("STRING",) for name in metadata.outputs} | {DRY_RUN: ("BOOL",)}
    if (names := [name for name, _ in procedure.parameters]) != list(wanted):
        raise Failure(
            f"{procedure.file}: The parameters are ({', '.join(names)}). They must be the metadata's inputs, "
            f"then its outputs, then `dry_run`: ({', '.join(wanted)})."
        )
    for name, kind in procedure.parameters:
        if kind not in wanted[name]:
            raise Failure(f"{procedure.file}: Parameter `{name}` is {kind}, and must be {' or '.join(wanted[name])}.")
