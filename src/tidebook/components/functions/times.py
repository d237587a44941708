"""Rules for dates and times. BigQuery's weeks begin on Sunday, and a function's result has the type of its argument."""

import re
from collections.abc import Callable

from sqlglot import exp
from sqlglot.expressions import DType

from tidebook.components.dialects import DUCKDB, POSTGRES, SPARK, Dialect
from tidebook.components.functions.snippets import Snippet, constant_text, has_type, is_text, unsupported_on
from tidebook.components.syntax import Node

_DAYS = ("SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY")
_MONTHS = {"MONTH": 1, "QUARTER": 3, "YEAR": 12}
_MICROSECONDS = {"SECOND": 10**6, "MILLISECOND": 1000, "MICROSECOND": 1}
_WITHIN_A_DAY = ("HOUR", "MINUTE", *_MICROSECONDS)

_EPOCH = "CAST('1970-01-01' AS TIMESTAMP_NTZ)"
_WALL_CLOCK = Snippet(
    "CAST(:x AS TIMESTAMPTZ) AT TIME ZONE :zone",
    spark=f"convert_timezone('UTC', :zone, timestampadd(MICROSECOND, unix_micros(CAST(:x AS TIMESTAMP)), {_EPOCH}))",
)
_INSTANT = Snippet(
    "CAST(:x AS TIMESTAMP) AT TIME ZONE :zone",
    spark=f"timestamp_micros(timestampdiff(MICROSECOND, {_EPOCH}, "
    "convert_timezone(:zone, 'UTC', CAST(:x AS TIMESTAMP_NTZ))))",
)
_HAS_OFFSET = re.compile(r":\d\d(\.\d+)? ?[-+A-Za-z]")

_PLUS = Snippet(
    duckdb=":x + to_months(CAST(:months AS INT)) + to_days(CAST(:days AS INT))",
    postgres=":x + make_interval(0, CAST(:months AS INT), 0, CAST(:days AS INT))",
    spark=":x + make_interval(0, CAST(:months AS INT), 0, CAST(:days AS INT))",
)
_PLUS_24_HOURS = Snippet(":x + :days * INTERVAL '24' HOUR", spark="timestampadd(HOUR, :days * 24, :x)")
_DAY_OF_WEEK = Snippet("EXTRACT(DOW FROM :x)", spark="EXTRACT(DOW FROM :x) - 1")
_WEEK = Snippet("CAST(FLOOR((EXTRACT(DOY FROM :x) + 6 - (:day + 7 - :first) % 7) / 7.0) AS BIGINT)")
_WEEKS_INTO_THE_YEAR = Snippet("EXTRACT(WEEK FROM :x) - 1")
_SECONDS = Snippet(
    "CAST(FLOOR(EXTRACT(MICROSECONDS FROM :x) % :whole / :unit) AS BIGINT)",
    spark="CAST(FLOOR(EXTRACT(SECOND FROM :x) * 1000000 % :whole / :unit) AS BIGINT)",
)
_SAME_TYPE = Snippet(duckdb="cast_to_type(:value, :x)", spark="IF(FALSE, :x, :value)")

_FIELDS = {
    "Y": ("YYYY", "yyyy"),
    "y": ("YY", "yy"),
    "m": ("MM", "MM"),
    "d": ("DD", "dd"),
    "-d": ("FMDD", "d"),
    "H": ("HH24", "HH"),
    "I": ("HH12", "hh"),
    "M": ("MI", "mm"),
    "S": ("SS", "ss"),
    "f": ("US", "SSSSSS"),
    "A": ("FMDay", "EEEE"),
    "a": ("Dy", "EEE"),
    "B": ("FMMonth", "MMMM"),
    "b": ("Mon", "MMM"),
    "p": ("AM", "a"),
    "j": ("DDD", ""),
    "V": ("IW", ""),
    "G": ("IYYY", ""),
    "u": ("ID", ""),
    "-m": ("FMMM", "M"),
    **dict.fromkeys(("U", "W", "w"), ("", "")),
}
"""Each field of a format, as PostgreSQL and Spark write it. DuckDB uses BigQuery's letters."""
_FIELD = re.compile(r"%(-?E?[0-9*]?.)")


