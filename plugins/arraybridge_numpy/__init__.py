"""NumPy as a target."""

import arraybridge as ab

from . import products, rope, rows, top_k
from .backend import NumpyBackend


@ab.hookimpl
def arraybridge_backends() -> list[ab.BackendSpec]:
    return [ab.BackendSpec(name="numpy", package="numpy", load=NumpyBackend)]


@ab.hookimpl(trylast=True)
def arraybridge_kernels(backend: str) -> dict[str, object]:
    modules = (products, rope, rows, top_k) if backend == "numpy" else ()
    return {op: kernel for module in modules for op, kernel in module.KERNELS.items()}
