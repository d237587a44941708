"""The grammar of CSV, for the blocks that Arrow cannot be trusted with, and the choice of a separator."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from tidebook.connectors.formats.header import SAMPLE
from tidebook.connectors.formats.input import Input
from tidebook.errors import Failure

_LINE = re.compile(r"([^\r\n]*+)(?:\r\n?|\n)")


class Record(NamedTuple):
    line: int
    raw: str
    cells: list[str | None] | None
    """None if its quotes do not pair up. An empty cell is None unless it is quoted."""
    end: int
    """Where the next record begins in the text."""


class Dialect:
    def __init__(self, separator: str, quote: str) -> None:
        self.separator, self.quote = separator, quote
        self.spaces = " \t".replace(separator, "")
        # With no quote mark, a code point that decoded text cannot hold stands in, so that it never matches.
        s, q, space = re.escape(separator), quote or "\ud800", f"[{self.spaces}]*+"
        inside = f"(?:[^{q}]++|{q}{q})*+"
        cell = f"{space}(?:{q}{inside}{q}{space}|(?!{q})[^{s}\r\n]*+)"
        self._record = re.compile(f"((?:{cell}{s})*+{cell})(?:\r\n?|\n)")
        self._unfinished = re.compile(f"(?:{cell}{s})*+{space}{q}{inside}")
        self._cells = re.compile(f"{space}(?:({q})({inside}){q}{space}|([^{s}]*+)){s}")
        # For RE2: whole records, with quotes only round values and no space round a value outside them.
        edge = f"[^{s}{quote}\r\n{self.spaces}]"
        bare = f"{edge}(?:[^{s}{quote}\r\n]*{edge})?"
        self.strict_records, self.strict_lines = (
            f"^(?:(?:{quote}(?:[^{quote}{barred}]|{quote}{quote})*{quote}|{bare})?[{s}\r\n])*$"
            for barred in ("", "\r\n")
        )

    def records(self, text: str, line: int, *, last: bool) -> Iterator[Record]:
        """The text ends in a line end. Unless it is the `last`, a record that runs on past it is left for later."""
        position = 0
        while found := _LINE.match(text, position):
            raw, lines = found[1], 1
            cells: list[str | None] | None = None
            if not self.quote or self.quote not in raw:
                cells = [cell.strip(self.spaces) or None for cell in raw.split(self.separator)]
            elif whole := self._record.match(text, position):
                found, raw = whole, whole[1]
                lines += raw.count("\n") + raw.count("\r") - raw.count("\r\n")
                cells = self._split(raw)
            elif not last and self._unfinished.fullmatch(text, position):
                return
            position = found.end()
            yield Record(line, raw, cells, position)
            line += lines

    def _split(self, raw: str) -> list[str | None]:
        if not self.quote or self.quote not in raw:
            return [cell.strip(self.spaces) or None for cell in raw.split(self.separator)]
        return [
            inside.replace(quote * 2, quote) if quote else bare.rstrip(self.spaces) or None
            for quote, inside, bare in self._cells.findall(raw + self.separator)
        ]

    def sample(self, text: str, line: int) -> list[Record]:
        """The first records that are not blank."""
        records = self.records(text, line, last=True)
        return list(islice((record for record in records if record.cells is None or any(record.cells)), SAMPLE))


dialect_of = cache(Dialect)


def choose_dialect(
    source: Input, text: str, line: int, separator: str | None, likely: str
) -> tuple[Dialect, list[Record]]:
    """With its sample of the text."""
    quote = "" if source.reading.quote == "none" else source.reading.quote
    samples = {mark: dialect_of(mark, quote).sample(text, line) for mark in ",;\t|" if not separator and mark in text}
    dialect = dialect_of(separator or _best_separator(source, samples, likely), quote)
    return dialect, samples.get(dialect.separator) or dialect.sample(text, line)


def _best_separator(source: Input, samples: dict[str, list[Record]], likely: str) -> str:
    """The one that cuts the most of the first rows into equally many cells."""
    scores = {mark: _score(sample) for mark, sample in samples.items()}
    best = [mark for mark, score in scores.items() if score == max(scores.values()) and score[0]]
    if len(best) > 1 and "\t" not in best:
        raise Failure(
            f"{source.name} could be separated by `{best[0]}` or by `{best[1]}`. "
            f'Say which, as in `separator: "{best[1]}"`.'
        )
    if not best or (likely == "\t" and not scores.get("\t", (0,))[0] and not scores[best[0]][1]):
        return likely
    return "\t" if "\t" in best else best[0]


def _score(records: list[Record]) -> tuple[int, bool, int]:
    widths = [len(record.cells or ()) for record in records]
    counts = Counter(width for width in widths if width > 1)
    if not counts:
        return 0, False, 0
    width, count = counts.most_common(1)[0]
    if widths[0] < 2 and any(other < 2 for other in widths[widths.index(width) : -1]) and count * 2 < len(widths):
        return 0, False, 0  # A single column, in which some values have the mark.
    return count, widths[0] == width, width
