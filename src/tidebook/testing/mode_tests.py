"""The tests of each write mode but `replace`, for the destinations that declare it."""

import itertools
import random
from collections.abc import Sequence
from typing import Any

import pytest

from tidebook.testing.harness import LoadJob, LoadTests, needs_mode


def deliver_days(load: LoadJob, *days: Sequence[tuple[Any, ...]]) -> None:
    """Write a file for each day, from rows of `id`, `v` and perhaps `at`."""
    for day, rows in enumerate(days, 1):
        load.deliver(day, *(dict(zip(("id", "v", "at"), row, strict=False)) for row in rows))


class ModeTests(LoadTests):
    """What `merge`, `append`, `overwrite` and `history` do with the rows that a table already has."""

    @needs_mode("merge")
    def test_merge_keeps_the_later_windows_row_in_whatever_order_they_commit(self, load: LoadJob) -> None:
        load.configure(days=3, to={"key": "id"})
        deliver_days(load, [(1, "a"), (2, "a"), (4, "a"), (4, "last")], [(1, "b"), (3, "b")], [(3, "c")])
        for day in (3, 1, 2, 1):
            load.redo(day)
            load.verify()
        assert load.rows("id", "v") == [(1, "b"), (2, "a"), (3, "c"), (4, "last")]

    @needs_mode("merge")
    def test_merge_prefers_the_greater_newest_column(self, load: LoadJob) -> None:
        load.configure(days=2, to={"key": "id", "newest": "at"})
        first = [(1, "wins", 10.5), (1, "older", 9), (2, "tie", 5), (3, "dated", 1), (4, "undated", None)]
        deliver_days(load, first, [(1, "older", 9.5), (2, "later window", 5), (3, "undated", None), (4, "dated", 1)])
        for day in (1, 2, 1):
            load.redo(day)
        assert load.rows("id", "v") == [(1, "wins"), (2, "later window"), (3, "dated"), (4, "dated")]
        load.verify()

    @needs_mode("merge")
    def test_a_unit_does_not_lose_to_its_own_earlier_row(self, load: LoadJob) -> None:
        load.configure(to={"key": "id", "newest": "at"})
        deliver_days(load, [(1, "wrong", 2030)])
        load.run()
        deliver_days(load, [(1, "corrected", 2024)])
        load.redo(1)
        assert load.rows("id", "v") == [(1, "corrected")]
        load.verify()

    @needs_mode("merge")
    def test_newest_compares_text_only_if_it_is_declared_as_text(self, load: LoadJob) -> None:
        load.configure(to={"key": "id", "newest": "at"})
        deliver_days(load, [(1, "a", "v9"), (1, "b", "v10")])
        assert "`columns: {at: " in load.run(status=1).text
        load.configure(to={"key": "id", "newest": "at"}, columns={"AT": "text"})
        load.run()
        assert load.rows("v") == [("a",)]

    @needs_mode("merge")
    def test_merge_tells_apart_keys_that_differ_only_in_case_or_spaces(self, load: LoadJob) -> None:
        load.configure(days=2, to={"key": ["id", "v"]})
        deliver_days(load, [(1, "a"), (1, "A")], [(1, "a "), (1, "a"), (1, "á")])
        load.run()
        assert load.rows("v") == [("A",), ("a",), ("a ",), ("á",)]

    @needs_mode("merge")
    def test_merges_at_once_lose_and_double_nothing(self, load: LoadJob) -> None:
        load.configure(days=4, to={"key": "id"}, threads=4)
        deliver_days(load, *([(id, f"day {day}") for id in range(day * 50, day * 50 + 100)] for day in range(4)))
        load.run()
        assert load.rows("id", "v") == [(id, f"day {min(id // 50, 3)}") for id in range(250)]
        load.verify()

    @needs_mode("merge")
    def test_repair_under_merge_restores_a_damaged_row(self, load: LoadJob) -> None:
        load.configure(days=2, to={"key": "id", "newest": "at"})
        deliver_days(load, [(1, "a", 1), (2, "a", 1)], [(2, "b", 2)])
        load.run()
        load.destination.damage()
        load.verify(status=1)
        load.verify("--repair")
        assert load.rows("id", "v") == [(1, "a"), (2, "b")]

    @needs_mode("append")
    def test_append_adds_the_rows_of_each_run_once(self, load: LoadJob) -> None:
        load.configure(to={"mode": "append"})
        deliver_days(load, [(1, "a")])
        load.run()
        load.run()
        assert load.rows("id") == [(1,)]
        load.redo(1)
        assert load.rows("id") == [(1,), (1,)]
        load.verify()

    @needs_mode("overwrite")
    def test_overwrite_holds_the_latest_window_alone(self, load: LoadJob) -> None:
        load.configure(days=3, to={"mode": "overwrite"})
        deliver_days(load, [(1, "a")], [(2, "b")], [])
        for day in (1, 2, 1):
            load.redo(day)
        assert "allow_empty" in load.redo(3, status=1).text
        assert load.rows("id") == [(2,)]
        load.configure(days=3, to={"mode": "overwrite", "allow_empty": True})
        for day in (3, 2):
            load.redo(day)
        assert load.rows("id") == []
        load.verify()

    @needs_mode("history")
    def test_history_makes_no_version_for_another_spelling_or_label(
        self, load: LoadJob, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setenv("TIDEBOOK_KEY", old_key := "the-first-key-of-this-test-0123456789")
        derive = {"day": "${window.start.date}", "at": "now()", "late": "due < ${window.start.date}"}
        load.configure(days=3, to={"key": "id", "mode": "history"}, derive=derive, encrypt=["mail"])
        same, reordered = {"x": 1, "y": [{"a": 1, "b": 2}]}, {"y": [{"b": 2, "a": 1}], "x": 1}
        stories: dict[str, list[Any]] = {
            "same": [same, reordered, same],
            "resumes": [same, {"x": 2}, reordered],
            "begins earlier": [{"x": 2}, reordered, same],
            "list order": [{"x": [1, 2]}, {"x": [2, 1]}, {"x": [2, 1]}],
            "gets late": [same, same, same],
        }
        for day in range(3):
            rows = [{"id": id, "v": days[day], "mail": "a@b.c", "due": "2027-01-01"} for id, days in stories.items()]
            load.deliver(day + 1, *rows[:-1], rows[-1] | {"due": "2026-01-02"})
        load.redo(1)
        monkeypatch.setenv("TIDEBOOK_KEY", f"the-second-key-of-this-test-0123456789,{old_key}")
        load.redo(3)
        load.redo(2)
        starts = {"begins earlier": "12", "gets late": "13", "list order": "12", "resumes": "123", "same": "1"}
        assert [
            (id, start[:10], day, file) for id, start, day, file in load.rows("id", "_valid_from", "day", "_file")
        ] == [
            (id, f"2026-01-0{day}", f"2026-01-0{day}", f"in/2026-01-0{day}.jsonl")
            for id in starts
            for day in starts[id]
        ]
        load.verify()

    @needs_mode("history")
    def test_history_makes_no_version_for_a_map_in_another_order(self, load: LoadJob) -> None:
        maps = ("map {'a': 1, 'b': 2}", "map {'b': 2, 'a': 1}", "map {'a': 2, 'b': 1}")
        sql = f"select 1 as id, [{', '.join(maps)}][day(${{window.start.date}}::date)] as m"
        load.configure(days=3, to={"key": "id", "mode": "history"}, source={"sql": sql})
        load.run()
        assert [start[:10] for (start,) in load.rows("_valid_from")] == ["2026-01-01", "2026-01-03"]

    @needs_mode("history")
    def test_history_is_the_same_in_whatever_order_windows_commit(self, load: LoadJob) -> None:
        """Every sequence of two values or none over four days, each under a key of its own."""
        stories = dict(enumerate(itertools.product(["a", None, "absent"], repeat=4)))
        load.configure(days=4, to={"key": "id", "mode": "history"})
        seeded = random.Random(5)
        deliver_days(
            load,
            *(
                [(id, seeded.choice(["a", None, "x"])) for id in stories if stories[id][day] != "absent"]
                for day in range(4)
            ),
        )
        load.run()
        deliver_days(
            load, *([(id, days[day]) for id, days in stories.items() if days[day] != "absent"] for day in range(4))
        )
        for day in (4, 1, 3, 2, 3):
            load.redo(day)

        expected = []
        for id, days in stories.items():
            seen = [(value, f"2026-01-0{day}") for day, value in enumerate(days, 1) if value != "absent"]
            starts = [next(run) for _, run in itertools.groupby(seen, key=lambda pair: pair[0])]
            ends = [start for _, start in starts[1:]] + [None]
            expected += [(id, start, end, value) for (value, start), end in zip(starts, ends, strict=False)]
        found = load.rows("id", "_valid_from", "_valid_to", "v")
        assert [(id, start[:10], end and end[:10], value) for id, start, end, value in found] == expected
        load.verify()
