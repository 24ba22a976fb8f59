"""The shape of the source, and what a user's type checker sees."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import mypy.api
import pytest

import arraybridge as ab

ROOT = Path(__file__).parents[1]
CORE = sorted((ROOT / "src").rglob("*.py"))
LAYERS = [
    "_base", "_backends", "_calls", "_proofs", "_ops", "_layers", "_trace", "_verify",
    "_measure", "testing", "__init__", "_cli", "__main__",
]  # fmt: skip
HEIGHT = {name: height for height, name in enumerate(LAYERS)}


def imports(path):
    package = ".".join(path.relative_to(ROOT).parts[1:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def test_the_core_imports_no_backend():
    used = {name.partition(".")[0] for path in CORE for name in imports(path)}
    assert "numpy" in used
    assert not used & {"torch", "jax", "cupy", "dask", "numba", "scipy"}
    assert not [name for name in used if name.startswith("arraybridge_")]


def module_of(name):
    """The module of the core that a dotted name lies in."""
    path = ROOT / "src" / name.replace(".", "/")
    found = [file for file in (path.with_suffix(".py"), path / "__init__.py") if file.exists()]
    return found[0] if found else module_of(name.rpartition(".")[0])


def test_imports_point_one_way():
    def height(path):
        return HEIGHT[path.relative_to(ROOT).parts[2].removesuffix(".py")]

    graph = {
        path: {module_of(name) for name in imports(path) if name.split(".")[0] == "arraybridge"}
        for path in CORE
    }
    upward = [(a, b) for a, used in graph.items() for b in used if height(b) > height(a)]
    assert not upward
    graphlib.TopologicalSorter(graph).prepare()  # raises if two modules import each other


def test_no_plugin_imports_another():
    for path in (ROOT / "plugins").rglob("*.py"):
        used = {name.partition(".")[0] for name in imports(path)}
        assert {n for n in used if n.startswith("arraybridge_")} <= {
            path.relative_to(ROOT).parts[1]
        }


def test_plugins_use_only_the_public_api():
    used = {name for path in (ROOT / "plugins").rglob("*.py") for name in imports(path)}
    assert "arraybridge" in used
    assert not [name for name in used if name.startswith("arraybridge._")]


@pytest.mark.parametrize("name", ab.__all__)
def test_each_public_name_exists_and_is_in_the_reference(name):
    assert getattr(ab, name) is not None
    assert f"::: arraybridge.{name}\n" in (ROOT / "docs" / "reference.md").read_text()


def test_an_operation_returns_the_type_that_it_was_given():
    program = """
from typing import assert_type
import arraybridge as ab

from torch import Tensor as Mine

x = Mine()
assert_type(ab.softmax(ab.linear(ab.rms_norm(ab.gelu(x)), x)), Mine)
assert_type(ab.attention(ab.rope(x, x), x, x), Mine)
assert_type(ab.embedding(x, x), Mine)
assert_type(ab.Linear(1, 1)(ab.matmul(x, x)), Mine)
assert_type(ab.to(ab.quantize(ab.RMSNorm(1)), "numpy"), ab.RMSNorm)
ab.softmax([1.0], where=[True])
"""
    report, _, status = mypy.api.run(["--follow-imports=silent", "--config-file=", "-c", program])
    assert status == 0, report


def test_a_misspelt_name_fails_the_type_check(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    probe = tmp_path / "probe.py"
    probe.write_text("""
import torch
import arraybridge as ab

def body(x: ab.Array) -> None:
    ab.namespace(x).matmull(x.shpe)
    torch.adddmm(x)
""")
    report, _, _ = mypy.api.run([str(probe), "--follow-imports=silent"])
    for name in ("matmull", "shpe", "adddmm"):
        assert f'has no attribute "{name}"' in report
