"""Whether the files of one unit belong together. A failed download leaves its error message in a file's place."""

from collections import Counter, defaultdict

import pyarrow as pa

from tidebook.errors import Failure
from tidebook.rows.batches import annotation_of


class Parts:
    def __init__(self) -> None:
        self._names: dict[str, set[str]] = defaultdict(set)
        self._rows: Counter[str] = Counter()

    def see(self, batch: pa.RecordBatch) -> None:
        annotation = annotation_of(batch)
        if origin := annotation.origin:
            self._names[origin.place] |= {*map(str.lower, batch.schema.names)} - annotation.partitions
            self._rows[origin.place] += batch.num_rows

    def check(self) -> None:
        named = {place: names for place, names in self._names.items() if names}
        files_with = Counter(name for names in named.values() for name in names)
        for place in sorted(named, key=self._rows.__getitem__) if len(named) > 1 else ():
            if self._rows[place] <= 1 and all(files_with[name] == 1 for name in named[place]):
                raise Failure(
                    f"{place} has only `{', '.join(sorted(named[place]))[:200]}`, which the unit's other files do "
                    "not. It may be an error message in place of the data. Get it again, or leave it out of `files`."
                )
