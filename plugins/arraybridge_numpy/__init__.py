"""NumPy as a target."""

import arraybridge as ab

from . import products, rope, rows
from .backend import NumpyBackend


@ab.hookimpl
def arraybridge_backends() -> list[ab.BackendSpec]:
    return [ab.BackendSpec(name="numpy", package="numpy", load=NumpyBackend)]


@ab.hookimpl(trylast=True)
def arraybridge_kernels(backend: str) -> dict[str, object]:
    return {**products.KERNELS, **rope.KERNELS, **rows.KERNELS} if backend == "numpy" else {}
