"""What `plan` and `run` make of each `window` key, `cooldown` and `for_each`."""

import pytest

pytestmark = pytest.mark.usefixtures("any_ledger")


def job(project, keys, more=""):
    project.configure(f"jobs:\n  j:\n    shell: 'true'\n    {keys}\n    {more}\n")


def starts(project, now, *args):
    return [unit["start"] for unit in project.json("plan", "j", "--now", now, *args)]


def reasons(project, now):
    return {unit["start"][:10]: unit["reason"] for unit in project.json("plan", "j", "--now", now)}


@pytest.mark.parametrize(("day", "hours"), [("2025-03-30", 23), ("2025-10-26", 25)])
def test_a_day_when_clocks_change_has_each_of_its_hours_once(project, day, hours):
    job(project, f"window: {{start: {day}, end: {day}, every: hour, timezone: Europe/Berlin}}")
    assert len({unit["unit"] for unit in project.json("plan", "j")}) == hours
    assert len(project.json("run", "j")["jobs"][0]["units"]) == hours
    assert project.json("plan", "j") == []


def test_months_from_the_31st_come_back_to_the_31st(project):
    job(project, "window: {start: 2024-01-31, every: month}")
    assert [start[:10] for start in starts(project, "2024-05-01")] == ["2024-01-31", "2024-02-29", "2024-03-31"]


def test_a_day_follows_the_calendar_and_24_hours_do_not(project):
    job(project, "window: {start: 2025-03-30, every: P1D, timezone: Europe/Berlin}")
    assert starts(project, "2025-04-01T12:00")[1] == "2025-03-31T00:00:00+02:00"
    project.edit("P1D", "PT24H")
    assert starts(project, "2025-04-01T12:00")[1] == "2025-03-31T01:00:00+02:00"


def test_grace_reruns_a_window_until_it_was_loaded_that_long_after_its_end(project):
    job(project, "window: {start: 2020-01-01, every: day, grace: P3D}")
    project("run", "--now", "2020-01-15")
    assert reasons(project, "2020-01-16") == {
        "2020-01-12": "in grace",
        "2020-01-13": "in grace",
        "2020-01-14": "in grace",
        "2020-01-15": "new",
    }


def test_a_window_left_in_grace_gets_one_last_run_however_late(project):
    job(project, "window: {start: 2020-01-01, end: 2020-01-02, grace: P1D}")
    project("run", "--now", "2020-01-03")
    assert reasons(project, "2020-06-01") == {"2020-01-02": "in grace"}
    project("run", "--now", "2020-06-01")
    assert reasons(project, "2020-06-02") == {}


def test_an_open_window_runs_again_until_it_has_closed(project):
    job(project, "window: {start: 2026-01-01, open: true}")
    project("run", "--now", "2026-01-02T08:00")
    assert reasons(project, "2026-01-02T09:00") == {"2026-01-02": "open"}
    project("run", "--now", "2026-01-03T01:00")
    assert reasons(project, "2026-01-03T02:00") == {"2026-01-03": "open"}


def test_a_date_as_end_includes_its_day_and_a_time_cuts_the_last_window(project):
    job(project, "window: {start: 2026-01-01, end: 2026-01-03}")
    assert len(starts(project, "2026-06-01")) == 3
    project.edit("2026-01-03", "'2026-01-03T06:00'")
    assert project.json("plan", "j", "--now", "2026-06-01")[-1]["end"] == "2026-01-03T06:00:00Z"


def test_relative_edges_are_rounded_down(project):
    job(project, "window: {start: P3D, end: P1D}")
    assert starts(project, "2026-01-10T15:30") == ["2026-01-07T00:00:00Z", "2026-01-08T00:00:00Z"]
    job(project, "window: {start: P10D, every: week}")
    assert starts(project, "2026-01-15") == ["2026-01-05T00:00:00Z"]


@pytest.mark.parametrize(
    "window",
    [
        "{start: 2026-01-01, every: [{every: month, end: P3D}, {every: day}]}",
        "[{start: 2026-01-01, end: P3D, every: month}, {start: P3D, every: day}]",
    ],
)
def test_days_that_age_into_the_coarse_range_are_not_done_again(project, window):
    job(project, f"window: {window}")
    assert list(reasons(project, "2026-03-05")) == ["2026-01-01", "2026-02-01", *(f"2026-03-0{n}" for n in range(1, 5))]
    for now in ("2026-03-05", "2026-04-02"):
        project("run", "--now", now)
    assert list(reasons(project, "2026-04-05")) == ["2026-04-02", "2026-04-03", "2026-04-04"]


