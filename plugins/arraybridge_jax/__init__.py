"""JAX as a target, with layers as pytrees."""

import arraybridge as ab


def _load() -> ab.Backend:
    from .backend import JaxBackend

    return JaxBackend()


@ab.hookimpl
def arraybridge_backends() -> list[ab.BackendSpec]:
    return [ab.BackendSpec(name="jax", package="jax", load=_load, extra="jax")]


@ab.hookimpl(trylast=True)
def arraybridge_kernels(backend: str) -> dict[str, ab.Kernel]:
    if backend != "jax":
        return {}
    from . import attention, cache, choices, images

    return attention.KERNELS | choices.KERNELS | cache.KERNELS | images.KERNELS
