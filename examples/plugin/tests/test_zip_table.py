import io
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.parquet as pq

from tidebook.testing import DestinationHarness, DestinationSuite
from tidebook_example.zip_table import ZipConfig


class Zip(DestinationHarness):
    config = ZipConfig
    to = {"zip": "things.zip"}

    def read(self, folder="rows/"):
        files = [pq.read_table(io.BytesIO(content)) for name, content in self.members().items() if folder in name]
        # Each file has the columns of its own day, so several cannot always be put in one Arrow table.
        return files[0] if len(files) == 1 else [row for file in files for row in file.to_pylist()]

    def rejects(self):
        found = self.read("rejects/")
        return found if isinstance(found, list) else found.to_pylist()

    def damage(self):
        members = self.members()
        first_day = next(name for name in members if name.startswith("rows/") and "2026-01-01" in name)
        pq.write_table(pa.table({"id": [1, 2], "v": ["damaged", "b"]}), damaged := io.BytesIO())
        with ZipFile(self.project.root / "things.zip", "w") as archive:
            for name, content in (members | {first_day: damaged.getvalue()}).items():
                archive.writestr(name, content)

    def wipe(self):
        (self.project.root / "things.zip").unlink()

    def members(self):
        if not (path := self.project.root / "things.zip").exists():
            return {}
        with ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}


class TestZip(DestinationSuite):
    harnesses = (Zip,)
