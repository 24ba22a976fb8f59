"""MLX as a target, with its fused kernels."""

import arraybridge as ab


def _load() -> ab.Backend:
    from .backend import MlxBackend

    return MlxBackend()


@ab.hookimpl
def arraybridge_backends() -> list[ab.BackendSpec]:
    return [ab.BackendSpec(name="mlx", package="mlx.core", load=_load, extra="mlx")]


@ab.hookimpl(trylast=True)
def arraybridge_kernels(backend: str) -> dict[str, ab.Kernel]:
    if backend != "mlx":
        return {}
    from .kernels import KERNELS

    return KERNELS
