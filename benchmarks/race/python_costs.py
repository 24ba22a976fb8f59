"""The rows where Python itself is the cost: tiny calls, the import, and lists."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from statistics import median
from timeit import Timer
from typing import Any

import numpy as np

from .rules import US, Entry, Figures, Goal, Row, draw, timed, worst_speedup

_CALLS = {
    US: ("arraybridge", "layer.matmul(a, b)"),
    "autoray": ("autoray", "layer.do('matmul', a, b)"),
    "array-api-compat": ("array_api_compat", "layer.array_namespace(a, b).matmul(a, b)"),
}


def _added(contender: str, library: str) -> Entry:
    """The bare call is timed in the same process: it varies between processes by too much."""
    module, statement = _CALLS[contender]
    xp = import_module(library)
    a, b = xp.asarray(draw(0, 4, 4)), xp.asarray(draw(1, 4, 4))
    names = {"layer": import_module(module), "xp": xp, "a": a, "b": b}
    wrapped, bare = Timer(statement, globals=names), Timer("xp.matmul(a, b)", globals=names)
    return Entry(
        lambda: np.asarray(eval(statement, names)),
        lambda: median(wrapped.timeit(500) - bare.timeit(500) for _ in range(40)) / 500,
    )


def _product(size: int) -> np.ndarray:
    return draw(0, size, size).astype(np.float64) @ draw(1, size, size)


def _tiny_product(library: str) -> np.ndarray:
    return _product(4)


def _share(library: str, figures: Figures) -> float:
    return figures[library][US] / figures[library]["autoray"]


overhead = Row(
    name="overhead",
    title="Cost added to a tiny `matmul`",
    method="The time of a 4 x 4 product through each layer, less that of the library's own "
    "`matmul`. It is negative where the layer reaches a cheaper call of the library.",
    cases={"NumPy": "numpy", "torch": "torch"},
    contenders={name: partial(_added, name) for name in _CALLS},
    reference=_tiny_product,
    ratios=False,
    goals=[
        Goal(f"share of autoray's, on {library}", partial(_share, library), at_most=1)
        for library in ("NumPy", "torch")
    ],
)

_IMPORT = """
import sys, time, numpy
start = time.perf_counter()
import arraybridge
print(time.perf_counter() - start)
print(sum(name in sys.modules for name in ("torch", "jax", "cupy", "dask", "numba", "scipy")))
"""


def _import(case: None) -> Entry:
    def fresh() -> list[bytes]:
        # -E: an installed wheel has its bytecode cached, whatever PYTHONDONTWRITEBYTECODE says.
        return subprocess.check_output([sys.executable, "-E", "-c", _IMPORT]).split()

    return Entry(lambda: {"count of heavy imports": int(fresh()[1])}, lambda: float(fresh()[0]))


def _nothing_heavy(case: None) -> dict[str, int]:
    return {"count of heavy imports": 0}


startup = Row(
    name="import",
    title="`import arraybridge`",
    method="A fresh process that has imported NumPy. The check is that the import brings in no "
    "other array library, nor Numba.",
    cases={"import": None},
    contenders={US: _import},
    reference=_nothing_heavy,
    goals=[Goal("time over NumPy's", lambda f: f["import"][US] * 1e3, at_most=30, unit=" ms")],
    rounds=9,
)


def _triple_loop(a: list[list[float]], b: list[list[float]]) -> list[list[float]]:
    rows, inner, columns = len(a), len(b), len(b[0])
    result = [[0.0] * columns for _ in range(rows)]
    for i in range(rows):
        for j in range(columns):
            total = 0.0
            for k in range(inner):
                total += a[i][k] * b[k][j]
            result[i][j] = total
    return result


def _on_lists(multiply: Callable[[Any, Any], Any] | None, size: int) -> Entry:
    multiply = multiply or import_module("arraybridge").matmul
    return timed(partial(multiply, draw(0, size, size).tolist(), draw(1, size, size).tolist()))


lists = Row(
    name="lists",
    title="`matmul` on lists",
    method="Lists in, lists out. The loop keeps its sum in a local variable.",
    cases={f"{size} x {size}": size for size in (32, 64, 128)},
    contenders={US: partial(_on_lists, None), "triple loop": partial(_on_lists, _triple_loop)},
    reference=_product,
    goals=[Goal("the triple loop, worst case", worst_speedup("triple loop"), 2)],
    rounds=9,
)
