"""Stand between layers and their callers for a while. Outside that time it costs nothing."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from types import FunctionType
from typing import Any

from .._backends import loading
from .module import Module, on_new_class

Interceptor = Callable[..., Any]
"""Gets a layer, its bound method, and the call's arguments. It gives the call's result."""

_interceptors: list[Interceptor] = []
_originals: dict[tuple[type, str], tuple[FunctionType, object]] = {}
_lock = threading.RLock()


@contextmanager
def intercept(interceptor: Interceptor) -> Iterator[None]:
    """Pass each call of a layer, on any thread, through an interceptor."""
    with _lock:
        if not _interceptors:
            on_new_class.append(_patch)
            _patch(Module)
        _interceptors.append(interceptor)
    try:
        yield
    finally:
        with _lock:
            _interceptors.remove(interceptor)
            if not _interceptors:
                on_new_class.remove(_patch)
                for (cls, name), (method, wrapper) in _originals.items():
                    if vars(cls).get(name) is wrapper:
                        setattr(cls, name, method)
                _originals.clear()


def _patch(cls: type[Module]) -> None:
    for name in cls._entry_points:
        if isinstance(method := vars(cls).get(name), FunctionType) and (
            (cls, name) not in _originals
        ):
            _originals[cls, name] = method, _intercepted(method)
            setattr(cls, name, _originals[cls, name][1])
    for subclass in cls.__subclasses__():
        _patch(subclass)


def _intercepted(method: FunctionType) -> Callable[..., Any]:
    @wraps(method)
    def call(layer: Module, /, *args: Any, **kwargs: Any) -> Any:
        if loading.compiler_reads():
            return method(layer, *args, **kwargs)
        proceed: Callable[..., Any] = method.__get__(layer)
        for interceptor in tuple(_interceptors):
            proceed = partial(interceptor, layer, proceed)
        return proceed(*args, **kwargs)

    return call
