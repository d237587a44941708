"""Keeping the spans equal to the units that have succeeded. Call these inside a transaction."""

from tidebook.ledger.database import Database
from tidebook.planning.history import Span
from tidebook.planning.units import Window, gaps, merge_windows


def cover(db: Database, series_id: int, new: Span) -> None:
    around = _take(db, series_id, new.window)
    alike = [span.window for span in around if span._replace(window=new.window) == new]
    unlike = [span for span in around if span.window not in alike]
    (whole,) = merge_windows([new.window, *alike])
    _put(db, series_id, [new._replace(window=whole), *_without(unlike, new.window)])


def uncover(db: Database, series_id: int, window: Window) -> None:
    _put(db, series_id, _without(_take(db, series_id, window), window))


def _without(spans: list[Span], window: Window) -> list[Span]:
    return [span._replace(window=rest) for span in spans for rest in gaps(span.window, [window])]


def _take(db: Database, series_id: int, window: Window) -> list[Span]:
    """Remove and return the spans that overlap or touch a window."""
    rows = db.rows(
        "DELETE FROM spans WHERE series_id = ? AND span_start <= ? AND span_end >= ? AND span_start >= "
        "coalesce((SELECT max(span_start) FROM spans WHERE series_id = ? AND span_start < ?), ?) "
        "RETURNING span_start, span_end, basis, version",
        *(series_id, window.end, window.start, series_id, window.start, window.start),
    )
    return [Span(Window(start, end), basis, version) for start, end, basis, version in rows]


def _put(db: Database, series_id: int, spans: list[Span]) -> None:
    for span in spans:
        db.send("INSERT INTO spans VALUES (?, ?, ?, ?, ?)", series_id, *span.window, span.basis, span.version)
