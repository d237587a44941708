"""Reading one word of a bash script: its quotes and expansions, and the slots inside them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from tidebook.templates.shell_places import Accepts, Place, Quoting, Word
from tidebook.templates.template import HOLE


class WordReader(ABC):
    def __init__(self, text: str, places: list[Place], depth: int) -> None:
        self.text = text
        self.at = 0
        self.places = places
        self.depth = depth

    @abstractmethod
    def commands(self) -> None:
        """Read commands up to and including an unmatched `)`, or to the end."""

    @abstractmethod
    def nested(self, text: str) -> "WordReader":
        """A reader for text that bash cuts out before it parses it."""

    def take(self, pattern: str) -> str:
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
        """Gives a word that, after the block, has the text and places that were read in it."""
        word, start, first = Word("", self.depth), self.at, len(self.places)
        yield word
        word.text, word.places = self.text[start : self.at], self.places[first:]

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
                self.expanding(Quoting.DOCUMENT)
        word.restrict(Accepts.INTEGER, "arithmetic or a subscript")

    def mark(self, text: str, quoting: Quoting) -> None:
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
        """The shell's own `${…}`, which the template spells `$${…}`."""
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
