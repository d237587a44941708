import doctest
import re

from support.servers import ROOT


def test_the_documented_examples_run(project, monkeypatch):
    page = ROOT / "docs/python-api.md"
    project.configure(re.search(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)[1])
    monkeypatch.chdir(project.root)
    failed, attempted = doctest.testfile(str(page), module_relative=False)
    assert attempted
    assert not failed
