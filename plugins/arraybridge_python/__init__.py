"""The pure-Python backend, on which nested lists run. Its namespace is the module ``xp``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import arraybridge as ab


def _load() -> ab.Backend:
    from ._backend import PythonBackend

    return PythonBackend()


@ab.hookimpl
def arraybridge_backends() -> list[ab.BackendSpec]:
    return [ab.BackendSpec(name="python", package="arraybridge_python", load=_load)]


@ab.hookimpl(trylast=True)
def arraybridge_kernels(backend: str) -> dict[str, Callable[..., Any]]:
    if backend != "python":
        return {}
    from ._kernels import gelu

    return {"gelu": gelu}
