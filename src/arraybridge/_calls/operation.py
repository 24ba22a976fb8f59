"""The way of one call: find its library, then try each kernel, then run the portable body."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from numbers import Number
from operator import is_
from typing import Any

from .._backends.library import Library
from .._backends.plugins import Kernel
from .._backends.registry import backend_name, libraries
from .._base.dtypes import HALVES
from .._base.quiet import quiet
from .._base.types import Array, Checked
from .operands import Role, reconcile
from .repeat import MOST_KNOWN, repeater

PORTABLE = "portable"
"""Stands in place of a plugin's name where the portable body took a call."""

operations: dict[str, "Operation"] = {}

_PLAIN = (Number, type(None))
"""Settings that a key can stand for. An array could change, and a tuple hides its items' types."""


class Operation:
    """An operation's operands, its checks and its portable body.

    ``check`` gets a `Library`, the operands and the settings, and returns a kernel's arguments. It
    may give an operand more axes, but reads no values. ``body`` gets those.
    """

    def __init__(
        self,
        name: str,
        check: Callable[..., Checked],
        body: Callable[..., Array],
        *,
        widens: bool = True,
        **roles: Role,
    ) -> None:
        self.name = name
        self.check = check
        self.body = body
        self.widens = widens
        """Whether the body does arithmetic, and so runs in float32 for half precision."""
        self.roles = roles
        self._roles = tuple(roles.values())
        self._screens = [
            (frozenset(r.ready), r.promotes, r.narrow, r.optional) for r in self._roles
        ]
        operations[name] = self

    def call(
        self, settings: tuple[Any, ...], a: Any, b: Any = None, c: Any = None, d: Any = None
    ) -> Any:
        """Check and run a call, given as the user gave it."""
        key = None
        if not watching and (name := backend_name(type(a))):
            home = libraries[name]
            if home.describe and (described := home.describe(a, b, c, d)):
                # True equals 1, but the checks refuse it as an axis.
                key = (self, described, *settings, *map(type, settings))
                try:
                    repeat = home.known.get(key)
                except TypeError:  # a setting is a list or an array
                    key = repeat = None
                if repeat:
                    return repeat(a, b, c, d)

        given = (a, b, c, d)[: len(self._roles)]
        library, operands = self.gather(*given)
        args, kwargs = self.check(library, *operands, *settings)
        if (
            key
            and library is home
            and all(map(is_, given, operands))
            and all(isinstance(setting, _PLAIN) for setting in settings)
        ):
            candidates: list[Any] = [*library.functions[self.name], partial(self.portable, library)]
            if repeat := repeater(candidates, [*self.roles], given, args, kwargs):
                if len(library.known) >= MOST_KNOWN:
                    library.known.clear()
                library.known[key] = repeat
                return repeat(a, b, c, d)
        return self.run(library, *args, **kwargs)

    def gather(self, *values: Any) -> tuple[Library, tuple[Array, ...]]:
        """The library of a call, and its operands with lists converted and dtypes promoted."""
        # This loop only screens for the usual call, which needs no conversion and has no fault.
        cls = type(values[0])
        if name := backend_name(cls):
            library = libraries[name]
            names, one_device = library.names, library.backend.one_device
            device = one_device or library.device_of(values[0])
            common, position = None, 0
            for value in values:
                ready, promotes, narrow, optional = self._screens[position]
                position += 1
                if value is None and optional:
                    continue
                if type(value) is not cls and backend_name(type(value)) != name:
                    break
                if not one_device and position > 1 and library.device_of(value) != device:
                    break
                dtype = names.get(value.dtype) if names else None
                if dtype not in ready or 0 in value.shape:
                    break
                if promotes and dtype != common:
                    if common is None:
                        common = dtype
                    elif not (narrow and dtype in HALVES and common not in HALVES):
                        break
            else:
                return library, values
        return reconcile(self.name, self.roles, values)

    def run(self, library: Library, *args: Any, **kwargs: Any) -> Any:
        """Compute the result for checked arguments."""
        if (watching and not library.backend.tracing()) or library.lists:
            result = _observed(Call(self, library, args, kwargs))
            return result.tolist() if library.lists else result
        for kernel in library.functions[self.name]:
            result = kernel(*args, **kwargs)
            if result is not NotImplemented:
                return result
        return self.portable(library, *args, **kwargs)

    def portable(self, library: Library, *args: Any, **kwargs: Any) -> Array:
        """Run the portable body on checked arguments."""
        if library.backend.compiles:
            if self.name not in library.compiled:
                library.compiled[self.name] = library.backend.compile(
                    self.name, lambda *args, **kwargs: self._portable(library, args, kwargs)
                )
            return library.compiled[self.name](*args, **kwargs)
        with library.backend.device_scope(args[0]):
            if library.backend.warns:
                return quiet().run(self._portable, library, args, kwargs)
            return self._portable(library, args, kwargs)

    def _portable(self, library: Library, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array:
        roles = self._roles[: len(args)]
        shared = [i for i, role in enumerate(roles) if role.promotes and args[i] is not None]
        dtype = wide = args[shared[0]].dtype
        if self.widens and library.dtype_name(dtype) in HALVES:
            wide = library.dtypes["float32"]
        widened = [library.cast(arg, wide) if i in shared else arg for i, arg in enumerate(args)]
        result = library.cast(self.body(library, *widened, **kwargs), dtype)
        # Some libraries answer with a scalar where the result has no axes.
        return result if backend_name(type(result)) else library.xp.asarray(result)


def portable(op: str, *args: Any, **kwargs: Any) -> Array:
    """Run an operation's portable body on checked arguments, for a kernel to repair its result."""
    return operations[op].portable(libraries[backend_name(type(args[0]))], *args, **kwargs)


@dataclass
class Call:
    """One call of an operation, with checked arguments, as an observer sees it."""

    operation: Operation
    library: Library
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    kernel: str = ""
    """Once the call has run: the plugin whose kernel took it, or ``"portable"``."""

    @property
    def op(self) -> str:
        return self.operation.name

    @property
    def target(self) -> str:
        return self.library.target_of(self.args[0])

    @property
    def candidates(self) -> tuple[Kernel, ...]:
        """Each kernel in the order of trial, and last the portable body."""
        body = partial(self.operation.portable, self.library)
        return (*self.library.kernels[self.op], Kernel(PORTABLE, body))

    def run(self) -> Array:
        for kernel in self.candidates:
            result = kernel.function(*self.args, **self.kwargs)
            if result is not NotImplemented:
                break
        self.kernel = kernel.plugin
        return result


Observer = Callable[[Call, Callable[[], Array]], Array]
"""Gets a call and a function that runs it, and returns the result."""

watching: list[Observer] = []
"""Every observer of any thread. Its truth is the one test that an unobserved call pays for."""
_everywhere: list[Observer] = []
_here: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())
_inside: ContextVar[bool] = ContextVar("inside_operation", default=False)


