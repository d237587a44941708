"""The projects that `init` and `demo` write."""

import json
from pathlib import Path

from tidebook.errors import UsageError

_GITIGNORE = ".env\n.tidebook/\n*.duckdb\n*.duckdb.*\n"


def write_starter(name: str, folder: Path, **blanks: object) -> None:
    """Copy a starter, with each `@name@` filled in. No file that is already there is replaced."""
    from tidebook.config.load import find_project_file
    from tidebook.config.schema import json_schema

    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Name a folder.")
    if existing := find_project_file(folder):
        raise UsageError(f"{existing} is already there. Name another folder.")
    source = Path(__file__).with_name(name)
    files = {path.name: path.read_text() for path in source.iterdir() if path.is_file()}
    files |= {".gitignore": _GITIGNORE, "tidebook.schema.json": json.dumps(json_schema(), indent=1) + "\n"}
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        for blank, value in blanks.items():
            text = text.replace(f"@{blank}@", str(value))
        if not (folder / file).exists():
            (folder / file).write_text(text)
