"""The shape of the source, and what a user's type checker sees."""

import ast
import importlib.util
from pathlib import Path

import mypy.api
import pytest

import arraybridge as ab

ROOT = Path(__file__).parents[1]
CORE = sorted((ROOT / "src").rglob("*.py"))
LAYERS = [
    "_base",
    "_backends _calls _proofs _ops _layers",
    "_verify _measure testing",
    "_cli __main__ __init__",
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names.split()}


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


def test_imports_point_one_way():
    upward = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in CORE
        for name in imports(path)
        if name.startswith("arraybridge.")
        and HEIGHT.get(name.split(".")[1], 0)
        > HEIGHT[path.relative_to(ROOT).parts[2].removesuffix(".py")]
    ]
    assert not upward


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

class Mine: ...

x = Mine()
assert_type(ab.softmax(ab.linear(ab.rms_norm(ab.gelu(x)), x)), Mine)
assert_type(ab.attention(ab.rope(x, [0]), x, x), Mine)
assert_type(ab.embedding([0], x), Mine)
assert_type(ab.Linear(1, 1)(ab.matmul(x, x)), Mine)
assert_type(ab.to(ab.quantize(ab.RMSNorm(1)), "numpy"), ab.RMSNorm)
"""
    report, _, status = mypy.api.run(["--follow-imports=silent", "--config-file=", "-c", program])
    assert status == 0, report
