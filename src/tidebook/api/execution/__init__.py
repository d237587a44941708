"""Doing a run: `checks` first, then in the `foreground` or the `background`, with a `record` to repeat it by."""
