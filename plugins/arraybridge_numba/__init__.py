"""Vectorised, threaded CPU kernels, compiled by Numba, for NumPy arrays and torch tensors."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import arraybridge as ab


def _adapter(backend: str) -> ModuleType | None:
    if backend not in ("numpy", "torch") or not all(map(find_spec, ("numba", "threadpoolctl"))):
        return None
    return import_module(f"._{backend}", __name__)


@ab.hookimpl(trylast=True)
def arraybridge_kernels(backend: str) -> dict[str, ab.Kernel]:
    return adapter.KERNELS if (adapter := _adapter(backend)) else {}


@ab.hookimpl(trylast=True)
def arraybridge_runner(graph: ab.Graph) -> Callable[..., object] | None:
    adapter = _adapter(graph.target.partition(":")[0])
    if adapter is None or graph.target != adapter.library.target:
        return None
    from ._graph.runner import Runner

    return Runner(graph, adapter.library)
