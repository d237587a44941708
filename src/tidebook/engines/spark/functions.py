"""Rewrites the DuckDB functions for which sqlglot's translation would give another result on Spark."""

import re
from typing import Any, TypeAlias

from sqlglot import exp

from tidebook.errors import Failure
from tidebook.sql.trees import fill_template, spark_array_agg

Node: TypeAlias = Any

ADVICE = "Rewrite it, or write Spark SQL and set `dialect: spark` on the compute."
# Spark cuts a fraction off. DuckDB rounds a decimal half up, and a double half to even.
_ROUNDED = """case
    when typeof(:x) like 'decimal%' then cast(round(cast(:x as decimal(38, 18))) as {kind})
    when typeof(:x) in ('double', 'float') then cast(rint(cast(:x as double)) as {kind})
    else cast(:x as {kind}) end"""
_EPOCH = "cast('1970-01-01' as timestamp_ntz)"
_SINCE_EPOCH = f"timestampdiff(microsecond, {_EPOCH}, cast(:x as timestamp_ntz))"
_MICROSECONDS = f"if(typeof(:x) = 'timestamp', unix_micros(cast(:x as timestamp)), {_SINCE_EPOCH})"
_WALL_CLOCK = f"convert_timezone('UTC', :zone, timestampadd(microsecond, unix_micros(cast(:x as timestamp)), {_EPOCH}))"
_INSTANT = f"timestamp_micros(timestampdiff(microsecond, {_EPOCH}, convert_timezone(:zone, 'UTC', :x)))"


def _spark(template: str, **nodes: Node) -> Node:
    return exp.paren(fill_template(template, "spark", **nodes))


def _refusal(what: str) -> Failure:
    return Failure(f"{what} would give another result on Spark than in DuckDB. {ADVICE}")


def _numbers(node: Node) -> Node | None:
    match node:
        case exp.Div() if not node.this.find(exp.Interval):
            return exp.Div(this=exp.cast(node.this, "double"), expression=node.expression)
        case exp.Avg(this=exp.Distinct(expressions=[value])):
            value.replace(exp.cast(value, "double"))
        case exp.Avg():
            return exp.Avg(this=exp.cast(node.this, "double"))
        case exp.Cast() if node.to.is_type("tinyint", "smallint", "int", "bigint") and not node.this.is_string:
            template = _ROUNDED.format(kind=node.to.sql("spark"))
            if isinstance(node, exp.TryCast):
                template = template.replace("cast(", "try_cast(")
            return fill_template(template, "spark", x=node.this)
        case exp.Log() if not node.expression:
            return _spark("log10(:x)", x=node.this)
    return None


def _times(node: Node) -> Node | None:
    if (
        isinstance(node, exp.Anonymous)
        and node.name.lower() in ("date_part", "datepart")
        and len(node.expressions) == 2
    ):
        part = re.sub(r"\W", "", node.expressions[0].name)
        node = fill_template(f"extract({part} from :x)", "duckdb", x=node.expressions[1])
        return _times(node) or node
    match node:
        case exp.TimestampTrunc() | exp.DateTrunc() if not node.this.is_string:
            # Spark's result always has a zone. The branch that is never taken gives it one only if the input has.
            return fill_template(f"if(false, :x, {_truncated(':x', node)})", "spark", x=node.this)
        case exp.DateDiff() if _unit(node) == "WEEK":
            return _spark(
                "datediff(cast(:end as date), cast(:start as date)) div 7", start=node.expression, end=node.this
            )
        case exp.DateDiff() if node.unit:  # Spark counts whole units, and DuckDB the boundaries between them.
            between = f"timestampdiff({_unit(node)}, {_truncated(':start', node)}, {_truncated(':end', node)})"
            return _spark(between, start=node.expression, end=node.this)
        case exp.Extract() if node.name.lower() in ("second", "seconds"):
            return _spark("floor(extract(second from :x))", x=node.expression)
        case exp.TimeToUnix():
            return _spark(f"{_MICROSECONDS} / 1e6", x=node.this)
        case exp.UnixToTime() if not node.args.get("scale"):
            return _spark("timestamp_seconds(:x)", x=node.this)
        case exp.Dayname() | exp.Monthname():
            return _spark(f"date_format(:x, '{'EEEE' if isinstance(node, exp.Dayname) else 'MMMM'}')", x=node.this)
        case exp.AtTimeZone():
            return _at_time_zone(node)
        case exp.TimeToStr() | exp.StrToTime():
            unlike = "%j|(?<!%)(?<!%-)[A-Za-z]" + "|%y" * isinstance(node, exp.StrToTime)
            if found := re.search(unlike, node.text("format")):
                raise _refusal(f"`{found[0]}` in the format of a time")
            return (
                exp.cast(node, "timestampntz")
                if isinstance(node, exp.StrToTime) and "%z" not in node.text("format")
                else None
            )
    return None


