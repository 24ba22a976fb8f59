"""Load plugins and backends. A library is imported only when it is needed."""

import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from .backend import Backend, BackendSpec
from .library import Library
from .plugins import Plugins, install_hint

libraries: dict[str, Library] = {}

_names: dict[type, str] = {}
_backends: dict[str, Backend] = {}
_layers: weakref.WeakSet[type] = weakref.WeakSet()
_lock = threading.RLock()


class TargetError(ValueError):
    """A target is unknown, or is not present on this machine."""


@cache
def _plugins() -> Plugins:
    if hasattr(os, "register_at_fork"):
        # A fork waits for a load, or the child would inherit half an import. Handlers run last
        # first, and that of logging takes a lock which imports need, so it must come before ours.
        import logging  # noqa: F401

        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork
        )
    return Plugins()


def plugins() -> Plugins:
    with _lock:
        return _plugins()


@cache
def specs() -> dict[str, BackendSpec]:
    return plugins().specs()


def backend_name(cls: type) -> str:
    """The name of the backend whose arrays have this type, with its library loaded; else ``""``."""
    try:
        return _names[cls]
    except KeyError:
        with _lock:
            _names[cls] = name = _search(cls)
        return name


def _search(cls: type) -> str:
    if cls.__module__ == "builtins" or issubclass(cls, np.generic):
        return ""
    home = cls.__module__.partition(".")[0]
    matches = []
    for spec in sorted(specs().values(), key=lambda spec: spec.package.partition(".")[0] != home):
        if (backend := _if_imported(spec)) and issubclass(cls, backend.array_types):
            if issubclass(cls, backend.refused_types):
                raise TypeError(
                    f"{cls.__module__}.{cls.__name__} is not supported, since its meaning would "
                    f"be lost; pass a plain {spec.name} array"
                )
            bases = [i for i, base in enumerate(cls.__mro__) if base in backend.array_types]
            matches.append((min(bases, default=len(cls.__mro__)), spec.name))
            if cls in backend.array_types:
                break
    name = min(matches, default=(0, ""))[1]
    if name:
        load_library(name)
    return name


def _if_imported(spec: BackendSpec) -> Backend | None:
    if spec.package in sys.modules:
        with suppress(TargetError):
            return _load(spec)
    return None


def _load(spec: BackendSpec) -> Backend:
    if spec.name not in _backends:
        try:
            backend = spec.load()
            backend.dtypes(None)
            for cls in list(_layers):
                backend.register_layer(cls)
        except Exception as error:
            missing = isinstance(error, ModuleNotFoundError) and (
                f"{spec.package}.".startswith(f"{error.name}.")
            )
            if not missing:
                plugins().report(spec.name, error)
                raise TargetError(f"{spec.name} is broken: {error!r}") from error
            hint = f"; {install_hint(spec.extra)}" if spec.extra else ""
            raise TargetError(f"{spec.package} is not installed{hint}") from None
        _backends[spec.name] = backend
    return _backends[spec.name]


def load_library(name: str) -> None:
    if name not in libraries:
        with _lock:
            if name not in libraries:
                libraries[name] = Library(name, _load(_spec(name)), plugins().kernels(name))


def _spec(name: str) -> BackendSpec:
    if name in specs():
        return specs()[name]
    if name in plugins().broken:
        raise TargetError(f"the plugin {name!r} is broken: {plugins().broken[name]}")
    if name in plugins().disabled:
        raise TargetError(f"the plugin {name!r} is turned off by ARRAYBRIDGE_DISABLE")
    raise TargetError(f"no backend is named {name!r}; there are {', '.join(sorted(specs()))}")


def adopt(x: Any) -> Library:
    """Make a library for an array that has a namespace, but that no plugin claims."""
    with _lock:
        xp = x.__array_namespace__()
        name = getattr(xp, "__name__", type(x).__name__)
        if name in specs():
            name = f"{name}.{type(x).__name__}"
        if name not in libraries:
            libraries[name] = Library(name, Backend(xp, [type(x)]), plugins().kernels(name))
        _names[type(x)] = name
        return libraries[name]


def add_stand_in(cls: type, library: Library) -> None:
    """Make a class of stand-in arrays known, under a name that no target can have."""
    _names[cls] = f"{library.name}:{cls.__name__}"
    libraries[_names[cls]] = library


def compiler_reads() -> bool:
    """Whether some library's compiler is reading this very Python code."""
    return any(library.backend.tracing() for library in libraries.values() if not library.record)


def register_layer(cls: type) -> None:
    """Tell every backend, now or when it loads, of a layer class."""
    with _lock:
        _layers.add(cls)
        for backend in list(_backends.values()):
            backend.register_layer(cls)


def load_imported() -> None:
    """Load the backends whose libraries are imported, so that they know the layer classes."""
    if any(s.package in sys.modules and s.name not in _backends for s in specs().values()):
        with _lock:
            for spec in specs().values():
                if spec.name not in plugins().broken:
                    _if_imported(spec)


@contextmanager
def use_plugin(plugin: object, name: str | None = None) -> Iterator[None]:
    """Turn on a plugin that is not installed, for the length of a ``with`` block.

    The plugin is a module, class or object with hooks. It acts on the whole process, so enter
    and leave the block while no other thread is in an operation.
    """
    name = name or getattr(plugin, "__name__", type(plugin).__name__)
    with _changing_plugins():
        plugins().register(plugin, name)
    try:
        yield
    finally:
        with _changing_plugins():
            plugins().manager.unregister(name=name)
            plugins().broken.pop(name, None)


@contextmanager
def _changing_plugins() -> Iterator[None]:
    with _lock:
        before = specs()
        yield
        specs.cache_clear()
        _names.clear()
        libraries.clear()
        for name, spec in before.items():
            if name not in specs() or specs()[name].package != spec.package:
                _backends.pop(name, None)


def _after_fork() -> None:
    _lock.release()
    for library in libraries.values():
        library.known.clear()  # a prepared kernel may count on the parent's threads
