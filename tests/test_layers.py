"""Imports run one way through the layers of docs/architecture.md."""

import ast
import graphlib
import pathlib

LAYERS = [
    "numerics",
    "families data quality wording storage",
    "core constraints results",
    "models problems",
    "estimators",
    "run",
    "chain options announcements progress set_lists inference prior_files priors posteriors "
    "sensitivity design checking comparators",
    "numerals levels columns everyday selection tables plots cli __main__",
]
PACKAGE = pathlib.Path(__file__).parents[1] / "ipjax"


def imports():
    names = {path: ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in PACKAGE.rglob("*.py")}
    names = {path: name.removesuffix(".__init__") for path, name in names.items() if name != "ipjax.__init__"}
    graph = {name: set() for name in names.values()}
    for path, name in names.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ipjax"):
                wanted = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name] |= {one if one in graph else node.module for one in wanted}
    return graph


def test_no_module_imports_from_a_later_layer():
    layer = {name: number for number, names in enumerate(LAYERS) for name in names.split()}
    pairs = [(module, used) for module, everything in imports().items() for used in everything]
    assert pairs and not [pair for pair in pairs if layer[pair[1].split(".")[1]] > layer[pair[0].split(".")[1]]]


def test_there_are_no_cycles():
    graph = imports()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)
