"""What `from` and `to` accept."""

from typing import TypeAlias

from tidebook.config.files import FileDestination, FileSource
from tidebook.config.http import HttpDestination, HttpSource
from tidebook.config.python import PythonSource
from tidebook.config.tables import TableDestination, TableSource

SourceConfig: TypeAlias = HttpSource | FileSource | TableSource | PythonSource
DestinationConfig: TypeAlias = TableDestination | HttpDestination | FileDestination
