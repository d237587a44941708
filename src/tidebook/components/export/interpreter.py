"""An interpreter that follows both ways where only the called procedure can choose."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from tidebook.components import syntax
from tidebook.components.engine import Engine
from tidebook.components.export.script import Script
from tidebook.components.interpreter import Interpreter
from tidebook.components.syntax import ERROR_MESSAGE, Body, Unsupported, assigned
from tidebook.components.tables import Tables
from tidebook.components.values import Deferred, TrackedString, as_string, is_deferred
from tidebook.components.variables import Variable

_KINDS = {bool: "BOOL", int: "INT64", float: "FLOAT64", TrackedString: "STRING"}


class _Raised(Exception):
    """The rest of a branch is never reached."""


class Tracer(Interpreter):
    def __init__(self, script: Script, engine: Engine, tables: Tables, arguments: Mapping[str, Variable]) -> None:
        super().__init__(engine, tables, arguments, lambda: None)
        self._script = script
        self._kept: list[dict[str, str]] = []
        """For each open branch, the markers of the variables that carry values out of it."""

    def set(self, name: str, value: Any) -> None:
        super().set(name, value)
        if self._kept and name in self._kept[-1]:
            self._script.assign(self._kept[-1][name], self._script.expression(self.variables.get(name).value))

    def holds(self, condition: Any) -> bool:
        if is_deferred(condition):
            raise Unsupported("A loop whose end depends on data or on an argument cannot be exported.")
        return super().holds(condition)

    def branch(self, statement: syntax.If, condition: Any) -> None:
        if not isinstance(condition, Deferred):
            return super().branch(statement, condition)
        with self._merging(statement.then + statement.otherwise):
            with self._script.indented(f"IF {self._script.expression(condition)} THEN"):
                self._follow(statement.then)
            with self._script.indented("ELSE", "END IF;"):
                return self._follow(statement.otherwise)

    def attempt(self, block: syntax.Block) -> None:
        script = self._script
        with self._merging(block.body + (block.handler or ())) as kept:
            with script.catching() as error:
                self._follow(block.body)
            with script.indented(f"IF {script.variable(error)} IS NOT NULL THEN", "END IF;"):
                # Only now is it known how far the body got.
                reached = {ERROR_MESSAGE: Variable(script.value(error), "STRING")}
                for name in kept.keys() & {*assigned(block.body)}:
                    kind = self._kind(name)
                    reached[name] = Variable(script.value(script.new(kind, script.variable(kept[name]))), kind)
                self._follow(block.handler or (), reached)

    def fail(self, message: Any) -> None:
        if not self._kept:
            super().fail(message)
        self._script.do(self._script.language.fail.format(self._script.expression(as_string(message))))
        raise _Raised

    def leave(self) -> None:
        if self._kept:
            raise Unsupported("A RETURN that depends on data cannot be exported. Put the rest in an ELSE.")
        super().leave()

    def _follow(self, body: Body, known: Mapping[str, Variable] | None = None) -> None:
        before = dict(self.variables.known)
        self.variables.known.update(known or {})
        with suppress(_Raised):
            self.run(body)
        self.variables.known = before

    @contextmanager
    def _merging(self, body: Body) -> Iterator[dict[str, str]]:
        script, known = self._script, self.variables.known
        kept = {
            name: script.new(self._kind(name), script.expression(known[name].value))
            for name in dict.fromkeys(assigned(body))
            if name in known
        }
        self._kept.append(kept)
        yield kept
        self._kept.pop()
        for name, marker in kept.items():
            self.set(name, script.value(marker))

    def _kind(self, name: str) -> str:
        value, kind = self.variables.get(name)
        if not (kind := kind or _KINDS.get(type(value))):
            raise Unsupported(f"To be exported, variable `{name}` needs a type in its DECLARE.")
        return kind
