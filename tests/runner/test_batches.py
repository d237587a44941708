import pytest

pytestmark = pytest.mark.usefixtures("any_ledger")

NOW = ("--now", "2026-01-04")
CONFIG = """
    context: {system: crm}
    jobs:
      stg: &job
        shell: |
          echo ${stage}${business_date.format('d')} >> ran
          echo ${batch_id} ${stage_id} ${job_group} ${system} >> ids
          test ! -e broken-${stage}${business_date.format('d')}
      fnd: *job
    groups: {ingest: {jobs: [stg]}, model: {jobs: [fnd]}}
    batches:
      sales:
        window: {start: 2026-01-01}
        stages:
          - {name: S, groups: ingest}
          - {name: F, groups: model}
"""


@pytest.fixture(autouse=True)
def configured(project, any_ledger):
    project.configure(CONFIG)


def ran(project, *args, status=0):
    project("run", *(args or ["sales"]), *NOW, status=status)
    lines, _ = project.lines("ran"), (project.root / "ran").unlink(missing_ok=True)
    return " ".join(lines)


def states(project, name="sales"):
    return [date["status"] for date in project.json("status", name, *NOW)["batches"][0]["dates"]]


def test_dates_go_through_the_stages_in_order_once_and_jobs_know_where_they_are(project):
    assert len(project.json("plan", "sales", *NOW)) == 6
    assert ran(project) == "S1 F1 S2 F2 S3 F3"
    assert project.lines("ids")[:3] == ["1 1 ingest crm", "1 2 model crm", "2 3 ingest crm"]
    assert (ran(project), project.json("plan", "sales", *NOW), states(project)) == ("", [], ["SUCCESS"] * 3)
    assert ran(project, "sales", "-p", "system=erp") == "S1 F1 S2 F2 S3 F3"


@pytest.mark.parametrize(
    ("pairs", "first", "second", "why"),
    [
        ("[]", "S1 F1 S2 F2 S3", "F2 F3", "stage F of 2026-01-02"),
        ("[[S, F]]", "S1 F1 S2 F2", "F2 S3 F3", "stage F of 2026-01-02"),
    ],
)
def test_an_early_stage_runs_ahead_of_a_failed_later_one_unless_they_are_a_pair(project, pairs, first, second, why):
    project.edit("    stages:", f"    pairs: {pairs}\n    stages:")
    broken = project.write("broken-F2", "")
    assert ran(project, status=1) == first
    assert states(project) == ["SUCCESS", "FAILED", "OPEN"]
    assert f"Waits for {why}" in project("status", *NOW).out
    broken.unlink()
    assert ran(project) == second


def test_an_aborted_date_is_passed_over_until_it_is_opened_again(project):
    broken = project.write("broken-S2", "")
    assert ran(project, status=1) == "S1 F1 S2"
    project("batch", "abort", "sales", "--date", "2026-01-02")
    assert ran(project) == "S3 F3"
    assert states(project) == ["SUCCESS", "ABORTED", "SUCCESS"]
    project("status", "--check", *NOW)
    assert "was aborted" in project("backfill", "sales", "--start", "2026-01-02", "--quiet", *NOW).err
    broken.unlink()
    project("batch", "init", "sales", "--date", "2026-01-02")
    assert ran(project) == "S2 F2"


def test_a_batch_without_a_window_runs_the_dates_opened_by_hand_when_they_have_come(project):
    project.edit("    window: {start: 2026-01-01}\n", "")
    assert ran(project) == ""
    project("batch", "init", "sales", "--start", "2026-01-03", "--end", "2026-01-09", *NOW)
    assert ran(project) == "S3 F3 S4 F4"


def test_some_stages_or_one_date_can_be_run_alone(project):
    assert ran(project, "sales", "--date", "2026-01-02") == "S2 F2"
    assert ran(project, "sales", "--stage", "F") == ""
    assert ran(project, "sales", "--stage", "S") == "S1 S3"
    assert ran(project, "sales", "--stage", "F") == "F1 F3"
    assert "Choose from: F, S" in project("run", "sales", "--stage", "XYZ", status=2).err


def test_a_partial_stage_ends_with_a_warning_and_its_failure_heals_later(project):
    project.edit("{jobs: [stg]}", "{jobs: [stg, other]}")
    project.edit("  fnd:", "  other: {shell: echo other >> ran}\n  fnd:")
    project.edit("groups: ingest}", "groups: ingest, partial: true}")
    broken = project.write("broken-S3", "")
    assert ran(project, status=3).endswith("S3 other F3")
    assert states(project)[2] == "WARNING"
    broken.unlink()
    assert ran(project) == "S3"
    assert states(project) == ["SUCCESS"] * 3


