"""Imports go one way, as docs/architecture.md draws them."""

import ast
from pathlib import Path

import pytest

import knncli

PACKAGE = Path(knncli.__file__).parent
SHARED = {"console", "spec", "errors", "files", "text", "neighbours"}
MAY_IMPORT = {
    "__init__": {"search", "estimators"},
    "__main__": {"cli"},
    "spec": {"data"},
    "cli": {"experiment", "plots", "data"},
    "experiment": {"data", "search", "model"},
    "estimators": {"search", "model"},
    "search": {"kernels"},
    "model": {"kernels"},
}
# Names and constants, which import nothing further.
OPEN_TO = {"search.metrics": "cli", "model.rules": "cli", "search.definition": "kernels"}
HOMES = {
    "numba": "kernels",
    "llvmlite": "kernels",
    "matplotlib": "plots",
    "sklearn": "estimators",
    "distributed": "search",
    "requests": "data",
}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", sorted(str(p.relative_to(PACKAGE)) for p in PACKAGE.rglob("*.py")))
def test_imports_and_side_effects(path):
    part, tree = Path(path).parts[0].removesuffix(".py"), ast.parse((PACKAGE / path).read_bytes())
    for name in imports(tree):
        library, *inner = name.split(".")
        assert HOMES.get(library, part) == part or name.endswith("load_svmlight_file"), name
        if library == "knncli" and OPEN_TO.get(".".join(inner[:2])) != part:
            assert inner[0] in {part, "__version__", *SHARED, *MAY_IMPORT.get(part, ())}, name
    if part in ("search", "model"):
        assert not {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} & {
            "print",
            "open",
        }
