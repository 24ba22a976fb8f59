"""The hooks that a plugin implements."""

# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pluggy

from .backend import BackendSpec
from .kernel import Kernel

PROJECT = "arraybridge"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)
"""Marks a function of a plugin as the implementation of a hook."""


@hookspec
def arraybridge_backends() -> Iterable[BackendSpec]:
    """Name the backends that this plugin supplies. Import nothing heavy here."""


@hookspec
def arraybridge_kernels(backend: str) -> Mapping[str, Kernel | Callable[..., Any]]:
    """Give kernels, by operation, for the backend of this name. It is asked on first use."""


@hookspec
def arraybridge_operations() -> Iterable[Callable[..., Any]]:
    """Publish operations, so that the suite, asv and ``replay`` know them. Only those ask."""


@hookspec
def arraybridge_known_failures(target: str) -> Mapping[str, str]:
    """Give the cases of the suite that are known to fail on a target, each with its reason.

    A key is a case's id, in which ``*`` stands for any text. Every case that it names must fail.
    """


@hookspec
def arraybridge_runner(graph: Any) -> Callable[[tuple[Any, ...]], Any] | None:
    """Offer to run a traced `Graph`: a function from the tuple of its inputs to its outputs.

    It may have a method ``fits(inputs)``, true only of arrays with the very types, shapes, strides
    and dtypes that it has run on. That spares a call each array's `Backend.call_key`.
    """


@hookspec
def arraybridge_constant(function: Callable[..., Any]) -> None:
    """Hear of a function that a compiler of Python code should call and not trace.

    It loads plugins or backends, and always gives one answer for the same arguments.
    """


@hookspec
def arraybridge_operators(backend: str) -> Any:
    """Give an `arraybridge.testing.Operators` for the backend of this name, or None.

    `crosscheck` and `record` then see that library's own code. It is imported before this is asked.
    """


@hookspec
def arraybridge_layers(backend: str) -> Any:
    """Give an `arraybridge.testing.Layers` for the backend of this name, or None.

    `compare` then takes that library's own models. It is imported before this is asked.
    """
