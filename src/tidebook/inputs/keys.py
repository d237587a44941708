"""Rows that steer a job: `each_row` makes a key of each, and `lookup` makes a variable of one."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC
from decimal import Decimal
from itertools import chain, islice

from tidebook.config.job import Job
from tidebook.config.model import Model, templates, walk
from tidebook.config.parameters import MAX_KEYS
from tidebook.config.project import Project
from tidebook.config.shaping import OWN_COLUMNS
from tidebook.config.template_names import RESERVED, job_and_connections, names_used
from tidebook.context import ConnectorContext, Item, UnitContext
from tidebook.errors import Failure, suggest
from tidebook.inputs.rows import open_rows, values
from tidebook.planning.parameters import resolve
from tidebook.planning.units import Key, key_text, make_key
from tidebook.templates import Credential, Secrets, Template, Time, Value, to_text
from tidebook.templates.encryption import CIPHERTEXT


def lookups(context: UnitContext) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for name, query in context.load.lookup.items():
        with _naming(f"lookup.{name}"), open_rows(context, query) as reader:
            rows = list(islice(values(reader, reader.schema.names, context.scope.zone), 2))
            if len(rows) != 1:
                advice = "Narrow it with `where`." if rows else "If a job stores it, run that job first."
                raise Failure(f"There must be one row, and there is {'more than one' if rows else 'none'}. {advice}")
            found[name] = {column: _opened(value, context.scope.secrets) for column, value in rows[0].items()}
    return found


def each_row_items(context: ConnectorContext, project: Project, job: Job) -> list[Item]:
    assert job.each_row
    with _naming("each_row"), open_rows(context, job.each_row) as reader:
        batches = (batch for batch in reader if batch.num_rows)
        if (first := next(batches, None)) is None:
            return []
        (sample,) = values([first.slice(0, 1)], first.schema.names, context.scope.zone)
        roles = _Roles(context, project, job, sample)
        rows = list(islice(values(chain([first], batches), roles.needed, context.scope.zone), MAX_KEYS + 1))
        if len(rows) > MAX_KEYS:
            raise Failure(f"There are more than the limit of {MAX_KEYS:,} rows. Narrow them with `where`.")
        return _items(rows, roles, context.scope.secrets)


class _Roles:
    """What a job does with each column."""

    def __init__(self, context: ConnectorContext, project: Project, job: Job, sample: Mapping[str, Value]) -> None:
        assert job.each_row
        offers = resolve(project, job, context.environment, restored={}, invocation={}, entry={}, system={})
        self._parameters = {name: offered[0].value for name, offered in offers.items() if name not in sample}
        self._columns = [name for name in sample if name not in (*OWN_COLUMNS, *RESERVED)]
        own = job.replace(each_row=None, params={})
        parts = [own, *job_and_connections(project, own, context.environment)[1:]]
        used = list(templates(parts))
        self.named = job.each_row.key
        self.required = {path[0] for template in used for path in template.names}
        self.deciding = self._among(
            templates([job.from_, job.to, job.shell, job.sql, job.with_, job.lookup, parts[1:]])
        )
        self.credentials = self._among(template for template in used if isinstance(template, Credential))
        self.used = self._columns if job.calls_python else self._among(used)
        plain = [name for name in self._columns if name not in self.credentials and not _is_sealed(sample[name])]
        self._obvious = plain if len(plain) == 1 else [name for name in plain if name.lower() == "id"]
        self.needed = [name for name in self._columns if name in (*self.used, *self.named, *self._obvious)]
        declared = {name for _, part in walk(parts) if isinstance(part, Model) for name in part.variables()}
        unknown = self.required - {*RESERVED, *declared, *(name.partition(".")[0] for name in context.scope.values)}
        for name in sorted({*unknown, *self.named} - {*self._columns}):
            raise Failure(f"`{name}` is neither a column nor a parameter.{suggest(name, self._columns)}")

    def _among(self, some: Iterable[Template]) -> list[str]:
        names = names_used(some, self._parameters)
        return [name for name in self._columns if name in names]

    def key(self, secret: set[str]) -> list[str]:
        for name in secret.intersection(self.named):
            raise Failure(f"`{name}` holds a secret, and keys are stored in the clear. Choose another `key`.")
        for choice in (self.named, self.deciding, self.used, self._obvious):
            if names := [name for name in choice if name not in secret]:
                return names
        raise Failure("The job uses no column that could tell the rows apart in the clear. Name one with `key`.")


def _items(rows: list[dict[str, Value]], roles: _Roles, secrets: Secrets) -> list[Item]:
    secret = {*roles.credentials, *(name for row in rows for name, value in row.items() if _is_sealed(value))}
    names = roles.key(secret)
    others = [name for name in roles.used if name not in (*names, *secret)]
    items: dict[Key, Item] = {}
    for row in rows:
        for name in names:
            if row[name] is None and (roles.named or name in roles.required):
                raise Failure(f"`{name}` is null in a row. Leave such rows out, as with `where: {name} is not null`.")
        variables = {name: _opened(value, secrets) for name, value in row.items()}
        for name in roles.credentials:
            secrets.add(_spelling(variables[name]))
        key = make_key({name: _spelling(row[name]) for name in names})
        item = Item(key, variables, _version({name: row[name] for name in others}))
        earlier = items.setdefault(key, item).variables
        for name in (name for name in roles.used if earlier[name] != variables[name]):
            raise Failure(
                f"Two rows have the key {key_text(key)} and differ in `{name}`. "
                "Name the columns that tell them apart with `key`, or keep one with `where`."
            )
        if earlier is variables:
            continue
        for name in (name for name in names if to_text(earlier[name]) != to_text(variables[name])):
            raise Failure(
                f"`{name}` is {to_text(earlier[name])} in one row and {to_text(variables[name])} in another, which is "
                "one key. Spell them alike, or if they are codes, load them into a table that declares them as text."
            )
    return [items[key] for key in sorted(items)]


def _version(row: Mapping[str, Value]) -> str | None:
    spelled = sorted((name, value is None, _spelling(value)) for name, value in row.items())
    return hashlib.sha256(repr(spelled).encode()).hexdigest()[:16] if row else None


def _spelling(value: Value) -> str:
    """The same after the column's type has widened or the zone has changed, so that no unit is done twice."""
    if isinstance(value, Decimal | float):
        text = format(Decimal(str(value)), "f")
        return text.rstrip("0").removesuffix(".") if "." in text else text
    if isinstance(value, Time):
        return str(replace(value, zone=UTC) if value.style == "iso" else value).removesuffix(" 00:00:00")
    return "" if value is None else to_text(value)


def _is_sealed(value: Value) -> bool:
    return isinstance(value, str) and bool(CIPHERTEXT.fullmatch(value))


def _opened(value: Value, secrets: Secrets) -> Value:
    return secrets.decrypt(str(value)) if _is_sealed(value) else value


@contextmanager
def _naming(section: str) -> Iterator[None]:
    try:
        yield
    except Failure as error:
        error.args = (f"In `{section}`: {error}",)
        raise
