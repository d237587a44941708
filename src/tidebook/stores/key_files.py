"""Keys that the config gives either as a path or as their text."""

from pathlib import Path

from tidebook.context import ConnectorContext
from tidebook.errors import Failure
from tidebook.templates import Text


def key_bytes(context: ConnectorContext, key: Text) -> bytes:
    text = key.render(context.scope)
    if text.lstrip().startswith(("-----BEGIN", "{")):
        context.scope.secrets.add(text)
        return text.encode()
    try:
        return (context.settings.root / Path(text).expanduser()).read_bytes()
    except (OSError, RuntimeError):
        # What is neither may well be a mangled key, so only what looks like a path is shown.
        shown = f"`{text}`" if len(text) < 200 and "\n" not in text else "The key"
        raise Failure(f"{shown} is neither a key's text nor a file that can be read. Check the path.") from None


def key_text(context: ConnectorContext, key: Text) -> str:
    return key_bytes(context, key).decode(errors="replace")
