"""The crash tests kill at functions named `commit`. These tests keep a rename from silently sparing one."""

import ast
from pathlib import Path

import pytest

import tidebook

from support.killed import BOUNDARIES

SOURCE = Path(tidebook.__file__).parents[1]


def commit_functions(node, prefix):
    for child in ast.iter_child_nodes(node):
        is_named = isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        name = f"{prefix}.{child.name}" if is_named else prefix
        if is_named and child.name == "commit":
            yield name
        yield from commit_functions(child, name)


def test_the_listed_boundaries_are_the_commit_functions_of_the_source():
    found = []
    for path in SOURCE.glob("tidebook/**/*.py"):
        if "def commit" in (text := path.read_text()):
            module = ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
            found += commit_functions(ast.parse(text), module)
    assert sorted(found) == sorted(BOUNDARIES), "Every durable step must be named `commit`, and listed in killed.py."


@pytest.mark.parametrize("prefix", ["tidebook.renamed.", "tidebook.ledger.database.Database"])
def test_killing_in_a_module_without_a_boundary_is_an_error(project, prefix):
    with pytest.raises(AssertionError, match=f"{prefix} matches no commit boundary"):
        project.start("run", kill_at=1, env={"KILL_IN": f"tidebook.ledger. {prefix}"})
