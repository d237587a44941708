"""Totals, subtotals and notes among a table's rows, which would count twice or turn a column to text if loaded."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tidebook.formats.grid import Grid
from tidebook.formats.header import Header
from tidebook.formats.input import Input
from tidebook.formats.questions import Answer
from tidebook.rows.arrays import bytes_of, only, present
from tidebook.wording import counted

# These patterns are also given to Arrow and Spark.
LABEL = re.compile(
    r"(?:(?:grand|sub|sous)[ -]?)?(?:total général|totals?|totale|totaal|sum|(?:gesamt|zwischen)?summe|gesamt)\b[ :]*",
    re.IGNORECASE,
)
_PHRASE = re.compile(rf"{LABEL.pattern}.{{0,60}}|.{{0,60}} {LABEL.pattern}", re.IGNORECASE)
_FIGURE = re.compile(r"[-(]?[$€£]? ?-?[0-9][0-9.,' ]{0,40}[$€£]?\)?")

_STEMS = (b"tota", b"sum", b"gesamt")
"""Every label has one, and they are far quicker to look for."""
_NEVER_DATA = re.compile(r"grand|sub|sous|zwischen", re.IGNORECASE)
_AVERAGE = re.compile(r"(average|avg|mean|mittelwert|durchschnitt|moyenne)[ :.]*", re.IGNORECASE)
_TEXT = re.compile(r"[^\W\d_]|[0-9][-/:][0-9]")
_DIGIT = re.compile(r"[0-9]")
_LABEL_COLUMNS = 4
_LONGEST_FOOTER = 10
_MOST_TRIED = 50
_NOISE = 1e-12
"""Spreadsheets add in binary, so the last digits of their sums mean nothing."""
_ROUNDING = 1e-3
"""Reports round each figure by itself."""


class _Candidate(NamedTuple):
    row: int
    position: int
    """Of its label."""
    kind: Literal["label", "phrase", "blank"]
    """As in `Total`, as in `East Total` or `Total Recall`, or with no text at all."""
    cells: list[str | None]

    @property
    def figures(self) -> list[int]:
        """The positions of those that follow the label. One before it would be a year or an id."""
        return [at for at, cell in enumerate(self.cells) if at >= self.position and _FIGURE.fullmatch(cell or "")]


class _Sums:
    """Whether figures in a block add up. The decimal mark is not known yet, so both are tried."""

    def __init__(self, grid: Grid) -> None:
        self._numbers = cache(lambda position, mark: _numbers(grid.columns[position], mark))

    def parts(self, row: int, position: int, rows: slice, tolerance: float = _ROUNDING) -> int:
        """How many figures other than zero in `rows` add up to the one in `row`. 0 if they do not."""
        for mark in ".,":
            numbers = self._numbers(position, mark)
            parts, total = list(filter(None, numbers[rows])), numbers[row]
            if total and abs(sum(parts) - total) <= abs(total) * tolerance:
                return len(parts)
        return 0

    def proves(self, candidate: _Candidate, rows: slice) -> bool:
        """One row with the same figure proves no sum."""
        parts = [self.parts(candidate.row, position, rows) for position in candidate.figures]
        # Totals may have an average or a year too. But a row that looks like any other must add up throughout.
        stands_out = candidate.kind == "label" or (candidate.kind == "phrase" and not all(candidate.cells))
        return max(parts, default=0) > 1 and (stands_out or all(parts))

    def is_mean(self, row: int, position: int) -> bool:
        for mark in ".,":
            numbers = self._numbers(position, mark)
            parts, mean = [number for number in numbers[:row] if number is not None], numbers[row]
            if mean and len(parts) > 1 and abs(sum(parts) / len(parts) - mean) <= abs(mean) * _ROUNDING * 10:
                return True
        return False

    def leave_out(self, candidate: _Candidate) -> None:
        for position in candidate.figures:
            for mark in ".,":
                self._numbers(position, mark)[candidate.row] = None


class Totals:
    """Sifts the blocks of one table, in order. It leaves out what is proved to be totals, and asks about the rest."""

    def __init__(self, source: Input, header: Header) -> None:
        self._source, self._names = source, header.names
        texts = (text for rule in source.context.load.rules.values() for text in re.findall("'[^']*'", rule.source))
        self._is_left_to_rules = any(map(LABEL.search, texts))
        self._drops = source.reading.totals == "drop"
        self._is_first = True
        self._kinds = {"label", "phrase", "blank"}
        """Those that are still looked for. A large file is spared the arithmetic once it has shown them to be data."""
        self._proved_shapes: set[tuple[int, tuple[bool, ...]]] = set()
        self._dropped: list[int] = []
        self.footer_line: int | None = None
        """Where a footer begins that the user was asked about."""

    def sift(self, grid: Grid, tail: Sequence[int] | None) -> Grid:
        """`tail` is given with the last block: the numbers of the last lines that are not blank, rejected or not."""
        whole, self._is_first = self._is_first and tail is not None, False
        if self._source.reading.totals == "keep" or len(grid.columns) < 2:
            return grid
        footer = None if tail is None else _find_footer(grid, whole=whole)
        notices: dict[str, str] = {}
        if not self._drops and not self._is_left_to_rules:
            notices = self._check_for_subtotals(grid[: footer and footer.row], whole)
        if self._drops:
            grid, notices = self._without_totals(grid)
            footer = None if tail is None else _find_footer(grid, whole=whole)
        if tail is not None and self._dropped and self._source.reading.totals:
            lines = ", ".join(map(str, self._dropped[:10])) + (" and more" if len(self._dropped) > 10 else "")
            self._tell(f"left out {counted(len(self._dropped), 'row')} of totals, at line {lines}.")
        if footer and tail and self._source.reading.skip_last != 0:
            self._settle_footer(grid, footer, tail)
            grid = grid[: footer.row]
        return Grid(grid.columns, grid.lines, notices)

    def _tell(self, message: str) -> None:
        if not self._source.questions:
            self._source.context.log.notice(f"{self._source.name}: {message}")

    def _settle_footer(self, grid: Grid, footer: "_Footer", tail: Sequence[int]) -> None:
        line, skipped = grid.line(footer.row), self._source.reading.skip_last or 0
        if footer.is_proved:
            self._tell(f"left out line {line}, which holds the totals of the rows above.")
            return
        lines = max(sum(number >= line for number in tail), 1)
        answers = [Answer({"skip_last": skipped + lines}, "to end the table above it")]
        if lines <= len(grid) - footer.row and not (skipped and self._drops):
            answers.append(Answer({"totals": "keep"} if skipped else {"skip_last": 0}, "to load it as data"))
        self.footer_line = line
        self._source.ask(f"line {line}, at the end, looks like {footer.what}", *answers)

    def _check_for_subtotals(self, grid: Grid, whole: bool) -> dict[str, str]:
        """Asks if there are some, and else returns the notices about labels that are taken for data."""
        candidates = list(islice(_candidates(grid, self._kinds), _MOST_TRIED))
        if not candidates:
            return {}
        if found := _first_subtotal(grid, candidates, whole=whole):
            self._source.ask(
                f"line {grid.line(found.row)} looks like totals of other rows, which would then count twice",
                Answer({"totals": "drop"}, "to leave out such rows"),
                Answer({"totals": "keep"}, "to load them as data"),
            )
            self._drops = True
            return {}
        labelled = [candidate for candidate in candidates if candidate.kind == "label"]
        self._kinds = set() if labelled else {"label"}
        return self._notices(labelled, "To leave them out, set `totals: drop` under `from`, and run with --full.")

    def _without_totals(self, grid: Grid) -> tuple[Grid, dict[str, str]]:
        """A label alone is enough. A phrase must add up, or have its blanks where one that added up had them."""
        kept, rows = [], []
        for candidate, verdict in _judged(grid, _candidates(grid, {"label", "phrase", "blank"})):
            shape = candidate.position, tuple(map(bool, candidate.cells))
            if verdict == "sum" and candidate.kind == "phrase" and not all(candidate.cells):
                self._proved_shapes.add(shape)
            if verdict or candidate.kind == "label" or shape in self._proved_shapes:
                rows.append(candidate.row)
            elif candidate.kind == "phrase":
                kept.append(candidate)
        self._dropped += map(grid.line, rows)
        is_total = pc.is_in(pa.arange(0, len(grid)), pa.array(rows, pa.int64()))
        return grid.filter(pc.invert(is_total)), self._notices(kept, "If they are totals, reject them with a rule.")

    def _notices(self, kept: Sequence[_Candidate], advice: str) -> dict[str, str]:
        if not kept:
            return {}
        name, label = self._names[kept[0].position], self._source.show(kept[0].cells[kept[0].position])
        return {name: f"Rows with {label} in `{name}` are loaded as data, since they do not add up others. {advice}"}


def _candidates(grid: Grid, kinds: set[str]) -> Iterator[_Candidate]:
    """The rows that have figures after a label, or figures and nothing else where other rows begin with text."""
    filled = list(islice((at for at, column in enumerate(grid.columns[:-1]) if present(column)), _LABEL_COLUMNS))
    if not kinds or not filled:
        return
    pattern = f"(?i)^(?:{(_PHRASE if 'phrase' in kinds else LABEL).pattern})$"
    labels: dict[int, int] = {}
    for position in filled:
        column = grid.columns[position]
        is_text = position == filled[0] or not _DIGIT.match(column[-1].as_py() or "")
        if is_text and any(map(bytes_of(column).lower().__contains__, _STEMS)):
            found = pc.indices_nonzero(pc.match_substring_regex(column, pattern)).to_pylist()
            labels = dict.fromkeys(found, position) | labels
    first = grid.columns[filled[0]]
    blanks = []
    if "blank" in kinds and first.null_count and _TEXT.search(first.drop_null()[0].as_py()):
        is_blank = first.is_null()
        for column in grid.columns[filled[0] + 1 :]:
            if is_blank.true_count:
                is_blank = pc.and_not(is_blank, pc.match_substring_regex(column, r"\pL").fill_null(False))
        blanks = pc.indices_nonzero(is_blank).to_pylist()
    for row in sorted({*labels, *blanks}):
        cells, position = grid.cells(row), labels.get(row, filled[0])
        if row not in labels:
            yield _Candidate(row, position, "blank", cells)
        elif any(_DIGIT.search(cell or "") for cell in cells[position + 1 :]):
            yield _Candidate(row, position, "label" if LABEL.fullmatch(cells[position] or "") else "phrase", cells)


def _judged(grid: Grid, candidates: Iterator[_Candidate]) -> Iterator[tuple[_Candidate, Literal["sum", "copy"] | None]]:
    """Each with whether it adds up a group of rows above it, or repeats the figures of a group of one."""
    sums, previous, misses = _Sums(grid), -1, 0
    groups = [0]
    """Where each group of rows begins."""
    for candidate in candidates:
        row, figures = candidate.row, candidate.figures
        if row == groups[-1]:  # Right under a total stands that of a higher level, if any.
            starts = groups[-_MOST_TRIED:] + groups[:1]
        else:
            starts = [previous + 1, *(groups[-1:] if misses < _MOST_TRIED else ())]
        verdict: Literal["sum", "copy"] | None = None
        if any(sums.proves(candidate, slice(start, row)) for start in dict.fromkeys(starts)):
            verdict = "sum"
        elif row == groups[-1] + 1 and figures and all(sums.parts(row, at, slice(row - 1, row)) for at in figures):
            verdict = "copy"
        yield candidate, verdict
        previous, misses = row, misses + 1
        if verdict or candidate.kind == "label":
            sums.leave_out(candidate)
            groups.append(row + 1)
            misses = 0


def _first_subtotal(grid: Grid, candidates: list[_Candidate], *, whole: bool) -> _Candidate | None:
    """Among many rows some add up by chance, so half of those of one kind must."""
    top = grid[: candidates[-1].row + 1]
    verdicts: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
    proved = []
    ends = [*(candidate.row for candidate in candidates[1:]), len(grid) if whole else 0]
    heads_group = partial(_heads_group, _Sums(grid))
    for (candidate, verdict), end in zip(_judged(top, iter(candidates)), ends, strict=True):
        if candidate.kind == "label" and _NEVER_DATA.match(candidate.cells[candidate.position] or ""):
            return candidate
        if verdict == "sum" or heads_group(candidate, end):
            verdict = "sum"
            proved.append(candidate)
        verdicts[candidate.kind][verdict] += 1
    return next((one for one in proved if verdicts[one.kind]["sum"] >= verdicts[one.kind][None]), None)


def _heads_group(sums: _Sums, candidate: _Candidate, end: int) -> bool:
    return candidate.kind == "label" and sums.proves(candidate, slice(candidate.row + 1, end))


class _Footer(NamedTuple):
    row: int
    what: str
    is_proved: bool = False
    """It is one row, which can only be totals."""


def _find_footer(grid: Grid, *, whole: bool) -> _Footer | None:
    """The highest of the last rows that is likely to be no data, where those below it may not be either."""
    footer, sums = None, _Sums(grid)
    for row in range(len(grid) - 1, max(len(grid) - 1 - _LONGEST_FOOTER, 0), -1):
        cells = grid.cells(row)
        position, first = next(((at, cell) for at, cell in enumerate(cells) if cell), (0, ""))
        candidate, above = _Candidate(row, position, "label", cells), slice(row)
        if LABEL.fullmatch(first) and any(_DIGIT.search(cell or "") for cell in cells):
            if first in grid.columns[position][:row].unique().to_pylist():
                break  # It is a subtotal or a category.
            is_proved = whole and row == len(grid) - 1 and _is_only_totals(grid, sums, candidate)
            footer = _Footer(row, f"totals, since it begins with `{first}`", is_proved)
        elif not any(cells[position + 1 :]) and not _FIGURE.fullmatch(first):
            if _PHRASE.fullmatch(first) and _DIGIT.search(first):
                footer = _Footer(row, "totals, since it has one cell, which says so")
            elif not position and grid.line(row) > grid.line(row - 1) + 1 and not grid.columns[1][:row].null_count:
                footer = _Footer(row, "a note, since it stands apart and has one cell")
        elif _PHRASE.fullmatch(first) or (not cells[0] and not grid.columns[0][:row].null_count):
            if whole and sums.proves(candidate, above):
                footer = _Footer(row, "totals, since it adds up the rows above")
        elif not _AVERAGE.fullmatch(first):
            break
        elif whole and any(sums.is_mean(row, at) for at in candidate.figures):
            footer = _Footer(row, "the average of the rows above")
    return footer


def _is_only_totals(grid: Grid, sums: _Sums, last: _Candidate) -> bool:
    """Whether each of its figures is a sum, and it has no text that a row of data would have."""
    figures = [at for at in last.figures if re.search("[1-9]", last.cells[at] or "")]
    parts = [sums.parts(last.row, position, slice(last.row), _NOISE) for position in figures]
    texts = (at for at, cell in enumerate(last.cells) if at > last.position and _TEXT.search(cell or ""))
    return all(parts) and max(parts, default=0) > 1 and all(len(grid.columns[at].unique()) == 1 for at in texts)


def _numbers(column: pa.Array, mark: str) -> list[float | None]:
    figures = only(column, pc.match_substring_regex(column, f"^(?:{_FIGURE.pattern})$"))
    digits = pc.replace_substring(pc.replace_substring_regex(figures, f"[^0-9{mark}]", ""), ",", ".")
    numbers = only(digits, pc.less(pc.count_substring(digits, "."), 2)).cast(pa.float64())
    signed = pc.if_else(pc.match_substring_regex(figures, "[-(]"), pc.negate(numbers), numbers)
    return list(signed.to_pylist())
