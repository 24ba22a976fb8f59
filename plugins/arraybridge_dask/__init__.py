"""Dask as a target: lazy and chunked, with the NumPy target at work inside each block."""

import arraybridge as ab


def _load() -> ab.Backend:
    from .backend import DaskBackend

    return DaskBackend()


@ab.hookimpl
def arraybridge_backends() -> list[ab.BackendSpec]:
    return [ab.BackendSpec(name="dask", package="dask.array", load=_load, extra="dask")]


@ab.hookimpl(trylast=True)
def arraybridge_kernels(backend: str) -> dict[str, ab.Kernel]:
    if backend != "dask":
        return {}
    from .kernels import KERNELS

    return KERNELS
