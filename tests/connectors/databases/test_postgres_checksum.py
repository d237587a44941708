"""The checksum that PostgreSQL computes itself."""

import pyarrow as pa
import pytest

from tidebook.engines.opening import open_database
from tidebook.rows.tallies import add

from support.databases import only

pytestmark = only("postgresql", "pgbouncer")

EVERY_TYPE = {
    "int8": ("-1", "1"),
    "numeric": ("NaN", "1e100"),
    "numeric(10, 2)": ("-1.5", "1.5"),
    "float4": ("0.1", "NaN"),
    "float8": ("0.30000000000000004", "0.3"),
    "bool": ("t", "f"),
    "text": ("", " "),
    "text collate any_case": ("é", "É"),
    "char(3)": ("a", "b"),
    "bytea": (r"\x00ff", r"\x00"),
    "uuid": ("0" * 32, "0" * 31 + "1"),
    "json": ('{"a": 1}', '{"a":1}'),
    "jsonb": ("null", '"null"'),
    "xml": ("<a/>", "<b/>"),
    "date": ("2026-01-02", "infinity"),
    "time": ("01:02:03", "24:00"),
    "timetz": ("01:02+03", "01:02+04"),
    "timestamp": ("9999-01-02 00:00", "9999-01-02 00:00:00.000001"),
    "timestamptz": ("1800-01-02 00:00Z", "1800-01-02 00:00Z BC"),
    "interval": ("1 day", "24 hours"),
    "money": ("1000", "1001"),
    "inet": ("10.0.0.1", "10.0.0.1/8"),
    "bit(2)": ("01", "10"),
    "tsvector": ("a b", "a"),
    "tstzrange": ("[2026-01-02 00:00Z,)", "(2026-01-02 00:00Z,)"),
    "point": ("(0.30000000000000004,1)", "(0.3,1)"),
    "polygon": ("((0,0),(1,1),(1,0))", "((0,0),(1,0),(1,1))"),
    "mood": ("good", "bad"),
    "pair": ("(,)", r'("\\x01",2026-01-02)'),
    "positive": ("1", "2"),
    "int4[]": ("{1,2,3,4}", "{{1,2},{3,4}}"),
    "text[]": ("{NULL}", '{"NULL"}'),
    "timestamptz[]": ('{"2026-01-02 00:00Z"}', "{}"),
    "uuid[]": ("{" + "0" * 32 + "}", "{NULL}"),
    "mood[]": ("{good}", "{bad}"),
}
"""Two different values of each."""
OWN_TYPES = (
    "create type mood as enum ('good', 'bad')",
    "create type pair as (content bytea, day date)",
    "create domain positive as int check (value > 0)",
    "create collation any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
)


@pytest.fixture
def database(context):
    with open_database(context, "db") as opened:
        yield opened


def tallies(database, query):
    return database.native_tallies(query, pa.schema([]))


def checksum(database, *rows, source="(select) one"):
    """That of rows which are given as select lists."""
    query = " union all ".join(f"select {row}, 'u' as _unit from {source}" for row in rows)
    return tallies(database, query)["u"].checksum


def test_checksums_add_up_in_any_order(database):
    rows = "select {} as _unit, n, 'row ' || n as name from generate_series(1, 1000) n order by {}"
    parts = tallies(database, rows.format("nullif(n % 3, 2)::text", "n"))
    assert {unit: part.rows for unit, part in parts.items()} == {"0": 333, "1": 334}
    assert tallies(database, rows.format("case when n % 3 < 2 then 'u' end", "n desc")) == {"u": add(*parts.values())}
    assert tallies(database, "select 'u' as _unit where false") == {}


