"""Protects the columns that a job encrypts or replaces: encrypts them, and detects when the source renames one.

Encryption is deterministic for each row, so an unchanged pull has an unchanged checksum, while equal values in two rows
look unrelated. A row is identified by its key, or else by its position in the unit. Incremental appends have no stable
position, so there it is identified by all its source values.
"""

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tidebook.config.shaping import OWN_COLUMNS, Shaping
from tidebook.context import UnitContext
from tidebook.errors import Failure
from tidebook.rows.arrays import among, any_of
from tidebook.rows.chunks import Cells, Chunk
from tidebook.rows.column_history import ColumnNote
from tidebook.rows.inference.scalars import as_text
from tidebook.templates.encryption import CIPHERTEXT, Cipher


def cipher_for(context: UnitContext, encrypted_key: str | None) -> Cipher:
    """Choose the cipher. A table with an encrypted key keeps its first master key, or keys would stop matching."""
    newest, name = context.scope.secrets.cipher, context.unit.job
    if encrypted_key is None:
        return newest
    try:
        cipher = newest.like(encrypted_key)
    except Failure:
        how = "under a master key that is missing" if CIPHERTEXT.fullmatch(encrypted_key) else "unencrypted"
        raise Failure(
            f"The table holds the key column `{context.load.encrypted_keys[0]}` {how}, so new rows would not match "
            "their old versions. To reload it, run `tidebook run JOB --full`."
        ) from None
    if cipher is not newest:
        notice = f"{name}: the table keeps an older master key, as its `key` is encrypted. --full re-encrypts it."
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
    """Return the columns in `names`, encrypted. `before` is the number of the unit's rows in earlier chunks."""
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
        ciphertexts = [
            None if value is None else encrypt(value, context=f"{name.lower()}:{row}") for value, row in values
        ]
        encrypted[name] = pa.array(ciphertexts, pa.string())
    return encrypted


class RenameGuard:
    """Stops a load in which an encrypted or replaced column seems to have been renamed, and would load in clear.

    A new column is suspect if no row has a value in both it and a guarded column. Names are in lower case.
    """

    def __init__(self, job: Shaping, typed: Collection[str], notes: Mapping[str, ColumnNote]) -> None:
        """`typed` are the destination's columns that hold values."""
        noted = {name for name, note in notes.items() if note.had_values}
        derived = {name.lower() for name in job.derive}
        listed = {name.lower() for name in (*job.derive, *job.encrypt, *job.columns, *OWN_COLUMNS)}
        self._is_first_load = not noted and listed.issuperset(typed)
        replaced = job.hashed if self._is_first_load else job.replaced | (derived & noted)
        self._guarded = dict.fromkeys(sorted(replaced), "derive") | {name.lower(): "encrypt" for name in job.encrypt}
        self._derived_only = derived - job.replaced - noted
        self._expected = {*typed, *noted, *listed}
        self._noted = noted
        self._derived = derived
        self._present: set[str] = set()
        self._filled: set[str] = set()
        self._companions: dict[str, set[str]] = {}
        """For each new column that has values, the guarded columns that have a value in the same row."""

    def observe(self, chunk: Chunk) -> None:
        if not self._guarded and not self._derived:
            return
        self._present.update(cells.name.lower() for cells in chunk.columns)
        guarded = [cells for cells in chunk.columns if cells.name.lower() in self._guarded]
        for cells in chunk.columns:
            name = cells.name.lower()
            is_new = name not in self._expected
            if (is_new or name not in self._filled) and any_of(filled := _has_value(cells)):
                self._filled.add(name)
                if is_new:
                    self._companions.setdefault(cells.name, set()).update(
                        other.name.lower() for other in guarded if any_of(pc.and_(filled, _has_value(other)))
                    )

    def update_note(self, name: str, note: ColumnNote) -> ColumnNote:
        """Record that the source had values here, which the destination's schema cannot show later units."""
        is_needed = bool(self._guarded) or not self._derived.isdisjoint(self._present)
        return replace(note, had_values=True) if name in self._noted or (is_needed and name in self._filled) else note

    def check(self) -> None:
        """Raise Failure if any new column is suspect."""
        for name, setting in self._guarded.items():
            # In a first load every column is new, so only a guarded column that is missing is evidence.
            if name in self._derived_only or (self._is_first_load and name in self._present):
                continue
            if new := [new for new, companions in self._companions.items() if name not in companions]:
                state = "is missing" if name not in self._present else "is empty wherever the new column has a value"
                raise Failure(
                    f"The column `{name}` in `{setting}` {state}, and `{'`, `'.join(new)}` is new, so it may have been "
                    f"renamed. Add the new name to `{setting}`, or if it holds no secret, declare it in `columns`."
                )


def _has_value(cells: Cells) -> pa.Array:
    values = cells.values
    if values.type != pa.string():
        return values.is_valid()
    blanks = ("", "null", '""') if cells.form == "json" else ("",)
    return pc.and_(values.is_valid(), pc.invert(among(values, blanks)))
