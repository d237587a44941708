"""A job's fingerprint is the one that earlier releases stored, so an upgrade is not taken for an edit."""

import json
import sqlite3
from contextlib import closing

# The stored hashes depend on the names of the config classes and the order of their keys, so this uses most of them.
CONFIG = """
jobs:
  api:
    window: &later {start: 2030-01-01}
    for_each: {region: [eu, us], shard: {from: 1, to: 2}}
    from:
      url: http://127.0.0.1:9/${region}/${shard}
      query: {day: "${window.start.date}"}
      headers: {X-Team: data}
      auth: {oauth2: {token_url: "http://127.0.0.1:9/token", client_id: me, client_secret: "${env.SECRET}"}}
      timeout: PT5S
      statuses: {empty: [404]}
      before: [{url: "http://127.0.0.1:9/ready", until: {path: state, matches: done}}]
      records: data
      paginate: {cursor: next, param: after}
    columns: {amount: "decimal(9,2)"}
    derive: {twice: amount * 2}
    rules: {positive: amount > 0}
    tolerate: 1%
    to: {table: api, key: id}
  files:
    window: *later
    from: {files: "in/${window.start.date}.csv", separator: ";", skip: 1}
    to: {files: "out/${window.start.date}.parquet"}
  function:
    window: *later
    from: {python: "rows:rows"}
    to: {table: function}
  egress:
    window: *later
    from: {table: api, time_column: at}
    to: {url: "http://127.0.0.1:9/in", auth: {bearer: "${env.SECRET}"}, json: "${row}", responses: {table: replies}}
  statement: {window: *later, sql: "select ${window.start}"}
  checked: {window: *later, check: {table: api, key: id, fresh: {column: at, within: P1D}}}
  compared:
    window: *later
    reconcile: {source: {table: api}, target: {table: function}, metrics: {total: {sql: sum(amount)}}, tolerance: 1%}
  command:
    window: {start: 2026-01-01, timezone: Europe/Paris}
    params: {plain: {default: a}, hidden: {default: "${env.SECRET}"}, tuning: {default: 1, scope: setting}}
    shell: echo ${plain} ${hidden} ${tuning}
groups:
  all: {jobs: [{job: command, params: {plain: b}}]}
"""

STORED_BY_0_3_0 = {
    "actions/default/api": "33204d663cf745f5",
    "actions/default/checked": "994d5993298d42e0",
    "actions/default/command": "f9e6cf3d72e3f5e7",
    "actions/default/compared": "5baf85889e3efff7",
    "actions/default/egress": "5b6bfd92deb94098",
    "actions/default/files": "7b5fb4d6c869c98a",
    "actions/default/function": "a52aedd9e85c2ac0",
    "actions/default/statement": "975dcd65d36ed5ea",
    "basis": '{"layout":"with a window","params":{"hidden":"secret-cf15cf41","plain":"b"},"zone":"Europe/Paris"}',
    "definitions/default/checked": "994d5993298d42e0",
    "definitions/default/command": "f9e6cf3d72e3f5e7",
    "definitions/default/compared": "5baf85889e3efff7",
    "definitions/default/egress": "17127b0d3b1ae054",
    "definitions/default/statement": "975dcd65d36ed5ea",
    "signature/all": "5c613fbf4eff71fc5bab8dbc760e1ecd",
    "signature/command": "e4113788560bf2874eb8a657144fd029",
}


def test_an_unedited_project_has_the_fingerprints_that_release_0_3_0_stored(project, monkeypatch):
    monkeypatch.setenv("SECRET", "not-a-real-secret")
    project.write("rows.py", "def rows(): return []")
    project.configure(CONFIG)
    project("run", "--now", "2026-01-02")
    with closing(sqlite3.connect(project.root / ".tidebook/ledger.db")) as ledger:
        stored = ledger.execute(
            "select owner || '/' || name, value from notes where owner in ('actions/default', 'definitions/default') "
            "union select 'signature/' || name, signature from steps where name in ('all', 'command') "
            "union select 'basis', basis from units"
        ).fetchall()
        last_logic_hash = {name: json.loads(value)[-1][1] for name, value in stored if name.startswith("actions/")}
    assert dict(stored) | last_logic_hash == STORED_BY_0_3_0


def test_the_hash_that_an_earlier_release_stored_shows_only_a_real_edit(project):
    project.configure("jobs: {j: {window: {start: 2026-01-01}, sql: select 1}}")
    project("run", "--now", "2026-01-02")
    with closing(sqlite3.connect(project.root / ".tidebook/ledger.db")) as ledger, ledger:
        ledger.execute("update notes set value = json_extract(value, '$[0][1]') where owner = 'actions/default'")
    assert "older definition" not in project("status").out
    project.edit("select 1", "select 2")
    assert "older definition" in project("status").out
    project.edit("select 2", "select 1")
    assert "edited" not in project("run", "--now", "2026-01-02").err
    project.edit("select 1", "SELECT 1;")
    assert "older definition" not in project("status").out