def test_a_checksum_depends_only_on_the_names_and_values_of_the_cells(database):
    original = checksum(database, "1 as a, 2 as b")
    for same in ("2 as b, 1 as a", '1 as "A", 2 as b', "1 as a, null::date as c, 2 as b, '' as _file, now() _valid_to"):
        assert checksum(database, same) == original
    others = [
        *(["2 as a, 1 as b"], ["1 as a, 2 as c"], ["1 as a"], ["1 as a, 1 as b"], ["2 as a, 2 as b"], ["null as a"]),
        *(["1 as a, 2 as b"] * 2, ["1 as a, 2 as b", "3, 4"], ["1 as a, 4 as b", "3, 2"], [f"{2**32} as a, 2 as b"]),
    ]
    assert len({original, *(checksum(database, *rows) for rows in others)}) == len(others) + 1
    assert checksum(database, "'x' as _file") == checksum(database, "null as a")


def test_widening_a_column_keeps_the_checksum(database):
    for values, kinds in [
        ("0, -1, 10, 32767", ["int2", "int4", "int8", "numeric(5, 0)", "numeric(38, 9)", "numeric"]),
        ("0, -0.5, 100.25, 10.1", ["numeric(5, 2)", "numeric(60, 30)", "numeric"]),
        ("0.1, 'NaN', 'infinity'", ["float4", "float8"]),
        ("'2026-01-02', '0001-01-01 BC', 'infinity'", ["date", "timestamp(0)", "timestamp", "timestamptz"]),
        ("'A0EEBC999C0B4EF8BB6D6BB9BD380A11'", ["uuid", "text", "varchar(40)"]),
        ("""'{"b":  1, "a": 1.0}', '"é"'""", ["json", "text"]),
    ]:
        rows = f"unnest(array[{values}]::{kinds[0]}[]) x"
        assert len({checksum(database, f"x::{kind}", source=rows) for kind in kinds}) == 1, kinds


def test_values_of_every_type_are_told_apart_under_any_settings(db, database):
    db(*OWN_TYPES, f"create table t (_unit text, {', '.join(f'c{n} {kind}' for n, kind in enumerate(EVERY_TYPE))})")
    cells = [(f"c{n}", value) for n, values in enumerate(EVERY_TYPE.values()) for value in values]
    db(
        "insert into t (_unit) values ('nulls')",
        *(f"insert into t (_unit, {name}) values ($${name} {value} $$, $${value}$$)" for name, value in cells),
    )
    found = tallies(database, "select * from t")
    assert len(set(found.values())) == len(cells) + 1
    settings = {
        "DateStyle": "German, DMY",
        "TimeZone": "Asia/Tokyo",
        "extra_float_digits": "-5",
        "bytea_output": "escape",
        "IntervalStyle": "postgres_verbose",
    }
    with database.transaction():
        for name, value in settings.items():
            database.execute(f"set local {name} = '{value}'")
        assert tallies(database, "select * from t") == found
        assert {name: database.fetch(f"show {name}")[0][0] for name in settings} == settings


def test_each_of_1600_columns_counts(db, database):
    kinds = ["int2", "numeric(3, 1)", "float4", "text"]
    db(
        f"create table t (_unit text, {', '.join(f'c{n} {kinds[n % 4]}' for n in range(1599))})",
        f"insert into t select unit{', 1' * 1599} from unnest(array['same', 'too', 'first', 'last']) unit",
        "update t set c0 = 2 where _unit = 'first'",
        "update t set c1598 = 2 where _unit = 'last'",
    )
    found = tallies(database, "select * from t")
    assert found["same"] == found["too"]
    assert len(set(found.values())) == 3


def test_the_checksums_in_stored_receipts_stay_valid(database):
    """If this fails, the checksum has changed, and needs a new tag."""
    row = (
        "-7 as n, 1.50 as price, 0.1::float8 as ratio, 'more than twelve bytes, é' as name, true as flag, "
        "date '2026-01-02' as day, timestamptz '2026-01-02 03:04:05.6Z' as at, array[1, 2] as list, '[1]'::jsonb doc"
    )
    assert checksum(database, row) == "pg1:c600ae458706d56c"