def mark_dates(tree: Node, is_date: Callable[[str], bool]) -> None:
    """Wrap the date columns of date functions in DATE(). PostgreSQL cannot give a result its argument's type."""
    aliases = {alias.alias.lower() for alias in tree.find_all(exp.Alias) if alias.parent_select is not tree.expression}
    for function in tree.find_all(exp.DateAdd, exp.DateSub, exp.DateTrunc):
        for column in list(function.this.find_all(exp.Column)):
            if (name := column.name.lower()) not in aliases and is_date(name):
                column.replace(exp.Date(this=column.copy()))


def _unit(node: Node | None) -> tuple[str, int]:
    """The name of a date part, and the day on which its weeks begin, with Sunday as 0."""
    name = node.name.upper() if node else "MONTH"
    if name in _DAYS:
        return "WEEK", _DAYS.index(name)
    return ("WEEK", 1) if name == "ISOWEEK" else (name, 0)


def _zone(zone: Node, dialect: Dialect) -> Node:
    """Translate a time zone. PostgreSQL reads an offset as POSIX does, with the opposite sign."""
    text = constant_text(zone) or ""
    if dialect is POSTGRES and (offset := re.fullmatch(r"(?:UTC)?([-+])([\d:]+)", text)):
        return exp.Literal.string(f"UTC{'-' if offset[1] == '+' else '+'}{offset[2]}")
    return zone


def _wall_clock(instant: Node, zone: Node | None, dialect: Dialect) -> Node:
    return _WALL_CLOCK(dialect, x=instant, zone=_zone(zone, dialect)) if zone else instant


def _instant(wall_clock: Node, zone: Node, dialect: Dialect) -> Node:
    return _INSTANT(dialect, x=wall_clock, zone=_zone(zone, dialect))


def _datetime(value: Node, dialect: Dialect) -> Node:
    return exp.cast(value, "timestampntz" if dialect is SPARK else "timestamp")


def _zones(node: Node, dialect: Dialect) -> Node | None:
    zone = node.args.get("zone")
    match node:
        case exp.AtTimeZone():
            return _wall_clock(node.this, zone, dialect)
        case exp.Date() if zone:
            return exp.cast(_wall_clock(node.this, zone, dialect), "date")
        case exp.CurrentDate() if node.this:
            return exp.cast(_wall_clock(exp.CurrentTimestamp(), node.this, dialect), "date")
        case exp.CurrentDatetime():
            return _datetime(_wall_clock(exp.CurrentTimestamp(), node.this, dialect), dialect)
        case exp.Datetime() if node.expression and is_text(node.expression):
            return _wall_clock(node.this, node.expression, dialect)
        case exp.TsOrDsToDatetime():
            return _datetime(node.this, dialect)
        case exp.TimestampFromParts() if dialect is SPARK:
            return _datetime(node, dialect)
        case exp.Timestamp() if zone and not _HAS_OFFSET.search(constant_text(node.this) or ""):
            return _instant(node.this, zone, dialect)
        case exp.UnixToTime() if dialect is DUCKDB and node.args.get("scale"):
            return _instant(node, exp.Literal.string("UTC"), dialect)
        case exp.UnixSeconds() if dialect is DUCKDB:  # It would round.
            return exp.UnixSeconds(this=_truncate(node.this, "SECOND", 0, dialect))
        case exp.DateFromUnixDate():
            return exp.cast(node, "date")
    return None


