"""Fixed-width text. Widths count characters."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from tidebook.connectors.formats.grid import Grid
from tidebook.connectors.formats.header import Header
from tidebook.connectors.formats.input import Input
from tidebook.connectors.formats.text import as_array, line_blocks, without_last
from tidebook.connectors.rows import Origin, reject_batch


def read_fixed(source: Input) -> Iterator[pa.RecordBatch]:
    reading = source.reading
    header, edges = Header(tuple(reading.widths)), [0, *accumulate(reading.widths.values())]
    line = 1
    for block, last in line_blocks(source):
        block = without_last(block, (reading.skip_last or 0) if last else 0)
        lines = pc.split_pattern(as_array(block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")), "\n").flatten()[:-1]
        numbers = pa.arange(line, line + len(lines))
        lengths = pc.utf8_length(pc.utf8_rtrim_whitespace(lines))
        wanted = pc.and_(pc.greater(lengths, 0), pc.greater(numbers, reading.skip or 0))
        columns = [_cells(lines, start, end) for start, end in pairwise(edges)]
        wanted = pc.and_not(wanted, _is_header(columns, header))
        bad = pc.and_(wanted, pc.or_(pc.greater(lengths, edges[-1]), _is_cut_short(lines, edges[-1], last=last)))
        good = pc.and_not(wanted, bad)
        grid = Grid([column.filter(good) for column in columns], numbers.filter(good))
        yield (grid.without_totals(source, whole=line == 1) if last else grid).batch(source, header)
        if bad.true_count:
            rejects = [
                (raw, number, f"The line has {len(raw)} characters, and `widths` add up to {edges[-1]}.")
                for raw, number in zip(lines.filter(bad).to_pylist(), numbers.filter(bad).to_pylist(), strict=True)
            ]
            yield reject_batch(rejects, Origin(source.name, 1, "line"))
        line += len(lines)


def _cells(lines: pa.Array, start: int, end: int) -> pa.Array:
    cells = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(lines, start, end))
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _is_header(columns: list[pa.Array], header: Header) -> pa.Array:
    joined = pc.binary_join_element_wise(*columns, "\n", null_handling="replace")
    return pc.equal(pc.utf8_lower(joined), "\n".join(header.cells).lower())


def _is_cut_short(lines: pa.Array, width: int, *, last: bool) -> pa.Array:
    """Lines may lack their trailing spaces, but where all others are full a short last one was cut off."""
    short = pc.less(pc.utf8_length(lines), width)
    return pc.and_(short, last and len(lines) > 2 and short.true_count == 1 and short[-1].as_py())