@contextmanager
def observe(observer: Observer, *, all_threads: bool = False) -> Iterator[None]:
    """Pass each operation of this thread, or of all, through an observer.

    Operations that a kernel or an observer calls are not observed.
    """
    token = _here.set(_here.get() if all_threads else (*_here.get(), observer))
    lists = (watching, _everywhere) if all_threads else (watching,)
    for observers in lists:
        observers.append(observer)
    try:
        yield
    finally:
        for observers in lists:
            observers.remove(observer)
        _here.reset(token)


def _observed(call: Call) -> Array:
    if not watching or _inside.get():
        return call.run()
    proceed: Callable[[], Array] = call.run
    for observer in reversed((*_everywhere, *_here.get())):
        proceed = partial(observer, call, proceed)
    token = _inside.set(True)
    try:
        return proceed()
    finally:
        _inside.reset(token)


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> str:
    """Call an operation, a layer or any function, and say which kernels did the work.

    >>> from arraybridge import silu
    >>> explain(silu, [[]])
    'silu on python: portable'
    """
    lines: dict[str, None] = {}

    def note(call: Call, proceed: Callable[[], Array]) -> Array:
        result = proceed()
        lines[f"{call.op} on {call.target}: {call.kernel}"] = None
        return result

    with observe(note):
        function(*args, **kwargs)
    return "\n".join(lines) or "no arraybridge operation ran"
