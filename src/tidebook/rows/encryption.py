"""Encrypted columns.

A value is encrypted to the same text whenever it stands in the same row: that of the same key, or else at the same
position in the same unit. So an unchanged pull is seen as unchanged, while equal values in two rows look unrelated.
A read by watermark starts anywhere, so under `append` a row is known by all that the source gave for it.
"""

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from tidebook.connectors.context import UnitContext
from tidebook.errors import Failure
from tidebook.rows.inference.scalars import as_text
from tidebook.templates.encryption import CIPHERTEXT, Cipher


def cipher_for(context: UnitContext, encrypted_key: str | None) -> Cipher:
    """Keys match only under one master key, so a table whose key is encrypted keeps the one that it began with."""
    newest, name = context.scope.secrets.cipher, context.unit.job
    if encrypted_key is None:
        return newest
    try:
        cipher = newest.like(encrypted_key)
    except Failure:
        how = "under a master key that is not at hand" if CIPHERTEXT.fullmatch(encrypted_key) else "unencrypted"
        raise Failure(
            f"The table holds the key column `{context.load.encrypted_keys[0]}` {how}, so new rows would not match "
            "their old versions. To load it afresh, run `tidebook run JOB --full`."
        ) from None
    if cipher is not newest:
        notice = f"{name}: the table stays under an older master key, since its `key` is encrypted. --full moves it."
        context.resources.get(("older master key", name), lambda: context.log.notice(notice))
    return cipher


def encrypt_columns(
    context: UnitContext,
    cipher: Cipher,
    columns: Mapping[str, pa.Array],
    names: Collection[str],
    key: Sequence[str],
    before: int,
) -> dict[str, pa.Array]:
    """`before` is the number of the unit's rows in earlier chunks."""
    encrypt = cipher.encrypt
    if not key and context.load.write_mode == "append" and context.load.is_incremental:
        derived = {name.lower() for name in context.load.derive}
        key = [name for name in columns if name.lower() not in derived]
    if key:
        rows = list(map(repr, zip(*(as_text(columns[name]).to_pylist() for name in key), strict=True)))
    else:
        unit = context.unit.id
        rows = [f"{unit}#{before + row}" for row in range(len(next(iter(columns.values()))))]
    encrypted = {}
    for name in names:
        context.stop.check()
        texts = as_text(columns[name])
        if texts.null_count > columns[name].null_count:
            raise Failure(f"Column `{name}` holds bytes, and only text is encrypted. Use to_base64() in `derive`.")
        values = zip(texts.to_pylist(), rows, strict=True)
        sealed = [None if value is None else encrypt(value, context=f"{name.lower()}:{row}") for value, row in values]
        encrypted[name] = pa.array(sealed, pa.string())
    return encrypted
