"""Parsing as much of bash's grammar as it takes to know how each slot of a script is quoted and used."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tidebook.templates.shell_restrictions import (
    ASSIGNMENT,
    DECLARATIONS,
    Accepts,
    Command,
    Place,
    Quoting,
    Word,
    restrict_command,
)
from tidebook.templates.template import HOLE

_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{", "time", "coproc"}


class _HereDocument(NamedTuple):
    """A here-document whose body begins after the next line break."""

    delimiter: Word
    position: int
    strips_tabs: bool
    command: Command


def analyze_script(outline: str) -> tuple[str, list[Place]]:
    """Find the place of each HOLE. Also returns the script, with quoted here-documents made to expand variables."""
    lexer = _Lexer(outline, [], 0, [])
    while not lexer.ended:
        lexer.commands()
    for command in lexer.finished:
        restrict_command(command)
    for start, end, text in sorted(lexer.edits, reverse=True):
        outline = outline[:start] + text + outline[end:]
    return outline, lexer.places


class _Lexer:
    """Reads a script once, and collects a `Place` for each HOLE and the commands that hold them."""

    def __init__(self, text: str, places: list[Place], depth: int, finished: list[Command]) -> None:
        self.text, self.at, self.places, self.depth = text, 0, places, depth
        self.finished = finished
        self.edits: list[tuple[int, int, str]] = []
        self._here_documents: list[_HereDocument] = []
        self._editable = True

    def nested(self, text: str) -> "_Lexer":
        """A lexer for text that bash cuts out before it parses it."""
        lexer = _Lexer(text, self.places, self.depth, self.finished)
        lexer._editable = False
        return lexer

    def take(self, pattern: str) -> str:
        """Consume and return what matches the pattern here, if anything."""
        match = re.compile(pattern, re.DOTALL).match(self.text, self.at)
        self.at = match.end() if match else self.at
        return match[0] if match else ""

    def sees(self, pattern: str) -> bool:
        return bool(re.compile(pattern).match(self.text, self.at))

    @property
    def ended(self) -> bool:
        return self.at >= len(self.text)

    @contextmanager
    def collecting(self) -> Iterator[Word]:
        """Yield a word that, after the block, has the text and places that were read in it."""
        word, start, first = Word("", self.depth), self.at, len(self.places)
        yield word
        word.text, word.places = self.text[start : self.at], self.places[first:]

    # Commands

    def commands(self) -> None:
        """Read commands up to and including an unmatched `)`, or to the end."""
        command = self._begin()
        while self._skip_blanks():
            if self.take(r"\)"):
                return
            if self.take(r";;&?|;&"):
                self._case_patterns()
                command = self._begin()
            elif self.take(r"\|(?!\|)&?"):
                self._skip_blanks(lines=True)
                command = self._begin(piped_from=command)
            elif self._line_break() or self.take(r"&&|\|\||;|&(?!>)"):
                command = self._begin()
            elif self.take(r"\(\("):
                self.arithmetic("(", ")", unclosed=2)
                command = self._begin()
            elif self.take(r"\("):
                self.commands()
                command = self._begin()
            elif not self._redirection(command):
                command = self._add_word(command)

    def _begin(self, piped_from: Command | None = None) -> Command:
        self.finished.append(Command(piped_from=piped_from))
        return self.finished[-1]

    def _skip_blanks(self, *, lines: bool = False) -> bool:
        """Skip spaces and comments, and return whether anything follows."""
        while True:
            self.take(r"(?:[ \t]|\\\n)+")
            self.mark(self.take(r"#[^\n]*"), Quoting.COMMENT)
            if not (lines and self._line_break()):
                return not self.ended

    def _add_word(self, command: Command) -> Command:
        texts = [word.text for word in command.words[:3]]
        assigning = command.only_assigns or texts[0] in DECLARATIONS
        word = self.word(may_assign=assigning)
        if not texts and word.text in _KEYWORDS:
            return command
        command.words.append(word)
        command.only_assigns &= bool(ASSIGNMENT.match(word.text))
        if not texts and word.text == "[[":
            self._condition(command)
        elif len(texts) == 2 and (texts[0], word.text) == ("case", "in"):
            self._case_patterns()
            return self._begin()
        elif len(texts) == 1 and texts[0] == "function":
            return self._begin()
        return command

    def _condition(self, command: Command) -> None:
        """Read `[[ … ]]`, in which brackets and operators do not end the command."""
        while command.words[-1].text != "]]" and self._skip_blanks(lines=True):
            if not self.take(r"[;&|()<>]"):
                command.words.append(self.word())

    def _case_patterns(self) -> None:
        """Read the patterns of a `case`, whose `)` must not be taken for the end of an enclosing `$(…)`."""
        unclosed = 1
        self._skip_blanks(lines=True)
        if self.take(r"esac\b"):
            return
        self.take(r"\(")
        while unclosed and self._skip_blanks(lines=True):
            if sign := self.take(r"[;&|()<>]"):
                unclosed += {"(": 1, ")": -1}.get(sign, 0)
            else:
                self.word()

    def _redirection(self, command: Command) -> bool:
        operator = self.take(r"[0-9]*(?:<<<|<<-?|&>>?|>>|[<>]&|>\||<>|[<>](?!\())").lstrip("0123456789")
        if not operator:
            return False
        self._skip_blanks()
        position, target = self.at, self.word()
        if operator == "<<<":
            command.inputs.append(target)
        elif operator.startswith("<<"):
            target.restrict(Accepts.NOTHING, "the delimiter of a here-document")
            self._here_documents.append(_HereDocument(target, position, operator == "<<-", command))
        elif operator == ">&":
            target.restrict(Accepts.PLAIN, "the target of `>&`, which bash expands twice")
        return True

    def _line_break(self) -> bool:
        if not self.take(r"\n"):
            return False
        documents, self._here_documents = self._here_documents, []
        for document in documents:
            self._read_here_document(document)
        return True

    def _read_here_document(self, document: _HereDocument) -> None:
        delimiter = document.delimiter.unquoted
        tabs = r"\t*" if document.strips_tabs else ""
        ending = r"(?=$|\))" if self.depth else "$"  # Bash also takes `EOF)` as the end of both.
        closing = re.compile(f"^{tabs}{re.escape(delimiter)}{ending}", re.MULTILINE)
        found = closing.search(self.text, self.at)
        start, (end, after) = self.at, found.span() if found else (len(self.text), len(self.text))
        body = self.text[start:end]
        with self.collecting() as word:
            if delimiter == document.delimiter.text:
                reader = self.nested(body)
                while not reader.ended:
                    reader.expanding(Quoting.HERE_DOCUMENT)
            else:
                self.mark(body, Quoting.HERE_DOCUMENT)
            self.mark(self.text[end:after], Quoting.HERE_DOCUMENT)
            self.at = after
        document.command.inputs.append(word)
        if delimiter != document.delimiter.text and HOLE in body:
            if not self._editable:
                word.restrict(Accepts.NOTHING, "a quoted here-document inside backticks or another here-document")
            # Nothing expands under a quoted delimiter, so it is unquoted and the body is escaped instead.
            plain = delimiter if re.fullmatch(r"\w+", delimiter) else "TIDEBOOK_END_OF_DOCUMENT"
            self.edits.append((document.position, document.position + len(document.delimiter.text), plain))
            self.edits.append((start, after, re.sub(r"[\\$`]", r"\\\g<0>", body) + (plain if found else "")))

    # Words: their quotes and expansions

    def word(self, *, may_assign: bool = False) -> Word:
        with self.collecting() as word:
            if self.sees(r"\[\S*?\]\+?=") or (may_assign and self.sees(r"\w+\[[^\n;]*?\]\+?=")):
                self.take(r"\w*\[")
                self.arithmetic("[", "]")
            while not self.ended and not self.sees(r"[ \t\n;&|()]|[<>](?!\()"):
                if self.take(r"[<>]\("):
                    self._substitution()
                else:
                    self._unquoted()
        return word

    def arithmetic(self, opening: str, closing: str, unclosed: int = 1) -> None:
        with self.collecting() as word:
            while unclosed and not self.ended:
                unclosed += {opening: 1, closing: -1}.get(self.text[self.at], 0)
                self.expanding(Quoting.HERE_DOCUMENT)
        word.restrict(Accepts.INTEGER, "arithmetic or a subscript")

    def mark(self, text: str, quoting: Quoting) -> None:
        """Record a place for each HOLE in the text."""
        self.places += [Place(quoting, self.depth) for _ in range(text.count(HOLE))]

    def expanding(self, quoting: Quoting) -> None:
        """Read one character, escape or expansion, in a place where `$` and backticks are live."""
        if self.take(r"[\\$]\0"):
            self._refuse("a place right after `\\` or `$`")
        elif self.take(r"\$\(\("):
            self.arithmetic("(", ")", unclosed=2)
        elif self.take(r"\$\["):
            self.arithmetic("[", "]")
        elif self.take(r"\$\("):
            self._substitution()
        elif self.take(r"\$\{"):
            self._parameter(quoted=quoting is not Quoting.BARE)
        elif backticks := self.take(r"`(?:\\.|[^`\\])*+`"):
            escaped = r'\\([$`\\"])' if quoting is Quoting.DOUBLE else r"\\([$`\\])"
            inner = self.nested(re.sub(escaped, r"\1", backticks[1:-1]))
            while not inner.ended:
                inner._substitution()
        else:
            self.mark(self.take(r"\\.|\$\$|\w+|."), quoting)

    def _unquoted(self) -> None:
        if single := self.take(r"'[^']*'?"):
            self.mark(single, Quoting.SINGLE)
        elif self.take(r"\$'"):
            while piece := self.take(r"\\.|[^'\\]+"):
                if piece == "\\" + HOLE:
                    self._refuse("a place right after `\\` or `$`")
                else:
                    self.mark(piece, Quoting.ANSI_C)
            self.take(".")
        elif self.take('"'):
            while not self.ended and not self.take('"'):
                self.expanding(Quoting.DOUBLE)
        else:
            self.expanding(Quoting.BARE)

    def _substitution(self) -> None:
        self.depth += 1
        self.commands()
        self.depth -= 1

    def _parameter(self, *, quoted: bool) -> None:
        """Read the shell's own `${…}`, which a template writes as `$${…}`."""
        self.take(r"[#!]?(?:\w+|[-@*#?$!])?")
        if self.take(HOLE):
            self._refuse("the name of a shell variable")
        if self.take(r"\["):
            self.arithmetic("[", "]")
        if self.take(r":(?![-=?+])"):
            self.arithmetic("{", "}")
            return
        apostrophes_are_text = quoted and self.sees(r":?[-=?+]")
        while not self.ended and not self.take(r"\}"):
            if not (apostrophes_are_text and self.take("'")):
                self._unquoted()

    def _refuse(self, reason: str) -> None:
        self.places.append(Place(Quoting.BARE, self.depth, Accepts.NOTHING, reason))
