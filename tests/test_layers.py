"""Imports run one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import jaxcount

PACKAGE = Path(jaxcount.__file__).parent
LAYERS = [
    "errors",
    "options",
    "versions",
    "sources",
    "forks",
    "data",
    "model",
    "likelihood",
    "estimation",
    "inference",
    "enumeration",
]
LAYERS += ["report", "api", "study", "cli"]


def imports():
    """Each module's imports from the package, also inside functions, but not for annotations alone."""
    paths = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")
    }
    found = {}
    for name in paths.keys() - {"__init__", "__main__"}:
        body = ast.parse(paths[name].read_text("utf-8")).body
        nodes = [node for top in body if "if TYPE_CHECKING" not in ast.unparse(top) for node in ast.walk(top)]
        froms = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
        targets = {node.module for node in froms}
        targets |= {f"{node.module}.{alias.name}" for node in froms for alias in node.names}
        found[name] = {other for other in paths if f"jaxcount.{other}" in targets}
    return found


def test_no_module_imports_from_a_higher_layer():
    def layer(name):
        return LAYERS.index(name.partition(".")[0])

    assert not [
        (name, other) for name, own in imports().items() for other in own if layer(other) > layer(name)
    ]


def test_no_import_goes_in_a_circle():
    modules = imports()
    assert set(TopologicalSorter(modules).static_order()) == modules.keys()