def _extract(node: Node, dialect: Dialect) -> Node | None:
    if not isinstance(node, exp.Extract) or node.this.name.upper() == "ISOWEEK":
        return None
    (unit, first), value = _unit(node.this), node.expression
    if unit == "WEEK":
        return _WEEK(dialect, x=value, day=_DAY_OF_WEEK(dialect, x=value), first=first)
    if unit in _MICROSECONDS:
        return _SECONDS(dialect, x=value, whole=10**6 * (60 if unit == "SECOND" else 1), unit=_MICROSECONDS[unit])
    if unit == "DAYOFYEAR":
        node.set("this", exp.var("DOY"))
    return exp.cast(value, "date") if unit == "DATE" else None


def _plus(value: Node, dialect: Dialect, *, months: Node | int = 0, days: Node | int = 0) -> Node:
    return _PLUS(dialect, x=value, months=months, days=days)


def _truncate(value: Node, unit: str, first: int, dialect: Dialect) -> Node:
    if unit == "ISOYEAR":
        return _plus(_truncate(value, "WEEK", 1, dialect), dialect, days=_WEEKS_INTO_THE_YEAR(dialect, x=value) * -7)
    if unit == "WEEK" and first != 1:
        moved = _plus(value, dialect, days=(shift := (1 - first) % 7))
        return _plus(_truncate(moved, unit, 1, dialect), dialect, days=-shift)
    # PostgreSQL would give a date a zone.
    value = _plus(value, dialect) if dialect is POSTGRES else value
    return exp.Anonymous(this="date_trunc", expressions=[exp.Literal.string(unit), value.copy()])


def _typed_like(result: Node, value: Node, unit: str, dialect: Dialect) -> Node:
    """Cast a result to the type of `value`."""
    if has_type(value, DType.DATE):
        return exp.cast(result, "date")
    if dialect is SPARK:  # The branch that is never taken widens the type to that of the value.
        result = _datetime(result, dialect) if unit in _WITHIN_A_DAY else exp.cast(result, "date")
    return _SAME_TYPE(dialect, value=result, x=value) if dialect in _SAME_TYPE else result


def _operand(function: Node, value: Node, dialect: Dialect) -> Node:
    """Cast a string argument to the type that the function is named after."""
    if not is_text(value):
        return value
    if function.key.startswith("datetime"):
        return _datetime(value, dialect)
    return exp.cast(value, "timestamptz" if function.key.startswith("timestamp") else "date")


def _calendar(node: Node, dialect: Dialect) -> Node | None:
    unit, first = _unit(node.args.get("unit")) if isinstance(node, exp.Func) else ("", 0)
    match node:
        case exp.DateTrunc() | exp.DatetimeTrunc() | exp.TimestampTrunc():
            value = _operand(node, node.this, dialect)
            if zone := node.args.get("zone"):
                return _instant(_truncate(_wall_clock(value, zone, dialect), unit, first, dialect), zone, dialect)
            return _typed_like(_truncate(value, unit, first, dialect), value, unit, dialect)
        case exp.LastDay() if unit == "WEEK" or unit in _MONTHS:
            start = _truncate(exp.cast(node.this, "date"), unit, first, dialect)
            return exp.cast(
                _plus(start, dialect, months=_MONTHS.get(unit, 0), days=6 if unit == "WEEK" else -1), "date"
            )
        case exp.LastDay():
            raise unsupported_on(f"LAST_DAY of the {unit}", dialect)
        case exp.DateAdd() | exp.DateSub() if unit in ("DAY", "WEEK", *_MONTHS):
            value = _operand(node, node.this, dialect)
            count = exp.cast(node.expression, "int") * (1 if isinstance(node, exp.DateAdd) else -1)
            months, days = count * _MONTHS.get(unit, 0), count * {"DAY": 1, "WEEK": 7}.get(unit, 0)
            moved = _plus(value, dialect, months=months, days=days)
            return moved if dialect is SPARK else _typed_like(moved, value, unit, dialect)
        case exp.TimestampAdd() | exp.TimestampSub() if unit == "DAY":  # Also where the clocks change.
            days = exp.cast(node.expression, "int") * (1 if isinstance(node, exp.TimestampAdd) else -1)
            return _PLUS_24_HOURS(dialect, x=_operand(node, node.this, dialect), days=days)
        case exp.TimestampDiff() | exp.DatetimeDiff() if dialect is POSTGRES:  # It would take the unit for a column.
            raise unsupported_on("TIMESTAMP_DIFF or DATETIME_DIFF", dialect)
        case exp.DateDiff() | exp.DatetimeDiff() if dialect is SPARK:  # It counts whole units, not boundaries.
            end, start = (
                _datetime(_truncate(one, unit, first, dialect), dialect) for one in (node.this, node.expression)
            )
            return exp.Anonymous(this="timestampdiff", expressions=[exp.var(unit), start, end])
    return None