def test_a_stage_waits_for_another_batch_and_for_its_condition(project):
    project.write("ready.csv", "day\n2026-01-01\n")
    project.edit("  fnd:", "  ready: {from: {files: ready.csv}, to: {table: ready}}\n  fnd:")
    project.edit("groups: {", "groups: {flags: {jobs: [ready]}, ")
    project.edit("batches:", "batches:\n  flagged: {window: {start: 2026-01-01}, stages: [{name: X, groups: flags}]}")
    when = "select count(*) > 0 from ready where day = ${business_date.date}"
    project.edit("groups: model}", f"groups: model, wait_for: {{batch: flagged, stage: X}}, when: '{when}'}}")
    assert ran(project) == "S1 S2 S3"
    assert "Waits for stage X of batch flagged" in project("status", "sales", *NOW).out
    assert ran(project, "sales", "flagged") == "F1"
    assert "Waits until this is true: select count" in project("status", "sales", *NOW).out
    project.edit("from ready", "from nowhere")
    project("run", "sales", *NOW, status=1)


def test_a_job_takes_the_batchs_window_and_a_longer_window_is_done_with_its_last_date(project):
    project.configure("""
        jobs:
          daily: {shell: "echo d${window.start.format('d')} >> ran"}
          two: {window: {start: 2026-01-01, every: P2D}, needs: daily, shell: "echo t${business_date[9]} >> ran"}
          whole: {needs: daily, shell: echo w >> ran}
        groups: {g: {jobs: [daily, two, whole]}}
        batches: {sales: {window: {start: 2026-01-01}, stages: [{name: S, groups: g}]}}
    """)
    assert ran(project) == "d1 w d2 t1 w d3 w"
    project("backfill", "daily", "--start", "2026-01-01", "--end", "2026-01-01")
    assert ran(project) == "d1 w t1"


def test_a_backfill_takes_finished_dates_through_every_stage_again(project):
    ran(project)
    project("backfill", "sales", "--start", "2026-01-02", "--end", "2026-01-02", *NOW)
    assert project.lines("ran") == ["S2", "F2"]


def dated_load(project, window="{start: 2026-01-01}", to="{table: t}"):
    project.configure(f"""
        jobs:
          load:
            from: {{sql: "select ${{business_date.epoch}} as epoch"}}
            to: {to}
        groups: {{g: {{jobs: [load]}}}}
        batches: {{sales: {{window: {window}, stages: [{{name: S, groups: g}}]}}}}
    """)


def test_dates_that_the_warehouse_lost_are_loaded_again(project):
    dated_load(project)
    ran(project)
    (project.root / "warehouse.duckdb").unlink()
    ran(project)
    assert project.rows("select count(distinct epoch) from t") == [(3,)]


def test_a_date_that_was_run_before_it_closed_is_run_again_when_it_has(project):
    project("run", "sales", "--date", "2026-01-01", "--now", "2026-01-01T09:00")
    assert ran(project) == "S1 F1 S1 F1 S2 F2 S3 F3"
    assert ran(project) == ""


def test_each_hour_of_the_night_when_clocks_go_back_is_a_date_of_its_own(project):
    dated_load(project, "{start: '2025-10-26T01:00', end: '2025-10-26T04:00', every: hour, timezone: Europe/Berlin}")
    ran(project)
    assert project.rows("select epoch from t order by 1") == [(1761433200 + 3600 * n,) for n in range(4)]


def test_another_zone_or_name_stops_a_batch_and_a_lost_ledger_doubles_nothing(project):
    dated_load(project, to="{table: t, mode: append}")
    project("run", "--now", "2026-01-03")
    project.edit("2026-01-01", "2026-01-01, timezone: America/New_York")
    assert "would overlap" in project("run", *NOW, status=2).err
    project.edit(", timezone: America/New_York", "")
    project.edit("sales", "takings")
    assert "rename sales takings" in project("run", *NOW, status=2).err
    project("rename", "sales", "takings")
    ran(project, "takings")
    project.lose_ledger()
    ran(project, "takings")
    assert project.rows("select count(*) from t") == [(3,)]


def test_a_stage_is_not_done_while_max_units_holds_some_back(project):
    project.edit("{jobs: [stg]}", "{jobs: [halves]}")
    project.edit("  fnd:", "  halves: {window: {start: 2026-01-01, every: PT12H}, max_units: 1, shell: 'true'}\n  fnd:")
    assert [ran(project), ran(project)] == ["", "F1"]


