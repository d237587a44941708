"""No row that may be totals is dropped or loaded in silence."""

import pytest

from tidebook.formats import text

from support.workbooks import xlsx

EAST, WEST = "East,Ann,1\nEast,Bo,2\n", "West,Cy,4\nWest,Di,8\n"
SUBTOTALS = {
    "labelled": f"{EAST}Subtotal,,3\n{WEST}Subtotal,,12\nGrand total,,15\n",
    "all called total": f"{EAST}Total,,3\n{WEST}Total,,12\n",
    "as Excel names them": f"{EAST}East Total,,3\n{WEST}West Total,,12\nGrand Total,,15\n",
    "in the second column": f"{EAST}East,Total,3\n{WEST}West,Total,12\n",
    "with no label": f"{EAST},,3\n{WEST},,12\n,,15\n",
    "at the top": f"Total,,15\n{EAST}{WEST}",
    "of single rows": "East,Ann,1\nEast,Bo,2\nEast Total,,3\nMid,Cy,4\nMid Total,,4\nWest,Di,8\nWest Total,,8\n",
}


@pytest.mark.parametrize(
    "content",
    [
        "brand,price\nShell,1.79\nTotal,1.79\n",
        "brand,price\nShell,2\nBP,0\nTotal,2\n",
        "b,c,n\nBP,UK,1\nEni,IT,2\nTotal,FR,3\n",
    ],
    ids=["one row above", "one figure above", "text of its own"],
)
def test_a_last_row_that_may_be_data_is_not_taken_for_totals(load, content):
    assert "`skip_last: 0`" in load.refusal("a.csv", content)
    assert len(load("a.csv", content, skip_last=0)) == content.count("\n") - 1


def test_one_row_proves_no_sum_in_a_sheet_or_a_fixed_width_file(load):
    cells = {"A1": "brand", "B1": "price", "A2": "Shell", "B2": 1.79, "A3": "Total", "B3": 1.79}
    assert "`skip_last: 0`" in load.refusal("a.xlsx", xlsx(Data=cells))
    assert "`skip_last: 0`" in load.refusal("a.txt", "Shell1.79\nTotal1.79\n", widths={"brand": 5, "price": 4})


@pytest.mark.parametrize("rows", SUBTOTALS.values(), ids=SUBTOTALS)
def test_subtotals_are_asked_about_and_can_be_dropped(load, rows):
    content = f"region,name,n\n{rows}"
    assert "`totals: drop`" in load.refusal("a.csv", content)
    assert "of totals, at line" in load.run("a.csv", content, totals="drop").text
    assert [row["n"] for row in load.table()] == [1, 2, 4, 8]


def test_dropping_totals_keeps_a_name_with_that_word_in_any_block(load, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 200)
    groups = (f"R{n},Soap,10\nR{n},Colgate Total,7\nR{n},Comb,1\nR{n} Total,,18\n" for n in range(30))
    rows = load("a.csv", "region,item,n\n" + "".join(groups), totals="drop")
    assert [row["n"] for row in rows] == [10, 7, 1] * 30


def test_only_a_job_with_a_rule_against_subtotals_is_not_asked(load):
    job = {"rules": {"positive": "total > 0"}}
    assert "`totals: drop`" in load.refusal("a.csv", "region,name,total\n" + SUBTOTALS["labelled"], job=job)
    job = {"rules": {"detail": "region not ilike '%total'"}, "tolerate": 5}
    load.run("a.csv", "region,name,n\n" + SUBTOTALS["labelled"], job=job, status=None, skip_last=1)
    assert len(load.table()) == 4


def test_a_row_named_total_that_adds_up_nothing_loads_with_a_notice(load):
    assert len(load("a.csv", "brand,price\nShell,1.79\nTotal,1.81\nBP,1.75\n")) == 3
    assert "`Total` in `brand`" in load.notices()[0]


def test_names_with_the_word_total_load_though_some_add_up_by_chance(load):
    rows = "".join(f"Soap,{n % 3}\nComb,1\nColgate Total,{n % 5}\n" for n in range(30))
    assert len(load("a.csv", f"item,n\n{rows}")) == 90
    assert load.notices() == []


def test_totals_above_a_skipped_note_are_not_loaded(load):
    assert len(load("a.csv", "name,n\nAnn,1\nBo,2\nTotal,3\nExported by Ann\n", skip_last=1)) == 2


@pytest.mark.parametrize(
    ("footer", "lines"),
    [("Total,(3)\n", 1), ("Total,3 kg\n", 1), ("Total,3\nAverage,1.5\n", 2), ("Total: 2 rows,\n", 1)],
)
def test_other_summaries_at_the_end_are_asked_about(load, footer, lines):
    assert f"`skip_last: {lines}`" in load.refusal("a.csv", f"name,n\nAnn,1\nBo,2\n{footer}")
