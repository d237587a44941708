"""Which values are safe in each place of a bash script.

Quoting is not enough where a command, such as `eval` or `python -c`, reads an argument or its input as code.
"""

import re
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from itertools import dropwhile, pairwise


class Quoting(Enum):
    """The quotes around a slot."""

    BARE = auto()
    SINGLE = auto()
    DOUBLE = auto()
    ANSI_C = auto()
    HERE_DOCUMENT = auto()
    COMMENT = auto()


class Accepts(IntEnum):
    """Which values are safe in a place, from all of them to none."""

    ANYTHING = auto()
    NO_SUBSCRIPT = auto()
    """Bash may read the value as a variable's name, and would run the command in `a[$(command)]`."""
    PLAIN = auto()
    """Another language reads the value as part of a program."""
    INTEGER = auto()
    NOTHING = auto()


@dataclass
class Place:
    """Where a slot stands in a script. `reason` says why it accepts less than anything."""

    quoting: Quoting
    depth: int
    """How many command substitutions it is inside."""
    accepts: Accepts = Accepts.ANYTHING
    reason: str = ""


@dataclass
class Word:
    """One word of a command, with the places of its slots."""

    text: str
    depth: int
    places: list[Place] = field(default_factory=list)

    @property
    def unquoted(self) -> str:
        return self.text.translate(dict.fromkeys(b"'\"\\"))

    def restrict(self, accepts: Accepts, reason: str) -> None:
        """Limit the values that this word's slots accept, unless they are already limited more."""
        for place in self.places:
            # In `$(( $(wc -l < ${file}) ))` the number is the command's output, which may or may not echo the value.
            rule = Accepts.NO_SUBSCRIPT if accepts is Accepts.INTEGER and place.depth > self.depth else accepts
            if rule > place.accepts:
                place.accepts, place.reason = rule, reason


@dataclass
class Command:
    """A simple command."""

    words: list[Word] = field(default_factory=list)
    inputs: list[Word] = field(default_factory=list)
    """Its here-documents and here-strings."""
    piped_from: "Command | None" = None
    only_assigns: bool = True
    """Whether all its words so far are like `name=value`."""


ASSIGNMENT = re.compile(r"\w+(\[.*\])?\+?=", re.DOTALL)
DECLARATIONS = {"declare", "typeset", "local", "readonly", "export"}

_SHELL = re.compile(r"(ba|da|a|k|z|c|tc|fi)?sh|su|runuser")
_BUILTIN_WRAPPERS = {"builtin", "command", "time"}
_WRAPPERS = {*_BUILTIN_WRAPPERS, "exec", "env", "sudo", "nohup", "nice", "timeout", "xargs", "sshpass"}
_COMPARISONS = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}
_REPARSING = {"eval", "trap", "alias"}
_REMOTE = {"ssh", "watch"}
_AWKS = {"awk", "gawk", "mawk"}
# Each program, and its options that are followed by code.
_INTERPRETERS = {r"python[\d.]*": r"-[A-Za-z]*c", r"perl|ruby|node|Rscript": r"-[A-Za-z]*[eE]|--eval", r"php": r"-r"}
_SQL_CLIENTS = {
    r"psql|duckdb|sqlite3": r"-[A-Za-z]*c|--command",
    r"mysql|mariadb|hive|beeline|spark-sql": r"-[A-Za-z]*e|--execute",
    r"snowsql|sqlcmd|clickhouse(-client)?": r"-[qQ]|--query",
}
_PROGRAM = re.compile("|".join((_SHELL.pattern, *_INTERPRETERS, *_SQL_CLIENTS, *_REMOTE, *_AWKS)))
_MAX_PROGRAMS = 50


def restrict_command(command: Command) -> None:
    """Restrict the slots in the arguments and input that this command reads as code."""
    words = list(dropwhile(lambda word: ASSIGNMENT.match(word.text), command.words))
    names = [word.unquoted.rpartition("/")[2] for word in words]
    for position, name in enumerate(names):
        if name not in _BUILTIN_WRAPPERS and not name.startswith("-"):
            _restrict_builtin(name, words[position + 1 :])
            break
    programs = [(position, name) for position, name in enumerate(names) if _PROGRAM.fullmatch(name)]
    if len(programs) > _MAX_PROGRAMS:
        raise ValueError(f"A command names over {_MAX_PROGRAMS} shells or interpreters. Move it into a file.")
    for position, name in programs:
        arguments = words[position + 1 :]
        # Shells and interpreters are looked for among all the words, since `docker exec`, `uv run` and many more
        # can start one. Other names mean a program only where one is known to run.
        runs = position == 0 or names[0] in _WRAPPERS
        if _SHELL.fullmatch(name):
            _restrict_shell(name, arguments, command if runs else Command())
        code = _interpreter_code(name, arguments, _stdin_words(command)) + (
            _operand_code(name, arguments, command) if runs else []
        )
        _restrict(code, Accepts.PLAIN, f"code that `{name}` runs")


