import os
import shutil
import subprocess
from datetime import UTC, datetime

from tidebook.testing import SourceHarness, SourceSuite


class Git(SourceHarness):
    source = {"git": "repository"}
    incremental_source = {"git": "repository", "only_new": True}
    column = "subject"

    def __init__(self, request, project):
        super().__init__(request, project)
        self.git("init", "repository")

    def add(self, label, at):
        identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
        self.git("-C", "repository", *identity, "commit", "--allow-empty", "-m", label, GIT_COMMITTER_DATE=str(at))

    def damage(self):
        for objects in (self.project.root / "repository/.git/objects").glob("??"):
            shutil.rmtree(objects)

    def git(self, *args, **variables):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **variables}  # Not the developer's settings.
        subprocess.run(["git", *args], cwd=self.project.root, env=env, check=True, capture_output=True)


class TestGit(SourceSuite):
    harnesses = (Git,)

    def test_a_commit_with_an_early_clock_does_not_hide_its_parent(self, harness, project):
        harness.add("parent", datetime(2026, 1, 1, tzinfo=UTC))
        harness.add("early", datetime(2020, 1, 1, tzinfo=UTC))
        project.configure("""
            jobs:
              log: {window: {start: 2026-01-01, end: 2026-01-01}, from: {git: repository}, to: {table: log}}
        """)
        project("run")
        assert project.rows("select subject, author, is_merge from log") == [("parent", "Ada", False)]

    def test_a_shallow_clone_is_refused(self, harness, project):
        for day in (1, 2):
            harness.add("any", datetime(2026, 1, day, tzinfo=UTC))
        harness.git("clone", "--depth=1", (project.root / "repository").as_uri(), "shallow")
        project.configure("jobs: {log: {from: {git: shallow}, to: {table: log}}}")
        assert "git fetch --unshallow" in project("run", status=1).text
