"""HTTP sources, destinations and connection settings."""

from typing import Annotated

from tidebook.config.formats import Reading
from tidebook.config.model import Model
from tidebook.templates import Url


class HttpSettings(Model):
    """What a connection to an API may say beside its URL."""


class HttpSource(Reading):
    TAGS = ("url",)

    url: Annotated[Url, "The address, or a path under the connection's."]
    connection: Annotated[str | None, "A connection that supplies the base URL and credentials."] = None
