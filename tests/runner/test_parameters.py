"""Layers, environments, and what another value means for finished units."""

import pytest

pytestmark = pytest.mark.usefixtures("any_ledger")

DAYS = "window: {start: 2026-01-01, end: 2026-01-02}"


def job(project, params="{region: eu}", top=""):
    project.configure(f"{top}\njobs:\n  j:\n    {DAYS}\n    params: {params}\n    shell: echo ${{region}} >> done\n")


def test_params_explains_the_winner_and_what_it_hid(project):
    job(project, "{region: eu, tier: gold, size: 1}", "environments: {prod: {params: {region: us, tier: ~, size: ''}}}")
    explained = project.json("params", "j", "-e", "prod", "-p", "region=sg", "-p", "guzzle.spark.name=")
    hidden = [{"value": "us", "from": "environment"}, {"value": "eu", "from": "job default"}]
    assert explained["region"] == {"value": "sg", "from": "invocation", "hides": hidden}
    assert explained["tier"] == {"value": "gold", "from": "job default"}
    assert (explained["size"]["value"], explained["compute"]["from"]) == ("", "invocation")
    assert (explained["environment"]["value"], explained["batch_id"]["value"]) == ("prod", "-1")


def test_system_parameters_reach_the_job(project):
    names = "${job_config_name} ${environment} ${job_instance_id} ${batch_id} ${stage_id} ${business_date}"
    file = "user_${business_date[0..3] + business_date[5..6] + business_date[8..9]}.csv"
    project.configure(f"jobs:\n  j:\n    shell: echo {names} {file} > out")
    project("run", "--date", "2018-01-01")
    assert project.lines("out") == ["j default 1 -1 -1 2018-01-01 00:00:00 user_20180101.csv"]


def test_each_attempt_records_its_parameters_and_their_layers(project):
    job(project, "{region: eu, day: \"${window.start.format('d MMM')}\"}")
    project("run", "-p", "region=us")
    assert project.json("history")[0]["attempts"][1]["params"] == {
        "region": {"value": "us", "from": "invocation"},
        "day": {"value": "2 Jan", "from": "job default"},
    }


@pytest.mark.parametrize(
    "value", ["ab$CD", "12e3", "1,2", "007", "${other}", "$${x}", "a=b", "it's $HOME; echo x", "ENC(x)"]
)
def test_a_value_from_the_command_line_comes_out_as_it_went_in(project, value):
    project.configure("""jobs: {j: {shell: "printf '%s\\\\n' ${v} \\"${v}\\" '${v}' > out"}}""")
    project("run", "-p", f"v={value}")
    assert project.lines("out") == [value] * 3


def test_a_parameter_with_no_value_stops_the_run_before_it_starts(project):
    job(project, "{region: }")
    assert "-p region=VALUE" in project("run", status=2).err
    assert not (project.root / ".tidebook").exists()


def test_each_environment_has_its_own_state(project):
    job(project, top="environments: {prod: {params: {region: us}}}")
    for environment in ((), ("-e", "prod"), (), ("-e", "prod")):
        project("run", *environment)
    assert project.lines("done") == ["eu", "eu", "us", "us"]


def test_another_value_is_never_nothing_to_do(project):
    job(project)
    project("run")
    for command in ("plan", "run"):
        message = project(command, "-p", "region=us", status=2).err
        assert "region=eu" in message and "scope: key" in message and "scope: setting" in message
    project("backfill", "j", "--start", "2026-01-02", "--end", "2026-01-02", "-p", "region=us")
    assert "region=us for 2026-01-02" in project("run", status=2).err


def test_a_value_that_comes_from_the_environment_counts_too_and_is_not_stored(project, monkeypatch):
    job(project, "{region: '${env.REGION}'}")
    monkeypatch.setenv("REGION", "europe")
    project("run")
    monkeypatch.setenv("REGION", "america")
    assert "europe" not in project("run", status=2).text


@pytest.mark.parametrize(("scope", "done"), [("key", ["eu", "eu", "us", "us"]), ("setting", ["eu", "eu"])])
def test_scope_says_what_another_value_means(project, scope, done):
    job(project, f"{{region: {{default: eu, scope: {scope}}}}}")
    for values in ((), ("-p", "region=us"), ("-p", "region=eu")):
        project("run", *values)
    assert project.lines("done") == done


def test_a_parameter_that_the_job_does_not_use_does_not_matter(project):
    job(project)
    project("run", "-p", "ticket=1")
    assert "nothing to do" in project("run", "-p", "ticket=2").out


def test_context_values_have_their_own_units_and_a_new_column_keeps_the_old(project):
    job(project, "{}", "context: {region: eu}")
    project("run")
    project("run", "-p", "region=us")
    project.edit("region: eu", "region: eu, system: crm")
    project("run")
    assert project.lines("done") == ["eu", "eu", "us", "us"]
    project.edit("region: eu", "region: sg")
    project("run", status=2)


def test_a_load_that_ignores_a_context_column_is_not_doubled_by_it(project, shop):
    project.edit("jobs:", "context: {system: crm}\njobs:")
    for system in ("crm", "erp"):
        project("run", "--now", "2026-01-02", "-p", f"system={system}")
    assert project.rows("select count(*) from orders") == [(4,)]


def test_a_job_without_windows_keeps_each_business_dates_rows(project, api):
    api.on("/rates", lambda request: [{"day": request.query["day"]}])
    source = f"{{url: '{api.url}/rates', query: {{day: '${{business_date.date}}'}}}}"
    project.configure(f"jobs: {{j: {{from: {source}, to: {{table: rates}}}}}}")
    for date in ("2026-01-01", "2026-01-02", "2026-01-01"):
        project("run", "--date", date)
    assert project.rows("select day from rates order by 1") == [("2026-01-01",), ("2026-01-02",)]


def test_guzzles_load_type_rebuilds_and_its_flags_are_checked(project, shop):
    project("run", "--now", "2026-01-03")
    shop.days_asked()
    project("run", "--now", "2026-01-03", "-p", "guzzle.ingestion.load_type=F")
    assert shop.days_asked() == ["2026-01-01", "2026-01-02"]
    for wrong in ("guzzle.ingestion.load_type=X", "guzzle.batchpipeline.threads=many", "guzzle.stage.resume=maybe"):
        assert wrong.partition("=")[0] in project("run", "-p", wrong, status=2).err
