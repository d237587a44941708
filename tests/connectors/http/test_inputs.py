"""`each_row` and `lookup`."""

import sqlite3
from contextlib import closing

import pytest

DAYS = "window: {start: 2026-01-01, end: 2026-01-02, every: day}"
SHOP = {"url": "API/shops/${id}?day=${window.start.date}"}


@pytest.fixture
def crm(project, api):
    """Runs SQL in the connection `crm`."""

    def execute(sql):
        with closing(sqlite3.connect(project.root / "crm.db")) as database:
            database.executescript(sql)

    api.on("/shops/*", lambda request: [{"id": request.path.rpartition("/")[2]}])
    execute("create table shops (id int, name text, open int); insert into shops values (1, 'a', 1), (2, 'b', 0)")
    return execute


@pytest.fixture
def shops(load):
    def configure(more="", source="", job="", **options):
        each = f"each_row: {{connection: crm, table: shops, {more}}}\n{DAYS}\n{job}"
        load.configure(source, each, top="connections: {crm: 'sqlite:///crm.db'}", **{**SHOP, **options})

    return configure


def test_a_key_that_appears_later_gets_its_whole_history(api, crm, project, shops):
    shops("where: open = 1")
    project("run")
    crm("update shops set open = 1, name = 'renamed'")
    project("run")
    assert sorted(request.target for request in api.requests) == [
        f"/shops/{id}?day=2026-01-0{day}" for id in (1, 2) for day in (1, 2)
    ]


def test_a_change_in_another_used_column_redoes_finished_windows_only_with_restate(api, crm, project, shops):
    shops(job="derive: {shop: '${name}'}")
    project("run")
    crm("update shops set name = 'c' where id = 2")
    assert "set `restate: true`" in project("run", status=3).text
    assert len(api.requests) == 4
    shops(job="derive: {shop: '${name}'}\nrestate: [shops]\ncooldown: P1D")
    project("run")
    project("run")
    assert project.rows("select shop, count(*) from items group by 1 order by 1") == [("a", 2), ("c", 2)]
    assert len(api.requests) == 6


def test_a_named_key_holds_when_a_fetched_column_changes(crm, project, shops):
    shops("key: id", "query: {name: '${name}'}", job="restate: true")
    project("run")
    crm("update shops set name = 'c' where id = 2")
    assert {unit["key"]["id"] for unit in project.json("plan")} == {"2"}
    project("run")
    assert project.rows("select count(*) from items") == [(4,)]


def test_a_column_used_through_a_parameter_is_part_of_the_key(crm, project, shops):
    shops(job="params: {shop: '${id}'}", url="API/shops/${shop}?day=${window.start.date}")
    assert {unit["key"]["id"] for unit in project.json("plan")} == {"1", "2"}


def test_equal_rows_are_one_key(api, crm, project, shops):
    crm("insert into shops values (1, 'again', 1)")
    shops()
    project("run")
    assert len(api.requests) == 4


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ("", {"url": "API/shops/${idd}"}, "Did you mean `id`?"),
        ("", {"more": "key: nme"}, "Did you mean `name`?"),
        ("insert into shops values (null, 'c', 1)", {}, "where: id is not null"),
        ("insert into shops values (1, 'c', 1)", {"job": "derive: {shop: '${name}'}"}, "differ in `name`"),
        ("", {"more": "key: name", "source": "auth: {bearer: '${name}'}"}, "`name` holds a secret"),
        ("drop table shops", {}, "run that job first"),
    ],
)
def test_rows_that_cannot_be_keys_stop_the_job(api, crm, project, shops, change, options, message):
    crm(change)
    shops(**options)
    assert message in project("run", status=1).text
    assert not api.requests


def test_each_parent_keeps_its_own_watermark(crm, project):
    crm("create table sales (shop int, n int); insert into sales values (1, 50), (2, 20)")
    project.configure("""
        connections: {crm: 'sqlite:///crm.db'}
        jobs:
          sales:
            each_row: {connection: crm, sql: select id from shops}
            from: {connection: crm, sql: "select * from sales where shop = ${id}", watermark: n}
            to: {table: sales}
    """)
    project("run")
    crm("insert into sales values (1, 51), (2, 21)")
    project("run")
    assert project.rows("select shop, n from sales order by all") == [(1, 50), (1, 51), (2, 20), (2, 21)]


def test_each_parent_of_an_api_goes_on_from_its_own_time(api, crm, load, project):
    each = "each_row: {connection: crm, table: shops, where: open}\nwindow: {start: 2026-01-01, every: none}"
    load.configure(
        "", each, url="API/shops/${id}?since=${window.start.date}", top="connections: {crm: 'sqlite:///crm.db'}"
    )
    project("run", "--now", "2026-01-20")
    crm("update shops set open = 1")
    project("run", "--now", "2026-02-01")
    assert sorted(request.target for request in api.requests[1:]) == [
        "/shops/1?since=2026-01-20",
        "/shops/2?since=2026-01-01",
    ]