def _dialect_field(field: str, dialect: Dialect) -> str:
    letters = field in _FIELDS and {DUCKDB: f"%{field}", POSTGRES: _FIELDS[field][0], SPARK: _FIELDS[field][1]}[dialect]
    if not letters:
        raise unsupported_on(f"%{field} in a time format", dialect)
    return letters


def _split_format(node: Node, dialect: Dialect) -> list[str]:
    """Split a time format into plain text and fields, which alternate."""
    if (text := constant_text(node.args.get("format"))) is None:
        raise unsupported_on("A time format that is not a constant", dialect)
    return _FIELD.split(_FIELD.sub(lambda field: {"%R": "%H:%M", "%e": "%-d"}.get(field[0], field[0]), text))


def _format_time(node: Node, dialect: Dialect) -> Node | None:
    """Format a time field by field, because PostgreSQL and Spark would take plain letters for fields."""
    if not isinstance(node, exp.TimeToStr):
        return None
    value = node.this
    if isinstance(value, exp.TsOrDsToTime) or (dialect is DUCKDB and not constant_text(node.args.get("format"))):
        return None
    if isinstance(value, exp.TsOrDsToDate | exp.TsOrDsToTimestamp):
        value = exp.cast(value.this, "date" if isinstance(value, exp.TsOrDsToDate) else "timestamptz")
    value = _wall_clock(value, node.args.get("zone"), dialect)
    function = {DUCKDB: "strftime", POSTGRES: "to_char", SPARK: "date_format"}[dialect]
    parts: list[Node] = []
    for place, piece in enumerate(_split_format(node, dialect)):
        if place % 2 == 0 or piece == "%":
            parts.append(exp.Literal.string(piece))
        elif piece == "Q":
            parts.append(exp.cast(exp.Extract(this=exp.var("QUARTER"), expression=value.copy()), "text"))
        else:
            parts.append(
                exp.Anonymous(this=function, expressions=[value.copy(), exp.convert(_dialect_field(piece, dialect))])
            )
    return exp.paren(exp.Concat(expressions=parts))


def _parse_time(node: Node, dialect: Dialect) -> Node | None:
    if not isinstance(node, exp.StrToDate | exp.StrToTime):
        return None
    text, zone = constant_text(node.args.get("format")) or "", node.args.pop("zone", None)
    if dialect is SPARK and "%y" in text:
        raise unsupported_on("A year of two digits", dialect)
    if dialect is POSTGRES:
        pieces = enumerate(_split_format(node, dialect))
        pattern = "".join(
            _dialect_field(one, dialect) if place % 2 else re.sub(r"\w+", r'"\g<0>"', one) for place, one in pieces
        )
        function = "to_date" if isinstance(node, exp.StrToDate) else "to_timestamp"
        result: Node = exp.Anonymous(this=function, expressions=[node.this, exp.Literal.string(pattern)])
    else:
        result = node.copy()
    if isinstance(node, exp.StrToDate):
        return result
    has_zone = re.search("%E?[zZ]", text)
    return _instant(result, zone, dialect) if zone and not has_zone else exp.cast(result, "timestamptz")


RULES = (_zones, _extract, _calendar, _format_time, _parse_time)
