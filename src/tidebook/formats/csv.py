"""CSV and TSV. Arrow parses each block that is regular. Any other is read record by record, with the same result."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tidebook.errors import Failure
from tidebook.formats.csv_dialect import Dialect, Record, choose_dialect, dialect_of, unused_separator
from tidebook.formats.grid import Grid
from tidebook.formats.header import SAMPLE, Header, Row, find_header
from tidebook.formats.input import Input
from tidebook.formats.limits import MB, check_columns, check_record
from tidebook.formats.text import as_array, count_lines, last_lines, line_blocks, without_first, without_last
from tidebook.formats.totals import Totals
from tidebook.rows.arrays import among
from tidebook.rows.batches import Origin, reject_batch
from tidebook.rows.suggestions import setting
from tidebook.rows.threads import prepared
from tidebook.wording import counted

_EXCEL_HINT = re.compile(rb'"?sep=([^\w\r\n])"?[,;]*(?:\r\n?|\n)')
_JSON = re.compile(r'\s*+(\[\s*+)?\{\s*+"[^"]*+"\s*+:')
_XML = re.compile(r"\s*+<\?xml\s")
_UNPAIRED = "A quote is not closed, or has text after it."
_BACKSLASH, _SINGLE = "\\", "'"
_LONGEST_FOOTER = 10
_ZERO = pa.scalar(0, pa.int32())


def read_csv(source: Input, likely_separator: str) -> Iterator[pa.RecordBatch]:
    blocks = line_blocks(source)
    line, skip = 1, source.reading.skip or 0
    separator = source.reading.separator
    for block, last in blocks:
        if hint := line == 1 and _EXCEL_HINT.match(block):
            separator, skip = separator or hint[1].decode("latin-1"), max(skip, 1)
        if skipped := skip and min(skip, count_lines(block)):
            block, line, skip = without_first(block, skipped), line + skipped, skip - skipped
        if block.strip(b" \t\r\n,;"):
            yield from _read_table(source, (block, last), blocks, line, separator, likely_separator)
            return
        line += count_lines(block)


def _read_table(
    source: Input,
    first: tuple[bytes, bool],
    others: Iterator[tuple[bytes, bool]],
    line: int,
    separator: str | None,
    likely: str,
) -> Iterator[pa.RecordBatch]:
    block, last = first
    top = block[: block.find(b"\n", MB // 4) + 1 or block.find(b"\r", MB // 4) + 1 or None].decode()
    check_columns(max(map(top.partition("\n")[0].partition("\r")[0].count, separator or ",;\t|")), source.name)
    if not source.reading.names and (other := (_JSON.match(top) and "JSON") or (_XML.match(top) and "XML")):
        raise Failure(f"{source.name} holds {other}, perhaps an error, and not CSV. Get it again, or set `format`.")
    dialect, sample = choose_dialect(source, top, line, separator, likely)
    if not sample:
        sample = dialect.sample(top := block.decode(), line)
    if not sample:
        return
    header, taken = find_header(source, [Row(record.line, record.cells or [record.raw]) for record in sample])
    if taken and sample[taken - 1].cells is None:
        advice = _quoting_advice(dialect, [record for record in sample[taken - 1 :] if record.cells is None], None)
        raise Failure(f"{source.name}, line {sample[taken - 1].line}: {_UNPAIRED}{advice}")
    if taken and (notice := _overlooked_setting(source, header, sample[taken - 1 :])):
        header = header._replace(notices={**header.notices, header.names[0]: notice})
    above = top[: sample[taken - 1].end if taken else 0].encode()
    body = _Body(source, dialect, header, line + count_lines(above))
    block = block[len(above) :]
    yield from body.read(block, body.by_line(block), last=last)
    for (block, last), columns in prepared(others, lambda other: body.by_line(other[0])):
        yield from body.read(block, columns, last=last)


def _overlooked_setting(source: Input, header: Header, sample: list[Record]) -> str | None:
    """A notice for a file that loads with nothing lost, though hardly as it is meant."""
    if len(header.cells) == 1 and (mark := unused_separator(source, sample)):
        advice = f"Each line is loaded as one value. To split it, set {setting('separator', mark)}"
    elif not source.reading.given("quote") and all(re.fullmatch("'[^']+'", cell) for cell in header.cells):
        advice = (
            f"Single quotes are loaded as part of names and values. To remove them, set {setting('quote', _SINGLE)}"
        )
    else:
        return None
    return f"{advice} under `from`, and run with --full."


class _Body:
    def __init__(self, source: Input, dialect: Dialect, header: Header, line: int) -> None:
        self._source, self._dialect, self._header = source, dialect, header
        self._line, self._totals = line, Totals(source, header)
        self._rest = b""
        """The start of a record whose quoted value runs on into the next block."""

    def by_line(self, block: bytes) -> list[pa.Array] | None:
        """Its columns, if each line is a regular record. This needs no earlier block, so any thread can do it."""
        return self._columns(block, self._dialect.strict_lines)

    def read(self, block: bytes, by_line: list[pa.Array] | None, *, last: bool) -> Iterator[pa.RecordBatch]:
        source, dialect = self._source, self._dialect
        filler = (dialect.separator + dialect.quote).encode()
        if self._rest and not last and not dialect.escape and dialect.quote.encode() not in block:
            self._hold(self._rest + block)  # The quoted value runs on through all of it.
            return
        if self._rest or (last and source.reading.skip_last):
            block, self._rest, by_line = self._rest + block, b"", None
            footer = (source.reading.skip_last or 0) if last else 0
            block = without_last(block, footer, filler)
        rejects: list[Record] = []
        if (grid := self._by_arrow(block, by_line, last=last)) is None:
            grid = self._by_record(block, rejects, last=last)
        tail = last_lines(block, self._line, filler) if last else None
        yield self._totals.sift(grid, tail).batch(source, self._header, dialect.separator)
        if rejects := [record for record in rejects if record.line < (self._totals.footer_line or self._line)]:
            end = grid.line(-1) if len(grid) else 0
            yield reject_batch(self._explained(rejects, end, tail or []), Origin(source.name, 1, "line"))

    def _hold(self, rest: bytes) -> None:
        check_record(len(rest), f"{self._source.name}: the row on line {self._line}", "Perhaps a quote is not closed.")
        self._rest = rest

    def _by_arrow(self, block: bytes, by_line: list[pa.Array] | None, *, last: bool) -> Grid | None:
        quote, rest = self._dialect.quote.encode(), b""
        if not by_line and quote and not last and block.count(quote) % 2:
            block, rest = _before_open_quote(block, quote)
        if not (columns := by_line or self._columns(block, self._dialect.strict_records)):
            return None
        lines, count = pa.arange(self._line, self._line + len(columns[0])), len(columns[0])
        if not by_line and (count := count_lines(block)) > len(lines):
            lines = pc.add(lines, _breaks_above(columns))
        self._line += count
        self._hold(rest)
        return _without_blank_rows(Grid(columns, lines))

    def _columns(self, block: bytes, grammar: str) -> list[pa.Array] | None:
        """Arrow would drop stray quotes and join lines across an unclosed one, so quoting is checked first."""
        dialect = self._dialect
        quoted = any(mark and mark.encode() in block for mark in (dialect.quote, dialect.escape))
        if dialect.name == "none" or (quoted and (dialect.is_aligned or not _matches(block, grammar))):
            return None
        if block.startswith(codecs.BOM_UTF8):  # Arrow would drop it.
            return None
        if dialect.is_aligned:
            block = _replaced(_replaced(block, "[ \t]+", " "), "^ | ?([\r\n]) ?", r"\1")
        elif dialect.escape and quoted:  # Arrow drops an escape before any character, so those that are text need one.
            escape = re.escape(dialect.escape)
            block = _replaced(block, f"({escape}[{dialect.escapable}])|({escape})", r"\1\2\2")
        try:
            columns = _parse(block, dialect, len(self._header.cells), quoted=quoted)
        except pa.ArrowInvalid:
            return None
        if not quoted and any(space.encode() in block for space in dialect.spaces):
            columns = [_trimmed(column, dialect.spaces) for column in columns]
        return None if self._may_repeat_header(columns) else columns

    def _may_repeat_header(self, columns: list[pa.Array]) -> bool:
        """In any order. The first cell is passed over, since files that were joined have a byte order mark there."""
        named = [position for position, name in enumerate(self._header.cells) if name and position]
        spellings = {each for name in self._header.cells for each in (name, name.lower(), name.upper())}
        return bool(named) and all(among(columns[position], spellings).true_count for position in reversed(named))

    def _by_record(self, block: bytes, rejects: list[Record], *, last: bool) -> Grid:
        text, width = block.decode(), len(self._header.cells)
        records = list(self._dialect.records(text, self._line, last=last))
        rest = text[records[-1].end if records else 0 :].encode()
        self._line += count_lines(block) - count_lines(rest)
        self._hold(rest)
        filled = [record.cells for record in records if record.cells and any(record.cells)]
        usual = max(Counter(map(len, filled)).items(), key=lambda pair: (pair[1], -pair[0]), default=(0, 0))[0]
        # Where rows may end in an empty value, one more separator than usual may be an unquoted one inside a value.
        may_end_empty = any(len(cells) == width and not cells[-1] for cells in filled)
        least, names = Row(0, self._header.cells).extent, {name.lower() for name in self._header.cells}
        rows = []
        for record in records:
            line, _, cells, _ = record
            if cells is None:
                rejects.append(record)
            elif not any(cells):
                continue
            elif len(cells) < least or any(cells[width:]) or (may_end_empty and width < len(cells) != usual):
                rejects.append(record)
            elif (cells[least - 1] or "").lower() not in names or not self._header.comes_again(
                self._source, line, cells
            ):
                rows.append(Row(line, cells if len(cells) == width else (cells + [None] * width)[:width]))
        return Grid.of(rows, width)

    def _explained(self, rejects: list[Record], end: int, tail: list[int]) -> list[tuple[str, int, str]]:
        """Each with its line and the reason. `end` is the line of the block's last good row."""
        dialect, wanted = self._dialect, Row(0, self._header.cells).extent
        quoting = _quoting_advice(dialect, rejects, wanted)
        footer = [record.line for record in rejects if record.line > end]
        lines = sum(line >= footer[0] for line in tail) if footer else 0
        skip_last = setting("skip_last", (self._source.reading.skip_last or 0) + lines)
        explained = []
        for line, raw, cells, _ in rejects:
            reason = (
                _UNPAIRED
                if cells is None
                else f"The row has {counted(len(cells), 'value')}, and the header has {wanted}."
            )
            if quoting:
                reason += quoting
            elif line > end and 0 < lines <= _LONGEST_FOOTER and len(cells or ()) < wanted:
                reason += f" The file may be cut short. If this is a footer, set {skip_last}."
            elif cells and len(cells) > wanted:
                reason += f" A value with `{dialect.separator}` in it needs quotes; else check `separator`."
            explained.append((raw, line, reason))
        return explained


