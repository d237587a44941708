"""Reads fixed-width text. Widths are in characters."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from tidebook.formats.grid import Grid, Header
from tidebook.formats.input import Input
from tidebook.formats.text import as_array, last_lines, line_blocks, without_last
from tidebook.formats.totals import TotalsFilter
from tidebook.rows.batches import Origin, reject_batch


def read_fixed(source: Input) -> Iterator[pa.RecordBatch]:
    reading = source.reading
    header, edges = Header(tuple(reading.widths)), [0, *accumulate(reading.widths.values())]
    totals, line = TotalsFilter(source, header), 1
    for block, last in line_blocks(source, keep_ending=True):
        block = without_last(block, (reading.skip_last or 0) if last else 0)
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        is_ended = block.endswith(b"\n")
        block += b"" if is_ended else b"\n"
        lines = pc.split_pattern(as_array(block), "\n").flatten()[:-1]
        numbers, line = pa.arange(line, line + len(lines)), line + len(lines)
        columns = [_cells(lines, start, end) for start, end in pairwise(edges)]
        filled = pc.utf8_length(pc.utf8_rtrim_whitespace(lines))
        wanted = pc.and_(pc.greater(filled, 0), pc.greater(numbers, reading.skip or 0))
        wanted = pc.and_not(wanted, _is_header(columns, header))
        cut = _ends_inside_a_number(lines, wanted, edges)
        if last and reading.skip_last != 0 and (row := _cut_last_row(lines, wanted, edges[-1], is_ended=is_ended)) >= 0:
            cut = pc.or_(cut, pc.equal(numbers, numbers[row]))
        bad = pc.and_(wanted, pc.or_(pc.greater(filled, edges[-1]), cut))
        grid = Grid(columns, numbers).filter(pc.and_not(wanted, bad))
        yield totals.filter_block(grid, last_lines(block, line) if last else None).batch(source, header)
        if bad.true_count:
            rejects = [
                (raw, number, _reason(len(raw), edges[-1], is_last=last and number == line - 1))
                for raw, number in zip(lines.filter(bad).to_pylist(), numbers.filter(bad).to_pylist(), strict=True)
                if number < (totals.footer_line or line)
            ]
            yield reject_batch(rejects, Origin(source.name, 1, "line"))


def _reason(length: int, width: int, *, is_last: bool) -> str:
    reason = f"The line has {length} characters, and `widths` add up to {width}."
    if length > width or not is_last:
        return reason
    return f"{reason} The file may be cut short. If this is a footer, set `skip_last`; if it is whole, `skip_last: 0`."


def _cells(lines: pa.Array, start: int, end: int) -> pa.Array:
    cells = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(lines, start, end))
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _is_header(columns: list[pa.Array], header: Header) -> pa.Array:
    """Mark the lines that hold the column names."""
    joined = pc.binary_join_element_wise(*columns, "\n", null_handling="replace")
    return pc.equal(pc.utf8_lower(joined), "\n".join(header.cells).lower())


def _ends_inside_a_number(lines: pa.Array, wanted: pa.Array, edges: list[int]) -> pa.Array:
    """Mark the lines that end inside a column of right-aligned numbers, which means that they are truncated."""
    lengths, cut = pc.utf8_length(lines), pa.repeat(False, len(lines))
    if not pc.and_(wanted, pc.less(lengths, edges[-1])).true_count:
        return cut
    for start, end in pairwise(edges):
        inside = pc.and_(wanted, pc.and_(pc.greater(lengths, start), pc.less(lengths, end)))
        if inside.true_count:
            whole = pc.utf8_slice_codeunits(lines.filter(pc.and_(wanted, pc.greater_equal(lengths, end))), start, end)
            is_padded = pc.match_substring_regex(whole, r"^( +[-+]?|0)[0-9][0-9.,]*$").true_count
            if is_padded and pc.match_substring_regex(whole, r"^ *$|[0-9]$").true_count == len(whole):
                cut = pc.or_(cut, inside)
    return cut


def _cut_last_row(lines: pa.Array, wanted: pa.Array, width: int, *, is_ended: bool) -> int:
    """Return the last row's index if it looks truncated, and otherwise -1.

    It does if it is short, and either has no line break or follows only full-length rows.
    """
    rows = pc.indices_nonzero(wanted)
    lengths = pc.utf8_length(lines.take(rows))
    if not len(rows) or (length := lengths[-1].as_py()) >= width:
        return -1
    row, others = int(rows[-1].as_py()), lengths[:-1].unique().to_pylist()
    lacks_end = not is_ended and row == len(lines) - 1 and others != [length]
    return row if lacks_end or (len(rows) > 2 and min(others) >= width) else -1
