"""Vectorised, threaded CPU kernels, compiled by Numba, for NumPy arrays and torch tensors."""

from importlib.util import find_spec

import arraybridge as ab


@ab.hookimpl(trylast=True)
def arraybridge_kernels(backend: str) -> dict[str, ab.Kernel]:
    if backend not in ("numpy", "torch") or not all(map(find_spec, ("numba", "threadpoolctl"))):
        return {}
    if backend == "numpy":
        from ._numpy import KERNELS
    else:
        from ._torch import KERNELS
    return KERNELS
