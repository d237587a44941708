import sys

import pytest

from support.servers import ROOT, free_port, serving

EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(project, tmp_path):
    """Copies an example into the project. Returns a function that counts the requests which the shop has logged."""
    port, log = free_port(), tmp_path / "shop.log"

    def copy(name):
        for path in (EXAMPLES / name).iterdir():
            if path.suffix in (".yml", ".csv"):
                project.write(path.name, path.read_text().replace("8002", str(port)))
        return lambda request: log.read_text().count(request)

    with serving([sys.executable, EXAMPLES / "shop_api.py", port], port, log):
        yield copy


def test_list_then_detail(example, project):
    requests = example("list_then_detail")
    project("run")
    project("run")
    assert project.rows("select count(*), sum((lines->0->>'quantity')::int) from order_details") == [(10, 60)]
    assert requests("GET /orders/") == 10


def test_ask_wait_download(example, project):
    requests = example("ask_wait_download")
    project("run")
    assert project.rows("select count(*), sum(amount) from orders") == [(12, 780)]
    assert requests("POST /exports") == 3


def test_token_then_extraction(example, project, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "open-sesame")
    requests = example("token_then_extraction")
    project("run")
    project("run")
    assert project.rows("select amount from payouts") == [(600,)]
    assert project.rows("select left(access_token, 4) from tokens") == [("ENC(",)]
    assert requests("POST /sessions") == 1


def test_egress_with_validation(example, project):
    example("egress_with_validation")
    project("run")
    assert project.rows("select count(*), min(stored) from deliveries") == [(3, "ada@example.com")]
    assert project.rows("select raw->>'name' from replies_rejects") == [("Cy",)]
    project.edit(
        "from replies left join contacts", "from replies left join (from contacts where external_id > 1) contacts"
    )
    assert "arrived" in project("run", "compare", status=1).text