def test_a_day_that_needs_a_week_does_not_wait_for_the_weeks_last_date(project):
    project.configure("""
        jobs:
          three: {window: {start: 2026-01-01, every: P3D}, shell: echo three >> ran}
          daily: {window: {start: 2026-01-01}, needs: three, shell: echo daily >> ran}
        groups: {g: {jobs: [three, daily]}}
        batches: {sales: {window: {start: 2026-01-01}, stages: [{name: S, groups: g}]}}
    """)
    project("run", "--now", "2026-01-03")
    assert ran(project) == "three daily daily daily"


def test_what_waited_in_a_partial_stage_is_done_once_it_can_be(project):
    project.edit("{jobs: [stg]}", "{jobs: [prepare, stg, other]}")
    project.edit("  fnd: *job", "  prepare: {shell: test ! -e broken}\n  other: {shell: 'true'}\n  fnd: *job")
    project.edit("  stg: &job", "  stg: &job\n    needs: prepare")
    project.edit("groups: ingest}", "groups: ingest, partial: true}")
    broken = project.write("broken", "")
    project("run", "--now", "2026-01-02", "--stage", "S", status=3)
    broken.unlink()
    assert ran(project).startswith("S1 F1")


DAILY = "window: {start: 2026-01-01}, "
ONE_STAGE = "stages: [{name: S, groups: [ga, gw, gb]}]"
TWO_STAGES = "stages: [{name: S, groups: ga}, {name: F, groups: [gw, gb]}]"
THREE_STAGES = "stages: [{name: S, groups: ga}, {name: M, groups: gw}, {name: F, groups: gb}]"


def days_week_days(project, stages, a="", b=""):
    """`b` needs the three days of `w`, which needs `a`. Without a window, `a` and `b` go by the business date."""
    project.configure(f"""
        jobs:
          a: {{{a}shell: "test ! -e broken${{business_date[9]}}; echo a${{business_date[9]}} >> ran"}}
          w: {{window: {{start: 2026-01-01, every: P3D}}, needs: a, shell: echo w >> ran}}
          b: {{{b}needs: w, shell: "echo b${{business_date[9]}} >> ran"}}
        groups: {{ga: [a], gw: [w], gb: [b]}}
        batches: {{sales: {{window: {{start: 2026-01-01}}, {stages}}}}}
    """)


@pytest.mark.parametrize(
    ("stages", "a", "b"),
    [(ONE_STAGE, DAILY, ""), (TWO_STAGES, "", ""), (TWO_STAGES, "", DAILY), (THREE_STAGES, "", "")],
)
def test_days_that_need_a_week_that_needs_days_are_each_done_once_and_in_order(project, stages, a, b):
    days_week_days(project, stages, a, b)
    project("run", "--now", "2026-01-02")
    assert ran(project) == "a1 a2 a3 w b1 b2 b3"
    assert (ran(project), states(project)) == ("", ["SUCCESS"] * 3)


def test_a_failed_later_date_holds_back_the_days_that_need_its_week_and_is_tried_once_a_run(project):
    days_week_days(project, TWO_STAGES)
    broken = project.write("broken3", "")
    assert ran(project, status=1) == "a1 a2"
    assert len(project.json("history")[0]["attempts"]) == 3
    assert "Waits for stage S of 2026-01-03" in project("status", *NOW).out
    broken.unlink()
    assert ran(project) == "a3 w b1 b2 b3"


@pytest.mark.parametrize(("stages", "before"), [(ONE_STAGE, ""), (TWO_STAGES, "a1 a2")])
def test_a_need_is_not_run_for_a_later_date_whose_condition_is_false(project, stages, before):
    days_week_days(
        project, stages.replace("name: S", "name: S, when: 'select ${window.start.epoch} < 1767398400'"), DAILY, DAILY
    )
    assert ran(project) == before
    project.edit("< 1767398400", "> 0")
    assert f"{before} {ran(project)}".strip() == "a1 a2 a3 w b1 b2 b3"


@pytest.mark.parametrize(
    ("stages", "a", "way_out"),
    [(ONE_STAGE, "", "Give it a `window`"), (f"{TWO_STAGES}, pairs: [[S, F]]", DAILY, "Remove that pair")],
)
def test_a_date_that_needs_later_dates_which_cannot_run_ahead_is_refused(project, stages, a, way_out):
    days_week_days(project, stages, a)
    assert way_out in project("validate", status=2).err
