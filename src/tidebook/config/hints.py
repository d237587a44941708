"""What to write instead, for the mistakes of someone who comes from another tool."""

from collections.abc import Collection

from tidebook.errors import suggest

_OUR_WORD = {
    **dict.fromkeys(("command", "cmd", "bash", "script", "run"), "shell"),
    **dict.fromkeys(("depends_on", "depends", "deps", "requires", "after"), "needs"),
    **dict.fromkeys(("primary_key", "unique_key"), "key"),
    "upsert": "merge",
    "scd2": "history",
}
_EXAMPLES = {
    "jobs": "jobs: {hello: {shell: echo hello}}",
    "from": 'from: {files: "in/*.csv"}',
    "to": "to: {table: orders}",
    "window": "window: {start: 2026-01-01}",
}


def instead_of(word: str, known: Collection[str]) -> str:
    """A sentence to append to an error about an unknown key or value."""
    if word in ("schedule", "cron") and "window" in known:
        return " A job has a `window`, and is started by cron or by the top-level `schedules`."
    ours = _OUR_WORD.get(word)
    return f" Did you mean `{ours}`?" if ours in known else suggest(word, known)


def example_of(key: str) -> str:
    return f" For example: `{_EXAMPLES[key]}`" if key in _EXAMPLES else ""
