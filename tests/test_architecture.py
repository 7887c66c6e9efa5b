"""Imports go one way, as docs/architecture.md draws them."""

import ast
from pathlib import Path

import pytest

import knncli

PACKAGE = Path(knncli.__file__).parent
SHARED = {"console", "errors", "files", "signals", "text", "neighbours", "__version__"}
MAY_IMPORT = {
    "__init__": {"api", "search", "estimators"},
    "__main__": {"cli"},
    "api": {"experiment", "report", "spec", "data"},
    "cli": {"experiment", "report", "spec", "data"},
    "experiment": {"report", "spec", "model", "data", "search"},
    "report": {"plots", "spec", "model", "data", "search"},
    "estimators": {"model", "search"},
    "spec": {"model", "data", "search"},
    "model": {"data", "search", "kernels"},
    "search": {"kernels"},
}
# Names, records and formulas, which import none of their users.
OPEN_TO = {"search.definition": "kernels", "spec.data": "data"}
HOMES = {
    "click": {"cli", "spec"},
    "numba": {"kernels"},
    "llvmlite": {"kernels"},
    "matplotlib": {"plots"},
    "pandas": {"data", "report"},
    "sklearn": {"estimators", "data"},
    "distributed": {"search"},
    "requests": {"data"},
}


def imports(node):
    """Those that run; a name that is only a type ties nothing together."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


@pytest.mark.parametrize("path", sorted(str(p.relative_to(PACKAGE)) for p in PACKAGE.rglob("*.py")))
def test_imports_and_side_effects(path):
    part, tree = Path(path).parts[0].removesuffix(".py"), ast.parse((PACKAGE / path).read_bytes())
    for name in imports(tree):
        library, *inner = name.split(".")
        assert part in HOMES.get(library, {part}), name
        if library == "knncli" and OPEN_TO.get(".".join(inner[:2])) != part:
            assert inner[0] in {part, *SHARED, *MAY_IMPORT.get(part, ())}, name
    if part in ("search", "model"):
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        assert not names & {"print", "open"}
