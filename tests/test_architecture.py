"""The source is laid out as docs/architecture.md says."""

import re
import tomllib
from graphlib import TopologicalSorter

import grimp

from support.servers import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()


def test_no_files_import_each_other_in_a_cycle():
    """Imports inside functions, and those for type checking only, count too."""
    graph = grimp.build_graph("tidebook", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)  # A cycle raises, with its members.


def test_every_path_on_the_page_exists():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", PAGE)
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / "src/tidebook" / path).exists()] == []


def test_the_page_lists_the_layers_that_the_linter_checks():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    table = PAGE.partition("| Package | Job |")[2].partition("\n\n")[0]
    rows = [set(re.findall(r"`(\w+)`", row.split("|")[1])) for row in table.splitlines()[2:]]
    assert rows == [set(layer.split(" | ")) for layer in contracts[0]["layers"]]
