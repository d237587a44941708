"""Running a procedure's control flow, statement by statement."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqlglot import exp

from tidebook.components import syntax
from tidebook.components.dynamic_sql import escape_inputs
from tidebook.components.engine import Engine
from tidebook.components.expressions import Evaluator
from tidebook.components.parser import SQLGLOT_ERRORS, describe_sqlglot_error, parse_sql
from tidebook.components.statements import StatementRunner
from tidebook.components.syntax import ERROR_MESSAGE, ROW_COUNT, Body, Node, Procedure, Statement, Unsupported
from tidebook.components.tables import TableResolver
from tidebook.components.values import Origin, TrackedString, as_string, to_declared_type
from tidebook.components.variables import Variable, Variables
from tidebook.errors import Failure, Transient

MAX_ITERATIONS = 10_000


class EarlyReturn(Exception):
    """Unwinds the interpreter at a RETURN."""


class Interpreter:
    """Runs one call of a procedure."""

    def __init__(
        self, engine: Engine, tables: TableResolver, arguments: Mapping[str, Variable], check: Callable[[], None]
    ) -> None:
        """`check` is called before each statement, and raises if the run is to stop."""
        self.variables = Variables({**arguments, ROW_COUNT: Variable(None, "INT64")})
        self._statements = StatementRunner(engine, tables, self.variables)
        self.value = Evaluator(self.variables, self._statements).value
        self._check, self._line = check, 0

    def call(self, procedure: Procedure) -> None:
        """Run a procedure, and add the file and line to any error."""
        try:
            self.run(procedure.body)
        except EarlyReturn:
            pass
        except Failure as error:
            raise type(error)(f"{procedure.file}, line {self._line}: {error}") from error

    def run(self, body: Body) -> None:
        for statement in body:
            self._check()
            self._line = statement.line
            try:
                self._run_statement(statement)
            except SQLGLOT_ERRORS as error:
                raise Unsupported(f"The statement cannot be run: {describe_sqlglot_error(error)}") from error

    def _run_statement(self, statement: Statement) -> None:
        match statement:
            case syntax.Declare():
                value = statement.default and self.value(statement.default, statement.kind)
                for name in statement.names:
                    self.variables.known[name] = Variable(to_declared_type(value, statement.kind), statement.kind)
            case syntax.Assign():
                self._set_all(statement.names, self._values(statement.value, self._kinds(statement.names)))
            case syntax.If():
                self.run_branch(statement, self.value(statement.condition, "BOOL"))
            case syntax.While():
                self._loop(statement)
            case syntax.Block(handler=None):
                self.run(statement.body)
            case syntax.Block():
                self.run_with_handler(statement)
            case syntax.Execute():
                self._execute(statement)
            case syntax.Raise():
                message = statement.message
                self.fail(self.value(message, "STRING") if message else self.variables.get(ERROR_MESSAGE).value)
            case syntax.Return():
                self.return_early()
            case syntax.Plain():
                self.set(ROW_COUNT, self._statements.execute(statement.tree))

    # Overridden by the export

    def set(self, name: str, value: Any) -> None:
        kind = self.variables.get(name).kind
        self.variables.known[name] = Variable(to_declared_type(value, kind), kind)

    def is_true(self, condition: Any) -> bool:
        if condition is not None and not isinstance(condition, bool):
            raise Failure("The condition is neither true nor false. Compare it with something.")
        return bool(condition)

    def run_branch(self, statement: syntax.If, condition: Any) -> None:
        self.run(statement.then if self.is_true(condition) else statement.otherwise)

    def run_with_handler(self, block: syntax.Block) -> None:
        """Run a block, and its EXCEPTION clause if it fails. Transient and Unsupported errors are not caught."""
        try:
            self.run(block.body)
        except (Unsupported, Transient):
            raise
        except Failure as error:
            # A message may quote any input.
            self.variables.known[ERROR_MESSAGE] = Variable(
                TrackedString.of(str(error.__cause__ or error), Origin.VALUE, "@@error.message"), "STRING"
            )
            self.run(block.handler or ())

    def fail(self, message: Any) -> None:
        raise Failure(str(as_string(message)))

    def return_early(self) -> None:
        raise EarlyReturn

    # Helpers

    def _kinds(self, names: Sequence[str]) -> list[str | None]:
        return [self.variables.get(name).kind for name in names]

    def _set_all(self, names: Sequence[str], values: Sequence[Any]) -> None:
        for name, value in zip(names, values, strict=True):
            self.set(name, value)

    def _values(self, node: Node, kinds: list[str | None]) -> list[Any]:
        """Evaluate the right side of a SET, which may assign several variables."""
        if len(kinds) == 1:
            return [self.value(node, kinds[0])]
        if isinstance(node, exp.Subquery):
            (query := node.this.copy()).set("kind", None)  # SELECT AS STRUCT
            return self._statements.fetch_single_row(query, kinds)
        if not isinstance(node, exp.Tuple | exp.Struct) or len(node.expressions) != len(kinds):
            raise Unsupported(f"SET needs {len(kinds)} values in brackets, or a SELECT AS STRUCT.")
        return [self.value(part, kind) for part, kind in zip(node.expressions, kinds, strict=True)]

    def _loop(self, statement: syntax.While) -> None:
        for _ in range(MAX_ITERATIONS + 1):
            self._line = statement.line
            if not self.is_true(self.value(statement.condition, "BOOL")):
                return
            self.run(statement.body)
        raise Unsupported(f"The loop has not ended after the limit of {MAX_ITERATIONS:,} iterations.")

    def _execute(self, statement: syntax.Execute) -> None:
        text = self.value(statement.text, "STRING")
        if not isinstance(text, TrackedString) or not (trees := parse_sql(escape_inputs(text))):
            raise Failure("EXECUTE IMMEDIATE has no statement. If any part of its text is null, all of it is.")
        using = {name: self.value(node) for name, node in statement.using}
        for tree in trees[:-1] if statement.into else trees:
            self.set(ROW_COUNT, self._statements.execute(tree, using))
        if statement.into:
            self._set_all(
                statement.into, self._statements.fetch_single_row(trees[-1], self._kinds(statement.into), using, text)
            )
