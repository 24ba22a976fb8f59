"""torch as a target, on every device that it has."""

from collections.abc import Callable
from typing import Any

import arraybridge as ab


def _load() -> ab.Backend:
    from .backend import TorchBackend

    return TorchBackend()


@ab.hookimpl
def arraybridge_backends() -> list[ab.BackendSpec]:
    return [ab.BackendSpec(name="torch", package="torch", load=_load, extra="torch")]