def _quoting_advice(dialect: Dialect, records: list[Record], width: int | None) -> str:
    """A sentence with the setting, if any, under which these lines would be read, as rows of `width` cells."""
    text = "".join(f"{record.raw}\n" for record in records[:SAMPLE])
    ways = [
        (
            dialect.quote,
            dialect.escape or _BACKSLASH,
            f"a backslash is an escape here, set {setting('escape', _BACKSLASH)}",
        ),
        ("", dialect.escape, "quotes are ordinary text here, set `quote: none`"),
        (_SINGLE, dialect.escape, f"values are in single quotes, set {setting('quote', _SINGLE)}"),
    ]
    for quote, escape, advice in ways:
        if (quote, escape) != (dialect.quote, dialect.escape) and len({quote, escape or None, dialect.separator}) == 3:
            again = dialect_of(dialect.name, quote, escape).sample(text, 1)
            if again and all(record.cells and width in (None, len(record.cells)) for record in again):
                return f" If {advice}."
    return ""


def _replaced(block: bytes, pattern: str, replacement: str) -> bytes:
    return bytes(pc.replace_substring_regex(as_array(block), pattern, replacement)[0].as_buffer())


def _matches(block: bytes, pattern: str) -> bool:
    return bool(pc.match_substring_regex(as_array(block), pattern).true_count)