def test_rows_of_a_file_steer_a_command(project):
    project.write("shops.csv", "code,name,open\n007,it's; x,true\n008,b,false\n")
    project.configure("""
        jobs:
          greet:
            each_row: {files: shops.csv, where: open}
            shell: echo ${code} ${name} >> out
    """)
    project("run")
    assert project.lines("out") == ["007 it's; x"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("codes.csv", "code,rate\n1.10,0.5\n2.05,\n0.5,9\n3.5,0.25\n4,1\n"),
        ("codes.jsonl", '{"code": 1.10, "rate": 0.5}\n{"code": 2.05}\n{"code": 0.5}\n{"code": 3.5}\n{"code": 4}\n'),
    ],
)
def test_a_fraction_in_a_file_keeps_its_places(project, name, content):
    project.write(name, content)
    project.configure(f"""
        jobs:
          j:
            each_row: {{files: {name}, where: code > 1}}
            lookup: {{one: {{files: {name}, where: code = 1.1}}}}
            shell: echo ${{code}} ${{one.rate}} >> out
    """)
    project("run")
    assert sorted(project.lines("out")) == ["1.10 0.5", "2.05 0.5", "3.5 0.5", "4 0.5"]


def test_two_codes_that_are_one_number_do_not_become_one_key(project):
    project.write("codes.csv", "code,n\n1.1,1\n1.10,2\n2.05,3\nTotal,6\n")
    project.configure("jobs: {j: {each_row: {files: codes.csv}, shell: 'echo ${code} >> out'}}")
    said = project("run", status=1).text
    assert "`code` is 1.1 in one row and 1.10 in another" in said and said.count("holds the totals") == 1
    assert project.lines("out") == []


def test_encrypted_columns_are_read_back_as_secrets_and_stay_out_of_keys(api, load, project):
    api.on("/accounts", [{"name": "a", "pin": "s3cr3t-a"}, {"name": "b", "pin": "s3cr3t-b"}])
    api.on("/items", lambda request: [{"id": "ab".index(request.query["p"][-1])}])
    project.configure(f"""
        jobs:
          accounts: {{from: {{url: {api.url}/accounts}}, encrypt: pin, to: {{table: accounts}}}}
          items: {{each_row: accounts, from: {{url: '{api.url}/items?p=${{pin}}'}}, to: {{table: items}}}}
    """)
    project("run", "accounts")
    said = project("run", "items").text
    assert project.rows("select id, _unit from items order by id") == [(0, "items/name=a"), (1, "items/name=b")]
    assert "s3cr3t" not in said + load.everything_kept()


@pytest.mark.parametrize(("where", "message"), [("id = 3", "there is none"), ("id > 0", "more than one")])
def test_a_lookup_is_exactly_one_row(crm, load, where, message):
    job = f"lookup: {{shop: {{connection: crm, table: shops, where: {where}}}}}"
    assert message in load.fails("", job, url="API/shops/${shop.id}", top="connections: {crm: 'sqlite:///crm.db'}")


def test_a_lookup_can_depend_on_the_units_key(api, crm, load):
    job = "for_each: {n: [2]}\nlookup: {shop: {connection: crm, table: shops, where: 'id = ${n}'}}"
    assert load("", job, url="API/shops/${shop.name}", top="connections: {crm: 'sqlite:///crm.db'}") == ["b"]


def test_a_changed_row_ends_the_cooldown_of_a_load_but_not_of_one_with_side_effects(project):
    project.configure("""
        jobs:
          load: &load
            each_row: {files: shops.csv, key: id}
            cooldown: P1D
            from: {sql: "select ${id} as id, ${name} as name"}
            to: {table: t}
          append: {<<: *load, to: {table: log, mode: append}}
          command: {each_row: {files: shops.csv, key: id}, cooldown: P1D, shell: "echo ${name} >> ran"}
    """)
    project.write("shops.csv", "id,name,unused\n1,a,x\n2,b,x\n")
    project("run")
    project.write("shops.csv", "id,name,unused\n1,a,y\n2,c,x\n")
    assert [(unit["job"], unit["key"]) for unit in project.json("plan")] == [("load", {"id": "2"})]
    project("run")
    assert project.rows("select name from t order by id") == [("a",), ("c",)]
    assert project.json("plan") == []


def test_a_changed_row_reaches_the_open_window_and_repeats_no_finished_command(project):
    project.configure("""
        jobs:
          load:
            window: {start: 2026-01-01, open: true}
            each_row: {files: shops.csv, key: id}
            cooldown: P1D
            restate: false
            from: {sql: "select '${window.start.date}' as day, ${name} as name"}
            to: {table: t}
          command:
            window: {start: 2026-01-01}
            each_row: {files: shops.csv, key: id}
            shell: echo ${name} >> ran
    """)
    project.write("shops.csv", "id,name\n1,a\n")
    project("run", "--now", "2026-01-02T10:00")
    project.write("shops.csv", "id,name\n1,b\n")
    project("run", "--now", "2026-01-02T11:00")
    assert project.rows("select name from t order by day") == [("a",), ("b",)]
    assert project.lines("ran") == ["a"]
    assert "its row of `each_row` has changed" in project("status", "command", "--now", "2026-01-02T11:00").text
