"""Imports go one way, as docs/architecture.md draws them. Every import counts, wherever it stands."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import knncli

PACKAGE = Path(knncli.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in sorted(PACKAGE.rglob("*.py"))
}
HELPERS = ["errors", "text", "console", "files", "resources", "options"]
LAYERS = [
    *(*HELPERS, "jit", "kernels", "search", "io", "columns", "model", "evaluation", "plots"),
    *("commands", "cli", "api", "estimators", "tuned", "__init__", "__main__"),
]
HOMES = {
    "click": {"cli", "options"},
    "numba": {"jit"},
    "llvmlite": {"jit"},
    "matplotlib": {"plots"},
    "pandas": {"tuned", "io", "columns", "commands"},
    "sklearn": {"tuned", "estimators", "io", "model"},
    "distributed": {"search"},
    "requests": {"io"},
}


def imports(module):
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(module):
    names = [name.removeprefix("knncli.") for name in imports(module) if name.startswith("knncli.")]
    return {each for name in names for each in (name, name.rpartition(".")[0]) if each in MODULES}


def test_no_import_leads_in_a_circle():
    graph = {module: own_imports(module) for module in MODULES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


@pytest.mark.parametrize("module", MODULES)
def test_a_module_imports_only_its_own_layer_and_those_below(module):
    layer = module.split(".")[0]
    below = LAYERS[: LAYERS.index(layer) + 1]
    assert [name for name in own_imports(module) if name.split(".")[0] not in below] == []
    assert [n for n in imports(module) if layer not in HOMES.get(n.split(".")[0], {layer})] == []


@pytest.mark.parametrize("module", [m for m in MODULES if re.match(r"search|model|evaluation", m)])
def test_the_method_itself_prints_and_opens_nothing(module):
    names = {node.id for node in ast.walk(MODULES[module]) if isinstance(node, ast.Name)}
    assert not names & {"print", "open"}
