"""A file's path as it is stored. That hides secrets, so one file can have several spellings, and must be one unit."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from tidebook.context import Item
from tidebook.planning.units import Key, make_key
from tidebook.templates import Glob, Secrets, fingerprint

_FINGERPRINT = re.compile(r"(secret-[0-9a-f]{8})")


def stored_path(path: str, glob: Glob, secrets: Secrets) -> str:
    """Keys and `_file` are stored in the clear, so a part of the path that is a secret goes by its fingerprint."""
    variables = sorted(name[1] for name in glob.names | glob.optional_names if name[0] == "env" and name[1:])
    for value in (*map(secrets.find_env, variables), *map(secrets.decrypt, glob.ciphertexts)):
        if value and (part := value.strip("/.")):
            path = path.replace(part, fingerprint(part))
    return path


def under_loaded_keys(files: Mapping[Key, Item], loaded: Collection[Key]) -> dict[Key, Item]:
    """A file that was loaded under another spelling keeps that key, whichever parts of its path are secrets now."""
    by_ending: defaultdict[str, list[Key]] = defaultdict(list)
    for key in sorted(key for key in loaded if key not in files):
        by_ending[_FINGERPRINT.split(dict(key).get("file", ""))[-1]].append(key)

    def earlier(item: Item) -> Iterator[Key]:
        file = item.variables["file"]
        assert isinstance(file, dict)
        path = str(file["path"])
        for key in (key for start in range(len(path) + 1) for key in by_ending.get(path[start:], ())):
            spelling = dict(key).get("file", "")
            if key == make_key({**dict(item.key), "file": spelling}) and _spells(spelling, path):
                yield key

    keys = {key: key if key in loaded or not by_ending else next(earlier(item), key) for key, item in files.items()}
    return {keys[key]: item._replace(key=keys[key]) for key, item in files.items()}


def _spells(spelling: str, path: str) -> bool:
    """The secrets of an earlier run are not known, but the path has to hold them."""
    if not (found := _FINGERPRINT.search(spelling)):
        return spelling == path
    start, rest = found.start(), spelling[found.end() :]
    return path[:start] == spelling[:start] and any(
        _spells(rest, path[end:]) and fingerprint(path[start:end]) == found[0]
        for end in range(start + 1, len(path) + 1)
    )
