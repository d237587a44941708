"""CSV and TSV. Arrow parses each block that is regular. Any other is read record by record, with the same result."""

import re
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tidebook.connectors.formats.csv_dialect import Dialect, choose_dialect
from tidebook.connectors.formats.grid import Grid
from tidebook.connectors.formats.header import Header, Row, find_header
from tidebook.connectors.formats.input import Input
from tidebook.connectors.formats.limits import MB, check_columns, check_record
from tidebook.connectors.formats.text import as_array, count_lines, line_blocks, without_first, without_last
from tidebook.connectors.rows import Origin, reject_batch
from tidebook.connectors.rows.threads import prepared
from tidebook.errors import Failure

_EXCEL_HINT = re.compile(rb'"?sep=([^\w\r\n])"?[,;]*(?:\r\n?|\n)')
_JSON_OBJECT = re.compile(r'\s*\{\s*"\w+"\s*:.*\}\s*', re.DOTALL)
_UNPAIRED = "A quote is not closed, or has text after it. If quotes are ordinary text here, set `quote: none`."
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
    top = block[: block.find(b"\n", MB // 4) + 1 or None].decode()
    check_columns(max(map(top.partition("\n")[0].partition("\r")[0].count, separator or ",;\t|")), source.name)
    if last and _JSON_OBJECT.fullmatch(top):
        raise Failure(f"{source.name} holds JSON, perhaps an error, and not CSV. Get it again, or set `format`.")
    dialect, sample = choose_dialect(source, top, line, separator, likely)
    if not sample:
        sample = dialect.sample(top := block.decode(), line)
    if not sample:
        return
    header, taken = find_header(source, [Row(record.line, record.cells or [record.raw]) for record in sample])
    if taken and sample[taken - 1].cells is None:
        raise Failure(f"{source.name}, line {sample[taken - 1].line}: {_UNPAIRED}")
    above = top[: sample[taken - 1].end if taken else 0].encode()
    body = _Body(source, dialect, header, line + count_lines(above))
    block = block[len(above) :]
    yield from body.read(block, body.by_line(block), last=last, whole=True)
    for (block, last), columns in prepared(others, lambda other: body.by_line(other[0])):
        yield from body.read(block, columns, last=last, whole=False)


class _Body:
    def __init__(self, source: Input, dialect: Dialect, header: Header, line: int) -> None:
        self._source, self._dialect, self._header = source, dialect, header
        self._line = line
        self._rest = b""
        """The start of a record whose quoted value runs on into the next block."""

    def by_line(self, block: bytes) -> list[pa.Array] | None:
        """Its columns, if each line is a regular record. This needs no earlier block, so any thread can do it."""
        return self._columns(block, self._dialect.strict_lines)

    def read(
        self, block: bytes, by_line: list[pa.Array] | None, *, last: bool, whole: bool
    ) -> Iterator[pa.RecordBatch]:
        source, dialect = self._source, self._dialect
        if self._rest or (last and source.reading.skip_last):
            block, self._rest, by_line = self._rest + block, b"", None
            footer = (source.reading.skip_last or 0) if last else 0
            block = without_last(block, footer, (dialect.separator + dialect.quote).encode())
        rejects: list[tuple[str, int, str]] = []
        grid = self._by_arrow(block, by_line, last=last) or self._by_record(block, rejects, last=last)
        check_record(len(self._rest), f"{source.name}: the row on line {self._line}", _UNPAIRED)
        yield (grid.without_totals(source, whole=whole) if last else grid).batch(
            source, self._header, dialect.separator
        )
        if rejects:
            yield reject_batch(rejects, Origin(source.name, 1, "line"))

    def _by_arrow(self, block: bytes, by_line: list[pa.Array] | None, *, last: bool) -> Grid | None:
        quote, rest = self._dialect.quote.encode(), b""
        if not by_line and quote and not last and block.count(quote) % 2:
            block, rest = _before_open_quote(block, quote)
        if not (columns := by_line or self._columns(block, self._dialect.strict_records)):
            return None
        lines, count = pa.arange(self._line, self._line + len(columns[0])), len(columns[0])
        if not by_line and (count := count_lines(block)) > len(lines):
            lines = pc.add(lines, _breaks_above(columns))
        self._line, self._rest = self._line + count, rest
        return _without_blank_rows(Grid(columns, lines))

    def _columns(self, block: bytes, grammar: str) -> list[pa.Array] | None:
        """Arrow would drop stray quotes and join lines across an unclosed one, so quoting is checked first."""
        dialect = self._dialect
        quoted = bool(dialect.quote) and dialect.quote.encode() in block
        if quoted and not _matches(block, grammar):
            return None
        try:
            columns = _parse(block, dialect, len(self._header.cells), quoted=quoted)
        except pa.ArrowInvalid:
            return None
        if not quoted and any(space.encode() in block for space in dialect.spaces):
            columns = [_trimmed(column, dialect.spaces) for column in columns]
        return None if self._may_repeat_header(columns) else columns

    def _may_repeat_header(self, columns: list[pa.Array]) -> bool:
        """The last name is looked for, since files that were joined have a byte order mark before the first."""
        position = Row(0, self._header.cells).extent - 1
        name = self._header.cells[position]
        spellings = (pa.scalar(each, pa.string()) for each in {name, name.lower(), name.upper()})
        return position > 0 and any(pc.equal(columns[position], each).true_count for each in spellings)

    def _by_record(self, block: bytes, rejects: list[tuple[str, int, str]], *, last: bool) -> Grid:
        text, width = block.decode(), len(self._header.cells)
        records = list(self._dialect.records(text, self._line, last=last))
        self._rest = text[records[-1].end if records else 0 :].encode()
        self._line += count_lines(block) - count_lines(self._rest)
        filled = [record.cells for record in records if record.cells and any(record.cells)]
        usual = max(Counter(map(len, filled)).items(), key=lambda pair: (pair[1], -pair[0]), default=(0, 0))[0]
        # Where rows may end in an empty value, one more separator than usual may be an unquoted one inside a value.
        may_end_empty = any(len(cells) == width and not cells[-1] for cells in filled)
        least, last_name = (named := Row(0, self._header.cells).extent), self._header.cells[named - 1].lower()
        rows = []
        for line, raw, cells, _ in records:
            if cells is None:
                rejects.append((raw, line, _UNPAIRED))
            elif not any(cells):
                continue
            elif len(cells) < least or any(cells[width:]) or (may_end_empty and width < len(cells) != usual):
                rejects.append((raw, line, self._ragged(len(cells), least, final=last and line >= self._line - 3)))
            elif (cells[least - 1] or "").lower() != last_name or not self._header.is_repeated_by(cells):
                rows.append(Row(line, cells if len(cells) == width else (cells + [None] * width)[:width]))
        return Grid.of(rows, width)

    def _ragged(self, found: int, wanted: int, *, final: bool) -> str:
        reason = f"The row has {found} {'value' if found == 1 else 'values'}, and the header has {wanted}."
        if found > wanted:
            return f"{reason} A value with `{self._dialect.separator}` in it needs quotes; else check `separator`."
        return f"{reason} The file may be cut short. If this is a footer, set `skip_last`." if final else reason


def _matches(block: bytes, pattern: str) -> bool:
    return bool(pc.match_substring_regex(as_array(block), pattern).true_count)


def _parse(block: bytes, dialect: Dialect, width: int, *, quoted: bool) -> list[pa.Array]:
    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.py_buffer(block),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator, quote_char=quoted and dialect.quote, ignore_empty_lines=False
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
    keep = pc.invert(blank)
    return Grid([column.filter(keep) for column in grid.columns], grid.lines.filter(keep))
