"""The hooks that a plugin implements."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pluggy

from .backend import BackendSpec

PROJECT = "arraybridge"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)
"""Marks a function of a plugin as the implementation of a hook."""


@hookspec
def arraybridge_backends() -> Iterable[BackendSpec]:  # type: ignore[empty-body]
    """Name the backends that this plugin supplies. Import nothing heavy here."""


@hookspec
def arraybridge_kernels(backend: str) -> Mapping[str, Callable[..., Any]]:  # type: ignore[empty-body]
    """Give kernels, by operation, for the backend of this name. It is asked on first use."""
