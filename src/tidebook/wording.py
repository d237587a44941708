"""How counts, durations and long text read, wherever they are shown."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def took(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 1:
        return f"{seconds:.{2 if seconds < 1 else 1}f} s"
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def brief(text: str | None, width: int = 160) -> str:
    """Its first line, cut to the width."""
    line = (text or "").partition("\n")[0]
    return line if len(line) <= width else f"{line[: width - 1]}…"


def escape_formula(cell: object) -> object:
    """A cell of CSV that a spreadsheet will not take for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def is_utf8(text: str) -> bool:
    """Python puts lone surrogates for the bytes of an argument or path that are not, and JSON can spell them."""
    return not any("\ud800" <= character <= "\udfff" for character in text)
