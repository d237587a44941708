"""Building the text of a stored procedure."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlglot import exp

from tidebook.components.export.languages import Language
from tidebook.components.syntax import Unsupported
from tidebook.components.translate import rewrite, write
from tidebook.components.values import MARKER, MARKER_PREFIX, Deferred, Origin, TrackedString, as_node
from tidebook.sql.lexer import Token, lexer_for

COLUMNS = "columns"
"""The type of a variable that holds a list of columns, which is used as code and not quoted."""


class Script:
    """A stored procedure under construction: its arguments, variables and lines."""

    def __init__(self, language: Language) -> None:
        self.language, self.dialect = language, language.dialect
        self.arguments: dict[str, str] = {}
        self._kinds: dict[str, str] = {}
        """Of each variable, by its marker."""
        self._lines: list[str] = []
        self._depth, self._zone = 1, "UTC"
        self._error: str | None = None

    def text(self, name: str) -> str:
        """The finished CREATE PROCEDURE statement."""
        declarations = "".join(
            f"  {self.language.declare.format(self.variable(marker), self.type(kind))}\n"
            for marker, kind in self._kinds.items()
        )
        arguments, body = ", ".join(map(self.language.argument.format, self.arguments.values())), "".join(self._lines)
        tag = "$tidebook$"
        while tag in body:
            tag = f"{tag[:-1]}_$"
        return self.language.procedure.format(
            name=name, arguments=arguments, declarations=declarations, body=body, tag=tag
        )

    # Values

    def declare(self, kind: str | None, expression: str | None = None) -> str:
        """Declare a variable, and return its marker."""
        self._kinds[marker := f"{MARKER_PREFIX}{len(self._kinds) + 1}_"] = kind or "STRING"
        if expression:
            self.assign(marker, expression)
        return marker

    def variable(self, marker: str) -> str:
        """The name, in the procedure, of the variable that a marker stands for."""
        return f"_v{marker.removeprefix(MARKER_PREFIX).rstrip('_')}"

    def value(self, marker: str) -> Any:
        """The deferred value that a marker stands for."""
        return TrackedString.of(marker, Origin.VALUE) if self._kinds[marker] == "STRING" else Deferred(marker)

    def argument(self, name: str) -> str:
        """Add an argument to the procedure if it is new, and return its quoted name."""
        return self.arguments.setdefault(name, self.name(re.sub(r"\W", "_", name).lower()))

    def name(self, *parts: str) -> str:
        return ".".join(exp.to_identifier(part, quoted=True).sql(self.dialect.name) for part in parts if part)

    def quote(self, text: str) -> str:
        return exp.Literal.string(text).sql(self.dialect.name)

    def expression(self, value: Any) -> str:
        """Write an interpreter's value as an expression of the procedure."""
        if isinstance(value, Deferred):
            return self.variable(value.marker)
        if isinstance(value, TrackedString):
            return self._concatenation(self.quote(str(value)))
        sql = write(rewrite(as_node(value), self.dialect), self.dialect)
        return MARKER.sub(lambda _: _refuse("an array"), sql)

    def sql_expression(self, sql: str) -> str:
        """An expression that builds this SQL when the procedure runs. Each marker is filled in as a literal."""
        parts, done = [], 0
        for token in lexer_for(self.dialect.name).tokens(sql):
            if token.kind != "comment" and MARKER.search(token.text):
                parts += [self.quote(sql[done : token.end - len(token.text)]), self._literal_for(token)]
                done = token.end
        return " || ".join(part for part in (*parts, self.quote(sql[done:])) if part != "''") or "''"

    def _literal_for(self, token: Token) -> str:
        if token.kind == "string":
            return self.language.literal.format(self._concatenation(token.text))
        kind = self._kinds.get(marker := token.text.strip('"`'), "STRING")
        if kind == "STRING":
            _refuse("a name or code")
        if kind == COLUMNS:
            return self.variable(marker)
        literal = self.language.literal.format(self.variable(marker))
        return f"'CAST(' || {literal} || {self.quote(f' AS {self.type(kind)})')}"

    def _concatenation(self, literal: str) -> str:
        """Turn a string literal that holds markers into a concatenation of text and variables."""
        quote, parts = literal[0], []
        for place, part in enumerate(re.split(f"({MARKER.pattern})", literal[1:-1])):
            if place % 2:
                is_text = self._kinds[part] == "STRING"
                parts.append(self.variable(part) if is_text else self.language.as_text.format(self.variable(part)))
            elif part:
                parts.append(f"{quote}{part}{quote}")
        return " || ".join(parts) or literal

    def type(self, kind: str) -> str:
        built = exp.DataType.build("STRING" if kind == COLUMNS else kind, dialect="bigquery")
        return write(rewrite(built, self.dialect), self.dialect)

    # Statements

    def line(self, text: str) -> None:
        self._lines.append(f"{'  ' * self._depth}{text}\n")

    def emit(self, statements: str) -> None:
        """Add statements. Inside `catching`, they run only if no error has been caught."""
        if self._error is None:
            return self.line(statements)
        # Each statement gets its own handler, since PostgreSQL would undo all that a block did before the error.
        self.line(f"IF {self._error} IS NULL THEN BEGIN")
        self.line(f"  {statements}")
        return self.line(f"{self.language.catch.format(self._error)} END; END IF;")

    def assign(self, marker: str, expression: str) -> None:
        self.emit(self.language.assign.format(self.variable(marker), expression))

    def use_zone(self, zone: str) -> None:
        if zone != self._zone:
            self.line(self.language.set_zone.format(self.quote(zone)))
            self._zone = zone

    def fail_if(self, condition: str, message: str) -> None:
        self.emit(f"IF {condition} THEN {self.language.fail.format(self.quote(message))} END IF;")

    @contextmanager
    def indented(self, opening: str, closing: str | None = None) -> Iterator[None]:
        self.line(opening)
        self._depth += 1
        yield
        self._depth -= 1
        if closing:
            self.line(closing)

    @contextmanager
    def catching(self) -> Iterator[str]:
        """Catch the errors of the statements emitted in the block, and yield the marker of the first message."""
        outer, marker = self._error, self.declare("STRING")
        with self.indented(f"IF {outer or 'NULL'} IS NULL THEN", "END IF;"):
            self._error = self.variable(marker)
            try:
                yield marker
            finally:
                self._error = outer


def _refuse(place: str) -> str:
    raise Unsupported(
        f"A value that is known only when the procedure is called would become part of {place}. "
        "If it is a parameter, fix its value with -p."
    )
