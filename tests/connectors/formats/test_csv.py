import csv
import io
import json
import random

import pytest

from tidebook.formats import text

from support.effort import seeds

CLEAN = [{"id": 1, "name": "Ann", "amount": 10}, {"id": 2, "name": "Bo Li", "amount": 20}]

SAVED_AS = {
    "semicolons": "id;name;amount\n1;Ann;10\n2;Bo Li;20\n",
    "tabs": "id\tname\tamount\n1\tAnn\t10\n2\tBo Li\t20\n",
    "bars": "id|name|amount\n1|Ann|10\n2|Bo Li|20",
    "excel hint": "sep=;\r\nid;name;amount\r\n1;Ann;10\r\n2;Bo Li;20\r\n",
    "old mac line ends": "id,name,amount\r1,Ann,10\r2,Bo Li,20\r",
    "byte order mark": '\ufeff"id","name","amount"\n"1","Ann","10"\n"2","Bo Li","20"\n\x1a',
    "blank rows": "\n\nid,name,amount\n\n1,Ann,10\n,,\n  \n2,Bo Li,20\n,,\n\n",
    "trailing separators": "id,name,amount,\n1,Ann,10,\n2,Bo Li,20,\n",
    "trailing separators on rows": "id,name,amount\n1,Ann,10,\n2,Bo Li,20,,\n",
    "trailing separator on header": "id,name,amount,\n1,Ann,10\n2,Bo Li,20\n",
    "empty first column": ",id,name,amount\n,1,Ann,10\n,2,Bo Li,20\n",
    "spaces": " id , name , amount\n 1 , Ann , 10\n2,\tBo Li,20 \n",
    "spaces round quotes": 'id, "name", amount\n1, "Ann" , 10\n2, "Bo Li", 20\n',
    "title": "Sales report\nMarch, 2026\n\nid,name,amount\n1,Ann,10\n2,Bo Li,20\n",
    "padded title": "Sales report;;\n;;\nid;name;amount\n1;Ann;10\n2;Bo Li;20\n",
    "comment": "# exported nightly\nid,name,amount\n1,Ann,10\n2,Bo Li,20\n",
    "totals": "id,name,amount\n1,Ann,10\n2,Bo Li,20\n\nTotal,,30\n",
    "files joined with a gap": "id,name,amount\n1,Ann,10\n\nid,name,amount\n2,Bo Li,20\n",
    "joined files": "\ufeffid,name,amount\n1,Ann,10\n\ufeffid,name,amount\n2,Bo Li,20\n",
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_people_save_it_loads_like_a_clean_one(load, content):
    assert load("a.csv", content) == CLEAN


DOUBTFUL = {
    "totals that do not add up": ("id,name,amount\n1,Ann,10\n2,Bo,20\nTotal,,31\n", "skip_last"),
    "totals with no label": ("name,amount\nAnn,10\nBo,20\n,30\n", "skip_last"),
    "a note": ("name,amount\nAnn,10\nBo,20\n,\nExported by Ann,\n", "skip_last"),
    "a footer": ("name,amount\nAnn,10\nBo,20\n(2 rows)\n", "skip_last"),
    "a title or one column": ("name\nSmith, John\nDoe, Jane\n", "skip: 1"),
    "two tables": ("kind,n\na,1\n\nid,name,amount\n1,Ann,10\n2,Bo,20\n", "skip: 3"),
    "a wide preamble": ("Account;DE123\nPeriod;January\n\nDate;Amount\n2024-01-01;5,50\n2024-01-02;6,00", "skip: 3"),
    "a preamble with a figure": ("Account;Main\nBalance;5,00\n\nDate;Amount\n2024-01-01;5,50\n", "skip: 3"),
    "a preamble with no gap": ("Account;DE1\nPeriod;May\nDate;Amount\n2024-05-01;5,50\n2024-05-02;6,00", "skip: 2"),
    "thousands or decimals among semicolons": ("Artikel;Menge\nA;1.200\nB;950\nC;12.500\n", "`decimal"),
    "no header": ("1,Ann,10\n2,Bo,20\n", "names"),
    "two separators": ("name;price, net\nAnn;1,5\n", "separator"),
    "joined files whose columns differ in order": ("a,b\nx,y\nb,a\ny,x\n", "line 3 has the columns' names in another"),
    "json lines": ('{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n', "holds JSON"),
    "utf-8 with a stray byte": ("name\nZoë\n".encode() + b"\xff\n", "0xFF on line 3. Get it again"),
    "an unclosed quote": ('id,name\n1,"Ann\n2,"Bo"\n', "quote is not closed"),
    "a file cut inside a quote": ('id,name\n1,"Ann"\n2,"B', "quote is not closed"),
    "a file cut inside a row": ("id,name,amount\n1,Ann,10\n2,B", "cut short"),
    "other bytes": ("id,name\n1,José\n".encode("cp1252"), "0xE9 on line 2. Set `encoding: cp1252` if `José`"),
    "utf-16 with no mark": ("id,name\n1,Ann\n".encode("utf-16-be"), "`encoding: utf-16-be`"),
    "nothing at all": ("", "allow_empty"),
    "a web page": ("<!DOCTYPE html>\n<p>Sign in</p>\n", "web page"),
    "too many columns": (",".join(f"c{n}" for n in range(20_000)) + "\n", "2,000 columns"),
}


@pytest.mark.parametrize(("content", "named"), DOUBTFUL.values(), ids=DOUBTFUL)
def test_a_doubtful_file_is_refused_with_the_cause(load, content, named):
    assert named in load.refusal("a.csv", content)


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("x,y,z\nid,name,amount\n1,Ann,10\n2,Bo Li,20\nTotal,,99\n\nThe end\n", {"skip": 1, "skip_last": 2}),
        ("1,Ann,10\n2,Bo Li,20\n", {"names": ["id", "name", "amount"]}),
        ("id~name~amount\n1~'Ann'~10\n2~Bo Li~20\n", {"separator": "~", "quote": "'"}),
        ("id,name,amount\n1,Ann,10\n2,Bo Li,20\n".encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_settings_settle_the_doubt(load, content, settings):
    assert load("a.csv", content, **settings) == CLEAN


def test_a_row_with_too_many_values_is_rejected_with_its_line(load):
    assert "line 2" in load.refusal("a.csv", "a,b\n3,4,5\n")
    assert load.project.rows("select line, raw from t_rejects") == [(2, "3,4,5")]


def test_lines_are_counted_through_titles_blanks_and_quoted_line_ends(load):
    content = 'Title\n\na,b\n1,"x\ny"\n\n2\n3,z\n4,z,z\n5,z\n'
    assert load.rejects("a.csv", content) == [(7, "2"), (9, "4,z,z")]


def test_lines_are_counted_through_a_block_with_no_rows(load, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 20)
    assert load.rejects("a.csv", "a,b\n1,x\n" + ",\n" * 40 + "2,y,z\n") == [(43, "2,y,z")]


@pytest.mark.parametrize(("line", "settings"), [('x","y\n', {}), ("\\\n", {"escape": "\\"})])
def test_a_broken_record_of_very_many_lines_is_refused(load, line, settings):
    """It took minutes while each line began another search for the record's end."""
    assert "line 3: A quote is not closed" in load.refusal("a.csv", "a,b\n1,2\n" + line * 40_000, **settings)


def test_a_row_that_breaks_a_rule_has_its_true_line(load):
    load.refusal("a.csv", 'a,b\n1,"x\r\ny"\n\n-2,z\n', job={"rules": {"positive": "a > 0"}})
    assert load.project.rows("select line from t_rejects") == [(5,)]


def test_an_unquoted_separator_is_not_taken_for_a_trailing_one(load):
    content = "name,city,note\nAnn,Oslo,\nSmith, John,Rome,\nBo,Bern,late\n"
    assert load.rejects("a.csv", content) == [(3, "Smith, John,Rome,")]


def test_quotes_keep_spaces(load):
    rows = load("a.csv", 'a,b\n" x ",y\n"",y\n,y\n5" pipe,y\n"say ""hi""",y\n')
    assert [row["a"] for row in rows] == [" x ", None, None, '5" pipe', 'say "hi"']


def test_quotes_can_be_ordinary_text(load):
    assert load("a.tsv", 'a\tb\n"Big" Joe\t"x\n', quote="none") == [{"a": '"Big" Joe', "b": '"x'}]


def test_a_last_row_that_only_mentions_total_is_data(load):
    assert len(load("a.csv", "film,year\nAlien,1979\nHeat,1995\nTotal Recall,1990\n")) == 3


def test_a_column_with_values_and_no_name_is_kept(load):
    assert load("a.csv", ",name\n0,Ann\n") == [{"column_1": 0, "name": "Ann"}]


def test_marks_in_a_single_column_do_not_split_it(load):
    assert [row["name"] for row in load("a.csv", "name\na\nb;c\nd\ne\n")] == ["a", "b;c", "d", "e"]


def test_in_a_single_column_a_value_may_equal_the_name(load):
    assert load("a.csv", "name,\nAnn,\n\nname,\n") == [{"name": "Ann"}, {"name": "name"}]


def test_a_header_alone_makes_an_empty_table(load):
    assert load("a.csv", "id,name\n") == []
    assert load.project.rows("select count(id), count(name) from t") == [(0, 0)]


def test_decimal_commas_and_date_spellings_follow_the_settings(load):
    load("a.csv", "day;amount\n01.02.2026;1.234,5\n", decimal=",", thousands=".", date_format="dd.MM.yyyy")
    assert load.project.rows("select month(day), amount * 10 = 12345 from t") == [(2, True)]


def test_dates_that_could_be_day_first_or_month_first_are_never_guessed(load):
    assert "date_format" in load.refusal("a.csv", "id,day\n1,01/02/2026\n2,03/04/2026\n")


@pytest.mark.parametrize("first", ["", "0|plain|0\n" * 70], ids=["near the top", "further down"])
def test_a_backslash_escape_is_asked_for_and_read(load, first):
    content = "id|name|n\n" + first + r'1|"a \"big\" box"|3' + "\n"
    assert r'`escape: "\\"`' in load.refusal("a.csv", content)
    assert load("a.csv", content, escape="\\")[-1] == {"id": 1, "name": 'a "big" box', "n": 3}


@pytest.mark.parametrize("blank", ["", "\n"], ids=["regular", "with a blank line"])
def test_an_escape_is_text_before_an_ordinary_character(load, blank):
    lines = ["v,n", r'"C:\temp\\",\N', r"a\,b,2", r'"a ""b"" \"c\"",3', r"5\" pipe,4"]
    rows = load("a.csv", "\n".join(lines) + "\n" + blank, escape="\\")
    assert [tuple(row.values()) for row in rows] == [("C:\\temp\\", None), ("a,b", 2), ('a "b" "c"', 3), ('5" pipe', 4)]


@pytest.mark.parametrize(
    ("content", "separator"),
    [
        ('id name amount\n1 Ann 10\n2 "Bo Li" 20\n', "whitespace"),
        (' id  name     amount\n  1  Ann          10 \n  2  "Bo Li"      20\n', "whitespace"),
        ("id~name~amount\n1~Ann~10\n2~Bo Li~20\n", "~"),
    ],
)
def test_a_file_that_reads_as_one_column_names_its_separator_until_that_is_set(load, content, separator):
    assert "`separator: " in load.run("a.txt", content).text
    [notice] = load.notices()
    assert separator in notice
    load.configure("a.txt", separator=separator)
    load.project("run", "--full")
    assert (load.table(), load.notices()) == (CLEAN, [])


def test_single_quotes_that_stay_in_the_names_get_a_notice(load):
    assert """`quote: "'"`""" in load.run("a.csv", "'id','name'\n1,'Ann'\n").text


def test_columns_that_are_lined_up_with_spaces_are_read(load):
    assert load("a.txt", "  a   b\r\n  1  20 \r\n 30\t4\r\n", separator="whitespace") == [
        {"a": 1, "b": 20},
        {"a": 30, "b": 4},
    ]


@pytest.mark.parametrize("seed", seeds(4))
def test_any_values_survive_wherever_the_blocks_are_cut(load, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(text, "BLOCK", chance.randrange(200, 400))
    pieces = ["a", "é", "😀", ",", '"', "\n", "\r\n", " x", ";"]
    rows = [[n, *(f"v{''.join(chance.choices(pieces, k=chance.randrange(6)))}v" for _ in "ab")] for n in range(150)]
    buffer, ragged = io.StringIO(), []
    writer = csv.writer(buffer, lineterminator=chance.choice(["\n", "\r\n"]))
    writer.writerow(["n", "a", "b"])
    for row in rows:
        writer.writerow(row)
        if row[0] % 40 == 39:
            ragged.append((buffer.getvalue().count("\n") + 1, "x,y"))
            writer.writerow("xy")
    assert load.rejects("a.csv", buffer.getvalue(), separator=",") == ragged
    assert load.project.rows("select n, a, b from t order by n") == list(map(tuple, rows))


@pytest.mark.parametrize(("setting", "mark"), [("for_spreadsheet: false", ""), ("for_spreadsheet: true", "'")])
def test_formulas_are_disarmed_only_for_a_spreadsheet(project, setting, mark):
    texts = ["=1+1", "+a", "-a,b", "@a", "\ta", "\ra"]
    project.write("in.json", json.dumps([{"=t": value, "n": -1.5} for value in [*texts, "a=b", None]]))
    project.configure(f"jobs: {{copy: {{from: {{files: in.json}}, to: {{files: out.csv, {setting}}}}}}}")
    project("run")
    with (project.root / "out.csv").open(newline="") as written:
        header, *rows = csv.reader(written)
    assert header[:2] == [f"{mark}=t", "n"]
    assert [row[:2] for row in rows] == [[value, "-1.5"] for value in [*(mark + each for each in texts), "a=b", ""]]
    project("verify")


@pytest.mark.parametrize("formula", ["=1+1", " =A1", "@SUM(A1)", "-2+3+cmd|' /C calc'!A0"])
def test_by_default_no_formula_is_written_and_no_text_is_changed(project, formula):
    texts = ["+49 (30) 1234", "-", "-5", "@ann", "- see (a)", "=", "a=b"]
    project.write("in.json", json.dumps([{"t": text} for text in texts]))
    project.configure("jobs: {copy: {from: {files: in.json}, to: {files: out.csv}}}")
    project("run")
    project.write("in.json", json.dumps([{"t": formula}]))
    assert "`for_spreadsheet: true`" in project("run", status=1).text
    assert project.lines("out.csv") == ["t", *texts]


def test_a_question_about_the_header_quotes_no_value_of_a_job_that_hashes(load):
    said = load.refusal("a.csv", "987654320,Ann\n987654321,Bo\n", job={"derive": {"ssn": "sha256(ssn)"}})
    assert "looks like data" in said
    assert "987654320" not in said
