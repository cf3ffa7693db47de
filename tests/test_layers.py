"""Each folder imports only from those before it."""

import ast

from support import REPOSITORY

PACKAGE = REPOSITORY / "tok_assets"
LAYERS = [
    "errors",
    "runtime",
    "hdf5",
    "ranges",
    "sources",
    "corpus",
    "curate",
    "tokenizer",
    "arrays",
    "training",
    "exports",
    "settings",
    "graph",
    "defs",
    "cli",
    "api",
    "definitions",
    "__main__",
]


def imports():
    """Each import of one layer by a file, as the file's layer, the imported layer and the imported module."""
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from ((own, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((own, alias.name) for alias in node.names)


def test_imports_point_down():
    ours = {(own, name.split(".")[1]) for own, name in imports() if name.startswith("tok_assets.")}
    ours = {(own, other) for own, other in ours if other != "__version__"}
    assert len(ours) > 30 and [(own, other) for own, other in ours if LAYERS.index(other) > LAYERS.index(own)] == []


def test_only_the_definitions_know_dagster():
    assert {own for own, name in imports() if name.startswith("dagster")} == {"defs", "definitions"}


def test_only_the_io_manager_publishes():
    callers = {path.name for path in PACKAGE.rglob("*.py") if "run.publish(" in path.read_text()}
    assert callers == {"io_manager.py"}
