"""The pure-Python backend, on which nested lists run. Its namespace is ``arraybridge_python.xp``."""

from __future__ import annotations

import arraybridge as ab


def _load() -> ab.Backend:
    from ._backend import PythonBackend

    return PythonBackend()


@ab.hookimpl
def arraybridge_backends() -> list[ab.BackendSpec]:
    return [ab.BackendSpec(name="python", package="arraybridge_python", load=_load)]