def _parse(block: bytes, dialect: Dialect, width: int, *, quoted: bool) -> list[pa.Array]:
    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.py_buffer(block),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=(quoted and dialect.quote) or False,
            escape_char=dialect.escape or False,
            ignore_empty_lines=False,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]


def _before_open_quote(block: bytes, quote: bytes) -> tuple[bytes, bytes]:
    """Cut a block with an odd number of quotes at the last line end that has an even number before it."""
    cut, odd = len(block), True
    while odd and cut:
        start = block.rfind(b"\n", 0, block.rfind(quote, 0, cut)) + 1
        cut, odd = start, odd != bool(block.count(quote, start, cut) % 2)
    return block[:cut], block[cut:]


def _trimmed(column: pa.Array, spaces: str) -> pa.Array:
    data = column.buffers()[2].to_pybytes()
    if not any(space.encode() in data for space in spaces):
        return column
    trimmed = pc.ascii_trim(column, spaces)
    empty = pc.equal(pc.binary_length(trimmed), _ZERO)
    return pc.if_else(empty, None, trimmed) if empty.true_count else trimmed


def _breaks_above(columns: list[pa.Array]) -> pa.Array:
    """For each row, the line ends inside the values of the rows above it."""
    joined = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
    breaks = pc.count_substring_regex(joined, "\r\n?|\n")
    return pc.subtract(pc.cumulative_sum(breaks), breaks)


def _without_blank_rows(grid: Grid) -> Grid:
    blank = None
    for column in grid.columns:
        empty = pc.equal(pc.binary_length(column).fill_null(_ZERO), _ZERO)
        blank = empty if blank is None else pc.and_(blank, empty)
        if not blank.true_count:
            return grid
    return grid.filter(pc.invert(blank))
