"""CuPy as a target, on every GPU that it finds."""

import os

import arraybridge as ab


def _load() -> ab.Backend:
    from .backend import CupyBackend

    return CupyBackend()


@ab.hookimpl
def arraybridge_backends() -> list[ab.BackendSpec]:
    return [ab.BackendSpec(name="cupy", package="cupy", load=_load, extra="cupy13")]


@ab.hookimpl(trylast=True)
def arraybridge_kernels(backend: str) -> dict[str, ab.Kernel]:
    if backend != "cupy":
        return {}
    from . import products, rows

    # A fused kernel is on by default only once it has passed the conformance suite on a GPU.
    fused = os.environ.get("ARRAYBRIDGE_CUPY_FUSED") == "1"
    return products.KERNELS | rows.KERNELS if fused else products.KERNELS
