"""Encrypted columns.

A value is encrypted to the same text whenever it stands in the same row: that of the same key, or else at the same
position in the same unit. So an unchanged pull is seen as unchanged, while equal values in two rows look unrelated.
A read by watermark starts anywhere, so under `append` a row is known by all that the source gave for it.
"""

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from tidebook.connectors.rows.inference.scalars import as_text
from tidebook.errors import Failure
from tidebook.task import Task


def encrypt_columns(
    task: Task, columns: Mapping[str, pa.Array], names: Collection[str], key: Sequence[str], before: int
) -> dict[str, pa.Array]:
    """`before` is the number of the unit's rows in earlier chunks."""
    encrypt = task.scope.secrets.cipher.encrypt
    if not key and task.job.write_mode == "append" and getattr(task.job.from_, "watermark", None):
        derived = {name.lower() for name in task.job.derive}
        key = [name for name in columns if name.lower() not in derived]
    if key:
        rows = list(map(repr, zip(*(as_text(columns[name]).to_pylist() for name in key), strict=True)))
    else:
        unit = task.unit.id
        rows = [f"{unit}#{before + row}" for row in range(len(next(iter(columns.values()))))]
    encrypted = {}
    for name in names:
        task.stop.check()
        texts = as_text(columns[name])
        if texts.null_count > columns[name].null_count:
            raise Failure(f"Column `{name}` holds bytes, and only text is encrypted. Use to_base64() in `derive`.")
        values = zip(texts.to_pylist(), rows, strict=True)
        sealed = [None if value is None else encrypt(value, context=f"{name.lower()}:{row}") for value, row in values]
        encrypted[name] = pa.array(sealed, pa.string())
    return encrypted
