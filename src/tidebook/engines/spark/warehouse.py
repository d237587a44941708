"""The folder that holds Spark's tables, as the runner sees it."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from tidebook.config.tables import TableName
from tidebook.context import ConnectorContext
from tidebook.engines.spark.choice import spark_of
from tidebook.engines.spark.manifest import PATH
from tidebook.stores.local import LocalStore
from tidebook.stores.locate import locate
from tidebook.stores.store import Store

_NAME = re.compile(r"[\w -]+(\.db)?")


class Warehouse:
    def __init__(self, context: ConnectorContext) -> None:
        config = spark_of(context)
        assert config
        self.config = config
        self.store, self._root = locate(context, None, config.warehouse.render(context.scope))
        self.label = f"{self.store.describe(self._root)} (Spark)"

    def path(self, *steps: str) -> str:
        return posixpath.join(self._root, *steps)

    def url(self, path: str) -> str:
        return url_of(self.store, path)

    def tables(self) -> Iterator[TableName]:
        for entry in self.store.entries(self._root, _NAME.fullmatch) or ():
            name = posixpath.basename(entry.path)
            if name.endswith(".db"):
                inner = self.store.entries(entry.path, _NAME.fullmatch) or ()
                yield from (TableName(name[:-3], posixpath.basename(table.path)) for table in inner)
            elif entry.is_folder and self.store.stat(f"{entry.path}/{PATH}"):
                yield TableName("main", name)


def url_of(store: Store, path: str) -> str:
    """With a scheme, or a cluster would look in its own default file system."""
    return f"file://{Path(store.root, path).resolve()}" if isinstance(store, LocalStore) else store.describe(path)