def _unit(node: Node) -> str:
    return re.sub(r"\W", "", node.text("unit")).upper().removesuffix("S")


def _truncated(value: str, node: Node) -> str:
    return f"cast(date_trunc('{_unit(node)}', {value}) as timestamp_ntz)"


def _at_time_zone(node: Node) -> Node:
    """Translate AT TIME ZONE, which removes a zone or adds one, depending on its operand's type.

    The result's type must be fixed here, so the operand is taken to have a zone unless the statement shows otherwise.
    """
    value, outer = node.this.unnest(), node.parent
    while isinstance(outer, exp.Paren):
        outer = outer.parent
    is_wall_clock = isinstance(value, exp.Cast) and value.to.is_type("timestampntz", "date")
    if is_wall_clock or isinstance(outer, exp.AtTimeZone):
        test, result = "typeof(:x) <> 'timestamp'", _INSTANT
    else:
        test, result = "typeof(:x) = 'timestamp'", _WALL_CLOCK
    message = exp.Literal.string("Before AT TIME ZONE, cast a time that has no zone to timestamp, and use it once.")
    return _spark(f"if({test}, {result}, raise_error(:message))", x=value, zone=node.args["zone"], message=message)


def _text(node: Node) -> Node | None:
    match node:
        case exp.DataType() if node.is_type("json", "uuid", "varchar", "char"):
            return exp.DataType.build("text")
        case exp.Left() | exp.Right() if not (node.expression.is_int and node.expression.to_py() >= 0):
            node.set("expression", _spark("if(:n < 0, length(:x) + :n, :n)", x=node.this, n=node.expression))
        case exp.Substring() if node.text("start") == "0" and (length := node.args.get("length")):
            node.set("length", exp.paren(length) - 1)
        case exp.Like() if "\\" in node.text("expression") and not isinstance(node.parent, exp.Escape):
            node.set("expression", exp.Literal.string(node.text("expression").replace("\\", "\\\\")))
        case exp.JSONExtract() if not isinstance(node.parent, exp.JSONExtract | exp.JSONExtractScalar | exp.Cast):
            return _spark("to_json(variant_get(try_parse_json(:x), :path))", x=node.this, path=node.expression)
        case exp.RegexpLike() | exp.RegexpExtract() | exp.RegexpExtractAll() | exp.RegexpSplit() | exp.RegexpReplace():
            if re.search(r"\[:\w+:\]", node.text("expression")) or node.args.get("flag") or node.args.get("parameters"):
                raise _refusal("A regular expression with options, or with a class such as [:digit:],")
            return _replacement(node) if isinstance(node, exp.RegexpReplace) else None
    return None


def _replacement(node: Node) -> Node:
    flags, replacement = node.args.get("modifiers"), node.args["replacement"]
    if not flags or flags.name != "g" or not replacement.is_string:
        raise Failure(
            "Spark's regexp_replace always replaces every match. Give it a plain replacement text and the option "
            "'g', or write Spark SQL and set `dialect: spark` on the compute."
        )
    text = re.sub(r"\\([0-9])", r"$\1", replacement.name.replace("$", r"\$"))
    return exp.Anonymous(this="regexp_replace", expressions=[node.this, node.expression, exp.Literal.string(text)])


def _lists(node: Node) -> Node | None:
    match node:
        case exp.Table(this=exp.GenerateSeries() as series):
            function = "range" if series.args.get("is_end_exclusive") else "generate_series"
            name = next(iter(node.alias_column_names), function)
            return exp.select(exp.Explode(this=series).as_(name, quoted=True)).subquery(node.alias or None)
        case exp.GenerateSeries() if not node.args.get("step"):  # Or Spark would count down to a lesser end.
            node.set("step", exp.Literal.number(1))
        case exp.ArrayAgg() if not isinstance(node.parent, exp.Window | exp.Filter):
            return spark_array_agg(node.this, ignoring_nulls=False)
        case exp.ArrayAgg(this=exp.Order()):
            raise _refusal("An ordered list with a filter or a window")
        case exp.ArgMax() | exp.ArgMin():  # DuckDB passes over rows whose value is null.
            node.set("expression", _spark("if(:x is null, null, :by)", x=node.this, by=node.expression))
    return None


RULES = (_numbers, _times, _text, _lists)