def _restrict_shell(name: str, arguments: list[Word], command: Command) -> None:
    options, operands = _split_options(arguments)
    if name in ("su", "runuser"):
        scripts = _option_values(r"-[a-z]*c|--command", arguments)
    else:
        scripts = operands[:1] if any(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", option) for option in options) else []
    for script in scripts:
        script.restrict(Accepts.NOTHING, f"the script of `{name} -c`")
    if not scripts and (not operands or "-s" in options):
        for word in command.inputs:
            word.restrict(Accepts.NOTHING, f"a script that `{name}` reads")
        _restrict_pipe(command, f"text that is piped into `{name}`")
    if operands and operands[0].text.startswith("<("):
        operands[0].restrict(Accepts.PLAIN, f"a script that `{name}` reads")


def _restrict_builtin(name: str, arguments: list[Word]) -> None:
    if name in _REPARSING:
        _restrict(arguments, Accepts.NOTHING, f"an argument of `{name}`")
    elif name == "let":
        _restrict(arguments, Accepts.INTEGER, "arithmetic")
    elif name in DECLARATIONS:
        _restrict_declaration(name, arguments)
    elif name in ("read", "unset"):
        _restrict(arguments, Accepts.NO_SUBSCRIPT, "a variable's name")
    elif name in ("[[", "[", "test", "printf"):
        _restrict(_option_values("-v", arguments), Accepts.NO_SUBSCRIPT, "a variable's name")
    elif name in ("source", ".") and arguments and arguments[0].text.startswith("<("):
        arguments[0].restrict(Accepts.PLAIN, f"a script that `{name}` reads")
    if name == "[[":
        for left, right in pairwise(arguments):
            if left.text in _COMPARISONS or right.text in _COMPARISONS:
                _restrict([left, right], Accepts.INTEGER, "a comparison of numbers")


def _restrict_declaration(name: str, arguments: list[Word]) -> None:
    options, operands = _split_options(arguments)
    flags = set("".join(options))
    for word in operands:
        if "i" in flags:
            word.restrict(Accepts.INTEGER, "an integer variable")
        elif flags & set("aAn") or not ASSIGNMENT.match(word.unquoted):
            word.restrict(Accepts.PLAIN, f"a name or array of `{name}`")


def _interpreter_code(name: str, arguments: list[Word], stdin: list[Word]) -> list[Word]:
    """The code of an interpreter or a SQL client: the value of its option, or else its standard input."""
    for names, code_option in _INTERPRETERS.items():
        if re.fullmatch(names, name):
            _, operands = _split_options(arguments, valued="WX")
            own = arguments[: len(arguments) - len(operands) + 1]  # The rest belong to the script.
            return _option_values(code_option, own) or (stdin if not operands or operands[0].text == "-" else [])
    for names, code_option in _SQL_CLIENTS.items():
        if re.fullmatch(names, name):
            return _option_values(code_option, arguments) or stdin
    return []


def _operand_code(name: str, arguments: list[Word], command: Command) -> list[Word]:
    """The code that a command takes without an option, as `ssh` and `awk` do."""
    options, operands = _split_options(arguments, valued="vF" if name.endswith("awk") else "oO")
    if name in _REMOTE:
        reads_script = len(operands) < 2 or any(_SHELL.fullmatch(word.unquoted) for word in arguments)
        return arguments + command.inputs if reads_script else arguments
    if name in _AWKS:
        return [] if "-f" in options else operands[:1]
    return operands[1:] if name in ("duckdb", "sqlite3") else []


def _stdin_words(command: Command) -> list[Word]:
    """The words that are known to reach its standard input as they are."""
    if not (source := command.piped_from):
        return command.inputs
    echoes = source.words and source.words[0].text in ("echo", "printf")
    return command.inputs + (source.words if echoes else _stdin_words(source))


def _split_options(arguments: list[Word], valued: str = "oO") -> tuple[list[str], list[Word]]:
    """The leading options and what follows them. An option that ends in a letter of `valued` takes the next word."""
    options, at = [], 0
    while at < len(arguments) and re.match(r"[-+].", option := arguments[at].unquoted):
        options.append(option)
        at += 2 if re.fullmatch(rf"[-+][a-zA-Z]*[{valued}]", option) else 1
    return options, arguments[at:]


def _option_values(option: str, arguments: list[Word]) -> list[Word]:
    """The values of an option, as the next word, after `=`, or in quotes right behind it."""
    following = [value for flag, value in pairwise(arguments) if re.fullmatch(option, flag.unquoted)]
    return following + [word for word in arguments if re.match(f"['\"]?({option})[='\"].", word.text)]


def _restrict_pipe(command: Command, reason: str) -> None:
    while source := command.piped_from:
        _restrict(source.words + source.inputs, Accepts.PLAIN, reason)
        command = source


def _restrict(words: list[Word], accepts: Accepts, reason: str) -> None:
    for word in words:
        word.restrict(accepts, reason)