def test_every_none_goes_from_the_watermark_to_now_also_after_a_failure(project):
    project.configure("""
        jobs:
          j:
            window: {start: 2026-01-01, every: none}
            shell: test ! -e broken; echo ${window.start} ${window.end} >> done
    """)
    project("run", "--now", "2026-01-05T10:00")
    project.write("broken", "")
    project("run", "--now", "2026-01-06T10:00", status=1)
    (project.root / "broken").unlink()
    project("run", "--now", "2026-01-07T10:00")
    project("backfill", "j", "--start", "2026-01-06", "--end", "2026-01-20", "--now", "2026-01-30")
    first, second = "2026-01-01T00:00:00Z 2026-01-05T10:00:00Z", "2026-01-05T10:00:00Z 2026-01-07T10:00:00Z"
    assert project.lines("done") == [first, second, second]
    assert project.json("status", "--now", "2026-01-07T10:00")["jobs"][0]["gaps"] == []


@pytest.mark.parametrize(
    "window",
    ["", "window: {start: 2026-01-01, end: 2026-01-01, grace: P9D}", "window: {start: 2026-01-01, every: none}"],
)
def test_a_unit_that_succeeded_is_left_alone_during_its_cooldown(project, window):
    job(project, "cooldown: PT6H", window)
    project("run", "--now", "2026-01-02T00:00")
    assert starts(project, "2026-01-02T05:59") == []
    assert len(starts(project, "2026-01-02T06:00")) == 1


def test_for_each_multiplies_lists_and_ranges_with_both_ends(project):
    months = "{from: 2011-09-01, to: 2011-11-01, step: P1M, format: yyyyMM}"
    job(project, f"for_each: {{country: [NO, 007], shard: {{from: 0, to: 1}}, month: {months}}}")
    keys = [unit["key"] for unit in project.json("plan", "j")]
    assert len(keys) == 12
    assert {name: sorted({key[name] for key in keys}) for name in keys[0]} == {
        "country": ["007", "NO"],
        "month": ["201109", "201110", "201111"],
        "shard": ["0", "1"],
    }


def test_a_new_key_gets_its_whole_history(project):
    job(project, "window: {start: 2026-01-01}", "for_each: {region: [eu]}")
    project("run", "--now", "2026-01-04")
    project.edit("[eu]", "[eu, us]")
    assert [unit["key"] for unit in project.json("plan", "j", "--now", "2026-01-04")] == [{"region": "us"}] * 3


def test_max_units_takes_the_oldest_but_is_not_held_up_by_one_that_keeps_failing(project):
    job(project, "window: {start: 2026-01-01, end: 2026-01-03}", "max_units: 1")
    project.edit("'true'", "echo ${window.start.date} >> tried; test ${window.start.date} != 2026-01-01")
    for _ in range(5):
        project("run", status=None)
    assert [day[-1] for day in project.lines("tried")] == ["1", "1", "2", "3", "1"]


def test_min_units_fails_a_run_with_too_little_to_do(project):
    job(project, "window: {start: 2026-01-01, end: 2026-01-02}", "min_units: 1")
    project("run")
    assert "`min_units` is 1" in project("run", status=1).text


def test_a_run_for_one_date_does_not_suppress_the_scheduled_windows(project):
    job(project, "window: {start: 2026-01-01}")
    project("run", "--date", "2026-01-03", "--now", "2026-01-04T10:00")
    project("run", "--date", "2026-01-04", "--now", "2026-01-04T10:00")
    assert reasons(project, "2026-01-05") == {"2026-01-01": "new", "2026-01-02": "new", "2026-01-04": "open"}


def test_a_plan_past_the_limit_is_refused(project):
    job(project, "window: {start: 2000-01-01, every: PT1S}")
    assert "max_units" in project("plan", status=2).text


def test_max_units_gives_new_windows_their_turn_before_those_in_grace(project):
    job(project, "window: {start: 2026-01-01, grace: P9D}", "max_units: 1")
    for _ in range(3):
        project("run", "--now", "2026-01-04")
    assert project.json("status", "--now", "2026-01-04")["jobs"][0]["gaps"] == []


def test_a_first_window_of_every_none_that_failed_keeps_its_relative_start(project):
    job(project, "window: {start: P2D, every: none}")
    project.edit("'true'", "'false'")
    project("run", "--now", "2026-01-03T10:00", status=1)
    assert starts(project, "2026-01-08T10:00") == ["2026-01-01T00:00:00Z"]
