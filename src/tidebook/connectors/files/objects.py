"""S3, Google Cloud Storage and Azure Blob Storage."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, BinaryIO
from urllib.parse import urlsplit

from tidebook.config.files import StoreSettings
from tidebook.connectors.files.key_files import key_text
from tidebook.connectors.files.store import Entry, Missing, Store
from tidebook.connectors.formats.input import stream_of
from tidebook.errors import Failure, Transient, needs_extra
from tidebook.task import Site

if TYPE_CHECKING:
    from obstore import ObjectMeta

_S3 = {"access_key": "access_key_id", "secret_key": "secret_access_key", "session_token": "session_token"}
_AZURE = {"account": "account_name", "access_key": "account_key", "session_token": "sas_key"}
_OPTIONS = {
    **dict.fromkeys(("s3", "s3a"), _S3 | {"region": "region", "endpoint": "endpoint"}),
    **dict.fromkeys(("az", "azure", "abfs", "abfss"), _AZURE | {"endpoint": "endpoint"}),
    "gs": {"endpoint": "base_url"},
}
_PART = 16 * 2**20


class ObjectStore(Store):
    requests_at_once = 16

    def __init__(self, site: Site, url: str, settings: StoreSettings) -> None:
        with needs_extra("cloud", "An object store"):
            from obstore.store import from_url

        self.url, scheme = url.rstrip("/"), urlsplit(url).scheme
        if urlsplit(url).password:
            raise Failure(f"The keys of {scheme}:// do not go in its address. Use `access_key` and `secret_key`.")
        self.options: dict[str, Any] = {
            option: template.render(site.scope)
            for key, option in _OPTIONS[scheme].items()
            if (template := getattr(settings, key))
        }
        if scheme == "gs" and settings.private_key:
            self.options["service_account_key"] = key_text(site, settings.private_key)
        if settings.anonymous:
            self.options["skip_signature"] = "true"
        # The limit on a whole request is lifted, since one download may take hours. A stall still ends it.
        client: Any = {"allow_http": True, "timeout": timedelta(days=1), "read_timeout": timedelta(seconds=60)}
        retry: Any = {"max_retries": 3}
        with self._errors("open", ""):
            self._store: Any = from_url(self.url, config=self.options, client_options=client, retry_config=retry)  # type: ignore[call-overload]

    def describe(self, path: str) -> str:
        return posixpath.join(self.url, path).rstrip("/")

    def entries(self, folder: str, wanted: Callable[[str], object] = bool) -> list[Entry] | None:
        with self._errors("list", folder):
            listed = self._store.list_with_delimiter(folder or None)
        found = [*(Entry(prefix, True) for prefix in listed["common_prefixes"]), *map(_entry, listed["objects"])]
        if not found and folder:
            return None
        # Consoles make a folder as an empty object of the folder's own name.
        return [entry for entry in found if entry.path != folder and wanted(posixpath.basename(entry.path))]

    def stat(self, path: str) -> Entry | None:
        with suppress(Missing), self._errors("read", path):
            return _entry(self._store.head(path))
        return None

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        with self._errors("read", path):
            chunks = self._store.get(path).stream(2**20)

        def read(_: int) -> bytes:
            with self._errors("read", path):
                return bytes(next(chunks, b""))

        yield stream_of(read)

    def commit(self, content: BinaryIO, path: str, temporary: str, confirm: Callable[[], None]) -> None:
        refusal: list[Exception] = []

        def parts(part: bytes) -> Iterator[bytes]:
            try:
                while part:
                    yield part
                    part = content.read(_PART)
                confirm()
            except Exception as error:
                refusal.append(error)  # The library aborts the upload, and raises an error of its own.
                raise

        with self._errors("write", path):
            if len(first := content.read(_PART)) < _PART:
                confirm()
                self._store.put(path, first, use_multipart=False)
                return
            try:
                self._store.put(path, parts(first), chunk_size=_PART, max_concurrency=4)
            finally:
                if refusal:
                    raise refusal[0]

    def delete(self, path: str) -> None:
        with suppress(Missing), self._errors("delete", path):
            self._store.delete(path)

    @contextmanager
    def _errors(self, verb: str, path: str) -> Iterator[None]:
        from obstore import exceptions

        try:
            yield
        except (exceptions.BaseError, OSError, ValueError) as error:
            text = " ".join(str(error).partition("Debug source")[0].split())
            place = f"Cannot {verb} {self.describe(path)}"
            if re.search("NoSuchBucket|ContainerNotFound", text):
                raise Failure(f"{place}: there is no such bucket. Check the connection's address.") from None
            if isinstance(error, FileNotFoundError | exceptions.NotFoundError):
                raise Missing(self.describe(path)) from None
            if re.search(r"\b40[13] (Unauthorized|Forbidden)", text):
                raise Failure(f"{place}: access is denied. Check the connection's keys and their rights.") from None
            passing = verb != "open" and isinstance(error, exceptions.GenericError | OSError)
            raise (Transient if passing else Failure)(f"{place}: {text[:500]}") from None


def _entry(meta: "ObjectMeta") -> Entry:
    return Entry(meta["path"], False, meta["size"], None, (meta["e_tag"] or str(meta["last_modified"])).strip('"'))
