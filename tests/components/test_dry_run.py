"""`run --dry-run`."""

import pytest

from support.api import Reply

CHAIN = """
    groups: {all: {jobs: [orders, tagged, model]}}
    jobs:
      orders:
        window: {start: 2026-01-01}
        from: {url: "URL/orders", query: {day: "${window.start.date}"}, auth: {bearer: "${env.TOKEN}"}}
        derive: {doubled: amount * 2}
        rules: {large: amount > 100}
        to: {table: raw.orders, key: id}
      tagged: {component: add_uuid, with: {input: raw.orders}}
      model:
        sql:
          - create table totals as select uuid, doubled, name from ${tagged.output} join people using (id)
          - insert into totals (doubled) select orders.amount from raw.orders
"""


def files(project):
    return {path: path.read_bytes() for path in project.root.rglob("*") if path.is_file()}


def outputs(jobs):
    return {output["name"]: output["columns"] for job in jobs for output in job["outputs"]}


@pytest.fixture
def chain(bench, api, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    api.on("/orders", Reply([{"id": 1, "amount": 5}], headers={"Link": '</orders?page=2>; rel="next"'}))
    bench.configure(CHAIN.replace("URL", api.url))
    return bench


def test_schemas_flow_through_jobs_that_have_never_run(chain, api):
    before = files(chain.project)
    jobs = chain.project.json("run", "all", "--dry-run", "--now", "2026-02-02")
    assert outputs(jobs) == {
        "raw.orders": {"id": "bigint", "amount": "bigint", "doubled": "bigint"},
        "_work_tagged_output": {"id": "bigint", "amount": "bigint", "doubled": "bigint", "uuid": "text"},
        "totals": {"uuid": "text", "doubled": "bigint", "name": "text"},
    }
    assert [request.target for request in api.requests] == ["/orders?day=2026-02-01"]
    assert (files(chain.project), chain.tables()) == (before, ["people"])


def test_a_misspelt_column_in_the_last_job_is_reported_and_secrets_are_masked(chain):
    chain.project.edit("orders.amount", "orders.amuont")
    result = chain.project("run", "--dry-run", status=1)
    assert "amuont" in result.out.partition("Error: ")[2]
    assert "GET http://127.0.0.1" in result.out
    assert "hunter2" not in result.text


def test_statements_never_reach_the_real_tables(bench):
    bench.db("create schema s", "create table s.kept as select 1 as a", "create view named as select name from people")
    bench.configure("""
        jobs:
          job:
            sql: |
              delete from people; update s.kept set a = kept.a + 1; truncate people;
              create table copied as select * from named;
              alter table s.kept add column b text; alter table s.kept rename to renamed;
              drop table if exists s.kept; drop table if exists s.kept;
              create unique index one on copied (name);
              insert into copied select b from s.renamed on conflict (name) do nothing;
              copy people to 'people.csv'
    """)
    before = files(bench.project)
    (job,) = bench.project.json("run", "--dry-run")
    assert outputs([job]) == {"copied": {"name": "text"}, "s.kept": {"a": "integer", "b": "text"}} | outputs([job])
    assert [text[:14] for text in job["unknown"]] == ["`copy people …"]
    assert (len(bench.rows("people")), bench.rows("s.kept"), files(bench.project)) == (2, [(1,)], before)
    assert bench.tables() == ["named", "people"]


def test_a_dry_run_leaves_nothing_for_the_real_one_to_find(bench):
    bench.configure("jobs: {job: {component: deduplicate, with: {input: people, output: result}}}")
    for _ in range(2):
        bench.project("run", "--dry-run")
        bench.project("run")
        bench.project("run", "--dry-run")
        assert len(bench.rows()) == 2


def test_no_ledger_warehouse_or_key_is_created(project, tmp_path_factory):
    project.write("in.csv", "id,card\n1,4111\n")
    project.configure("""
        batches: {days: {window: {start: 2026-01-01}, stages: [{name: A, groups: [all]}]}}
        groups: {all: {jobs: [load, copy, checked, command]}}
        jobs:
          load: {from: {files: in.csv}, encrypt: card, to: {table: cards}}
          copy: {from: {sql: "select id + 1 as next, card from cards"}, to: {files: out.csv}}
          checked: {check: {table: cards, key: id, rules: {positive: id > 0}}}
          command: {shell: "touch ran-${business_date.date}"}
    """)
    before = files(project)
    jobs = project.json("run", "days", "--dry-run", "--now", "2026-01-05")
    assert outputs(jobs) == {
        "cards": {"id": "bigint", "card": "text", "_file": "text"},
        "out.csv": {"next": "bigint", "card": "text"},
    }
    assert jobs[-1]["commands"][0].startswith("touch ran-2026-01-0")
    assert files(project) == before
    assert not (project.root / ".tidebook").exists()
    project.edit("id > 0", "di > 0")
    project("run", "days", "--dry-run", status=1)


def test_a_request_that_could_have_effects_is_shown_and_not_sent(project, api):
    project.configure(f"""
        jobs:
          posted: {{from: {{url: "{api.url}/search", json: {{q: 1}}}}, to: {{table: found}}}}
          declared: {{from: {{url: "{api.url}/search", method: POST}}, columns: {{id: integer}}, to: {{table: typed}}}}
          signed:
            from:
              url: {api.url}/a
              auth: {{oauth2: {{token_url: "{api.url}/token", client_id: a, client_secret: abcdef}}}}
            to: {{table: signed}}
          reads: {{sql: "create table next as select anything from found"}}
          sends: {{from: {{table: typed}}, to: {{url: "{api.url}/hook/${{row.id}}"}}}}
    """)
    jobs = project.json("run", "--dry-run")
    assert not api.requests
    assert outputs(jobs) == {
        "found": None,
        "typed": {"id": "integer"},
        "signed": None,
        "next": None,
        "the rows that are sent": {"id": "integer"},
    }
    assert jobs[0]["commands"][0].startswith(f"POST {api.url}/search")
    assert jobs[-1]["commands"] == [f"POST {api.url}/hook/${{row.id}}"]
    assert "columns of `found` are unknown" in jobs[3]["unknown"][0]


def test_a_missing_table_is_an_error_unless_a_command_might_make_it(project):
    project.configure("jobs: {command: {shell: 'true'}, model: {sql: select * from made}}")
    assert "made does not exist" in project("run", "model", "--dry-run", status=1).out
    assert "whether `command` would make it" in project("run", "command", "model", "--dry-run").out


def test_a_source_that_fails_is_a_warning(project, api):
    project.configure(f"jobs: {{job: {{from: {{url: '{api.url}/gone'}}, to: {{table: t}}}}}}")
    assert "404" in project("run", "--dry-run", status=3).out


def test_each_key_gets_its_table_from_one_sample(project, api):
    api.on("/*", [{"id": 1}])
    project.configure(f"""
        jobs:
          load: {{for_each: {{n: [a, b]}}, from: {{url: "{api.url}/${{n}}"}}, to: {{table: "t_${{n}}"}}}}
          both: {{sql: select id from t_a union all select id from t_b}}
    """)
    assert list(outputs(project.json("run", "--dry-run"))) == ["t_a", "t_b"]
    assert len(api.requests) == 1


@pytest.mark.parametrize("schema", ["", "sales."])
def test_a_rule_may_call_the_checked_table_by_its_name(bench, schema):
    bench.db("create schema sales", f"create table {schema}orders (customer_id integer)")
    rule = "exists (select 1 from people c where c.id = orders.customer_id)"
    check = f"check: {{table: {schema}orders, rules: {{known: {rule}}}}}"
    bench.configure(f"jobs: {{first: {{sql: select 1}}, checked: {{needs: first, {check}}}}}")
    bench.project("run", "--dry-run")
    bench.project.edit("orders.customer_id", "orders.custmer_id")
    assert "custmer_id" in bench.project("run", "--dry-run", status=1).text


def test_a_jobs_temporary_table_is_gone_for_the_next(bench):
    script = "create temp table Scratch as select id from people; select id from scratch"
    bench.configure(f"jobs: {{first: {{sql: '{script}'}}, second: {{needs: first, sql: '{script}'}}}}")
    bench.project("run", "--dry-run")


def test_a_cte_does_not_hide_that_the_table_of_its_name_is_dropped(bench):
    bench.configure("""
        jobs:
          j:
            sql:
              - drop table people
              - create table copied as with people as (select id from people) select id from people
    """)
    assert "people" in bench.project("run", "--dry-run", status=1).out.partition("Error: ")[2]
