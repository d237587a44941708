"""A source's decimal column that is declared `double`. That asks for the nearest double, so digits may go."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from tidebook.config.job import Load


def rounded_names(load: Load) -> set[str]:
    """In lower case. Not a key, since two rows could become one."""
    doubles = {name.lower() for name, kind in load.columns.items() if kind.name == "double"}
    return doubles - {name.lower() for name in load.key}


def with_doubles(batches: Iterable[pa.RecordBatch], load: Load) -> Iterator[pa.RecordBatch]:
    names = rounded_names(load)
    for batch in batches:
        for place, column in enumerate(batch.schema) if names else ():
            if pa.types.is_decimal(column.type) and column.name.lower() in names:
                doubles = batch.column(place).cast(pa.string()).cast(pa.float64())  # A direct cast may miss by a bit.
                batch = batch.set_column(place, column.with_type(pa.float64()), doubles)
        yield batch
