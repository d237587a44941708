import json
import random

import pytest

from tidebook.formats import json_path, text

from support.effort import seeds

ROWS = [{"id": 1, "name": "Ann"}, {"id": 2, "name": ""}]
LINES = '{"id": 1, "name": "Ann"}\n{"id": 2, "name": ""}\n'


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.json", "\ufeff" + json.dumps(ROWS, indent=2), {}),
        ("a.json", json.dumps({"results": [{"items": ROWS}]}), {"records": "results.0.items"}),
        ("a.json", LINES, {}),
        ("a.jsonl", json.dumps(ROWS, indent=2), {}),
        ("a.jsonl", "\n" + LINES.replace("\n", "\r\n\r\n").strip(), {}),
        ("a.jsonl", "".join(json.dumps({"data": [row]}) + "\n" for row in ROWS), {"records": "data"}),
        ("a.dat", LINES.encode("utf-16"), {"format": "jsonl", "encoding": "utf-16"}),
    ],
)
def test_records_are_read_from_arrays_paths_and_lines(load, name, content, settings):
    assert load(name, content, **settings) == ROWS


def test_a_lone_object_is_one_row(load):
    assert load("a.json", json.dumps(ROWS[0])) == ROWS[:1]


@pytest.mark.parametrize(
    ("content", "settings", "named"),
    [
        ('[{"id": 1}, {"id": 2}', {}, "cut short"),
        ('[{"id": 1},\n{"id": 2},\n]', {}, "on line 3"),
        ('[{"id": NaN}]', {}, "`NaN` is not valid JSON, so make the source write null"),
        ('{"a": [{"id": "x\\ud83d"}]}', {"records": "a"}, "`\\ud83d` is half of a character"),
        ('[{"id": "x\\ud83d', {}, "cut short"),
        ('[{"id": "\\ud83é\\ude00"}]', {}, "not valid JSON"),
        ("", {}, "is empty"),
        ('{"page": {"items": [{"id": 1}]}}', {}, "`records: page.items`"),
        ('{"items": []}', {"records": "item"}, "Did you mean `items`?"),
        ('{"items": null}', {"records": "items"}, "not a list"),
        ('[{"a":' + "[" * 5000 + "]" * 5000 + "}]", {}, "nested deeper"),
    ],
    ids=range(11),
)
def test_a_bad_document_is_refused_with_the_cause(load, content, settings, named):
    assert named in load.refusal("a.json", content, **settings)


def test_a_line_with_what_only_looks_like_json_is_rejected_by_name(load):
    named = {
        "NaN": "NaN",
        "-Infinity": "-Infinity",
        '"\\ud83d"': "\\ud83d",
        '"\\ud83d\\ude00\\ude00 and on"': "\\ude00",
    }
    load.rejects("a.jsonl", '{"v": "NaN \\\\ud83d"}\n' + "".join(f'{{"v": {value}}}\n' for value in named))
    reasons = load.project.rows("select reason from t_rejects order by line")
    assert [reason.split("`")[1] for (reason,) in reasons] == list(named.values())


def test_a_broken_line_is_rejected_with_its_number(load):
    assert load.rejects("a.jsonl", '{"id": 1}\n\n{"id": \n{"id": 3}\n') == [(3, '{"id": ')]


@pytest.mark.parametrize("seed", seeds(3))
def test_an_array_survives_wherever_the_blocks_are_cut(load, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(text, "BLOCK", chance.randrange(50, 300))
    marks = ['"', "\\", "},{", "]", "[", ",", "é"]
    rows = [
        {"n": n, "text": "".join(chance.choices(marks, k=chance.randrange(9))), "inner": [{"a": n}, {"b": [1, 2]}]}
        for n in range(80)
    ]
    load("a.json", json.dumps(rows, ensure_ascii=False))
    assert load.project.rows("select n, text from t order by n") == [(row["n"], row["text"]) for row in rows]


def test_a_path_may_go_through_names_with_dots():
    assert bytes(json_path.Node(b'{"a": [0, {"@odata.next": 1.10}]}').find("a.-1.@odata.next")) == b"1.10"
    with pytest.raises(json_path.MissingPath, match="`a` is null"):
        json_path.Node(b'{"a": null}').find("a.b")
