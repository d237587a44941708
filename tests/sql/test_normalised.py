"""Which differences between two pieces of SQL are edits, and which are only formatting."""

import pytest

from tidebook.sql.statements import normalised


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("select a,b from s.t where x>=1", "SELECT A,\n  b -- it's ${b}\nFROM S.t /* all */ WHERE x >= 1;\n"),
        ("select ${a}, '${b}'", "/* ${c} */ select\t${a} , '${b}' ;"),
    ],
)
def test_formatting_is_no_edit(one, other):
    assert normalised(one, "duckdb") == normalised(other, "duckdb")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("select 'a  b'", "select 'a b'"),
        ("select 'a' -- x", "select 'A' -- x"),
        ('select "a"', 'select "A"'),
        ("select a b", "select ab"),
        ("select ${Region}", "select ${region}"),
        ("select '${format(date, 'MM')}'", "select '${format(date, 'mm')}'"),
        ("select ${n--1}", "select ${n--2}"),
        ("select 1 /*! + 1 */", "select 1 /*! + 2 */"),
    ],
)
def test_anything_else_is_an_edit(one, other):
    assert normalised(one, "mysql") != normalised(other, "mysql")
