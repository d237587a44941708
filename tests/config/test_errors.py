import json

import pytest
from jsonschema import Draft202012Validator

GOOD = """\
jobs:
  j:
    params: {country: NO, code: 007, version: 1.10, at: 12:30}
    shell: echo ${country} ${code} ${version} ${at} > out
"""
TWO_BATCHES = """
jobs: {j: {shell: "echo ${window.start}"}}
groups: {g: [j]}
batches:
  a: {window: {start: 2026-02-01}, stages: [{name: S, groups: g}]}
  b: {window: {start: 2026-01-01}, stages: [{name: S, groups: g}]}
"""


def errors(project):
    return [(error["file"], error["line"], error["message"]) for error in project.json("validate", status=2)["errors"]]


def test_all_errors_come_at_once_with_file_line_and_a_suggestion(project):
    project.write("jobs/more.yml", "jobs:\n  b:\n    shel: date\n  a: {shell: date}\n")
    project.configure("""
        timezone: Europe/Berln
        include: jobs/*.yml
        jobs:
          a:
            window: {start: 2026-13-01, every: daily}
            timeout: 5m
            timeout: PT5M
            shell: echo ${HOME} ${busines_date}
          c:
            from: {files: x.csv}
            to: {table: t, connection: warehose}
    """)
    expected = [
        ("jobs/more.yml", 3, "Did you mean `shell`?"),
        ("jobs/more.yml", 4, "already defined at tidebook.yml:4"),
        ("tidebook.yml", 1, "Did you mean `Europe/Berlin`?"),
        ("tidebook.yml", 5, "Did you mean `day`?"),
        ("tidebook.yml", 5, "`2026-13-01` is not a date"),
        ("tidebook.yml", 6, "Did you mean `PT5M`?"),
        ("tidebook.yml", 7, "already set on line 6"),
        ("tidebook.yml", 8, "Did you mean `${env.HOME}` or `$HOME`?"),
        ("tidebook.yml", 8, "Did you mean `business_date`?"),
        ("tidebook.yml", 11, "Did you mean `warehouse`?"),
    ]
    found = errors(project)
    assert len(found) == len(expected)
    for file, line, text in expected:
        assert any(error[:2] == (file, line) and text in error[2] for error in found), text


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("jobs:\n\tj: {shell: date}", "spaces, not tabs"),
        ("jobs: {j: {shell: echo ${business_date}}}", "Put quotes round"),
        ("# nothing yet\n", "is empty"),
        ("```yaml\njobs: {}\n```", "Remove the ```"),
        ("jobs:\n  j:\n    shell: ! grep -q error log", "Put quotes round"),
        ("jobs: {j: {shell: date, params: {token: !env TOKEN}}}", "`!env`"),
        ("jobs: {j: {<<: daily, shell: date}}", "`<<: *name`"),
        (TWO_BATCHES, "Give it a `window`"),
        ("timezone:\u00a0UTC\njobs: {}", "no-break space"),
        ("- a\n- b", "takes keys with values"),
        ("jobs: {j: date}", "takes keys with values"),
        ("jobs: {j: }", "no action"),
        ("jobs: {j: {shell: []}}", "no action"),
        ("jobs: {a/b: {shell: date}}", "cannot be a name"),
        ("jobs: {j: {shell: date, python: 'm:f'}}", "one action"),
        ("jobs: {j: {from: {files: a.csv}}}", "needs `to`"),
        ("jobs: {j: {from: {file: a.csv}, to: {table: t}}}", "Did you mean `files`?"),
        ("jobs: {j: {shell: date, threads: 0}}", "too small"),
        ("jobs: {j: {shell: date, window: {every: day}}}", "needs `start`"),
        ("jobs: {j: {shell: date, window: day}}", "needs `start`"),
        ("jobs: {j: {shell: date, window: {start: 2026-02-01, end: 2026-01-01}}}", "not after"),
        ("jobs: {j: {shell: date, window: {start: 2026-01-01, every: P0D}}}", "at least one second"),
        ("jobs: {j: {shell: date, window: {start: 2026-01-01, open: yes}}}", "neither true nor false"),
        (
            "jobs: {j: {shell: date, window: [{start: 2025-01-01, end: 2025-06-30}, {start: 2025-08-01}]}}",
            "next starts",
        ),
        ("jobs: {j: {shell: date, for_each: {n: {from: 0, to: 99999999}}}}", "limit"),
        ("jobs: {j: {shell: date, for_each: {n: {from: 5, to: 1}}}}", "comes before"),
        ("jobs: {j: {shell: date, for_each: {n: [a, ~]}}}", "empty"),
        ("jobs: {j: {shell: 'echo ${window.start}'}}", "job has none"),
        ("jobs: {j: {shell: 'echo ${a}', params: {a: '${b}', b: '${a}'}}}", "defined in terms of itself"),
        ("include: missing/*.yml", "No file matches"),
        ("jobs: {}\n---\njobs: {}", "not valid YAML"),
        ("jobs: " + "[" * 100_000, "nesting"),
        ("jobs: &a {j: *a}", "limit"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "limit"),
        ("jobs: {j: {shell: echo é}}".encode("latin-1"), "UTF-8"),
        (b"jobs: \x00", "control character"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_config_gets_a_message_and_changes_nothing(project, config, cause):
    project.configure(config)
    for command in ("validate", "run"):
        assert cause in project(command, status=2).err
    assert [path.name for path in project.root.iterdir()] == ["tidebook.yml"]


@pytest.mark.parametrize(
    "saved",
    [GOOD.encode(), GOOD.encode("utf-8-sig"), GOOD.replace("\n", "\r\n").encode(), f"---\n{GOOD}...\n".encode()],
    ids=["plain", "byte order mark", "CRLF", "document markers"],
)
def test_values_keep_their_spelling_however_the_file_is_saved(project, saved):
    project.configure(saved)
    project("run")
    assert project.lines("out") == ["NO 007 1.10 12:30"]


def test_jobs_can_share_keys_through_anchors(project):
    project.configure("""
        jobs:
          a: &daily
            window: {start: 2026-01-01, end: 2026-01-02}
            shell: echo a >> out
          b:
            <<: *daily
            shell: echo b >> out
    """)
    project("run")
    assert project.lines("out") == ["a", "a", "b", "b"]


def test_an_error_does_not_quote_a_line_with_a_password(project):
    project.configure("conections: {crm: 'postgresql://etl:hunter2@db/crm'}")
    assert "hunter2" not in project("validate", status=2).text


def test_the_json_schema_accepts_a_project_and_refuses_a_misspelt_key(project):
    schema = json.loads(project("schema").out)
    Draft202012Validator.check_schema(schema)
    job = {
        "window": {"start": "2026-01-01"},
        "from": {"url": "http://x"},
        "to": {"table": "t", "key": "id"},
        "retry": 3,
    }
    assert Draft202012Validator(schema).is_valid({"jobs": {"j": job}, "connections": {"crm": "sqlite:///crm.db"}})
    assert not Draft202012Validator(schema).is_valid({"jobs": {"j": {**job, "treads": 2}}})


def test_an_empty_action_does_not_hide_the_real_one(project):
    project.configure("jobs: {j: {shell: [], sql: create table t as select 1 as n}}")
    project("run")
    assert project.rows("select n from t") == [(1,)]


@pytest.mark.parametrize(
    "rest",
    [
        "to: {table: 't_${file.stem}'}",
        "to: {files: 'lake/${file.stem}', format: delta}",
        "to: {files: 'out/${file.name}'}, window: {start: 2026-01-01}",
    ],
)
def test_to_can_use_the_file_only_to_name_one_units_file(project, rest):
    project.configure(f"jobs: {{j: {{from: {{files: 'in/*.csv'}}, {rest}}}}}")
    ((_, _, message),) = errors(project)
    assert "named after a file" in message or "cannot use `file`" in message


@pytest.mark.parametrize(
    ("jobs", "hint"),
    [
        ("{a: {shell: x, schedule: daily}}", "top-level `schedules`"),
        ("{a: {shell: x, depends_on: b}}", "Did you mean `needs`?"),
        ("{a: {from: {table: b}, to: {table: a, mode: upsert}}}", "Did you mean `merge`?"),
        ("{a: {from: a.csv, to: {table: a}}}", "For example: `from: {files:"),
        ("{a: {sql: select 1, to: {table: a}}}", "write `from: {sql: …}`"),
    ],
)
def test_the_habits_of_other_tools_get_our_words(project, jobs, hint):
    project.configure(f"jobs: {jobs}")
    assert hint in project("validate", status=2).text


@pytest.mark.parametrize(
    ("rest", "meant"),
    [
        ("environments: {prod: {params: {contry: SE}}}", "country"),
        ("environments: {prod: {connections: {warehose: prod.duckdb}}}", "warehouse"),
        ("connections: {wharehouse: prod.duckdb}", "warehouse"),
        ("groups: {g: [{job: j, params: {verison: 2}}]}", "version"),
        ("schedules: {s: {cron: '0 1 * * *', run: j, params: {verison: 2}}}", "version"),
        ("environments: {prod: {params: {country_name: Sweden, colour: red}}}", None),
        ("environments: {prod: {params: {county: a, country: '${county}'}}}", None),
        ("connections: {warehouse_ro: copy.duckdb}", None),
        ("connections: {shop_eu: a.sqlite}\nenvironments: {prod: {connections: {shop_us: b.sqlite}}}", None),
    ],
)
def test_a_slip_that_would_leave_a_default_in_force_is_an_error(project, rest, meant):
    project.configure(GOOD + rest)
    said = project("validate", status=2 if meant else 0).text
    assert not meant or (f"Did you mean `{meant}`?" in said and "tidebook.yml:5" in said)


@pytest.mark.parametrize("key", ["timeout: P10M", "retry: {attempts: 2, wait: P1M}", "pause: P1M"])
def test_months_are_not_taken_where_minutes_are_meant(project, key):
    project.configure(f"{GOOD}    {key}")
    assert "put a T first" in project("validate", status=2).text
