"""Follow code as it runs, on stand-ins that refuse nothing and keep no graph.

Each call is made at once on the real arrays, so the results are those of an unwatched run. Code
that would notice a stand-in gets real arrays instead, and only its namespace is followed.
"""

import copy
import operator
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import CellType, FunctionType
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np

from .._backends import loading
from .._backends.library import Library
from .._backends.registry import find_library
from .._backends.targets import watched_namespace
from .._base.types import Namespace
from .._calls.observers import hidden
from .._calls.operation import Operation
from .._layers.cache import KVCache
from .._layers.holders import PLAIN, SEQUENCES, children, set_attributes
from .._layers.interception import intercept
from .._layers.module import Module
from .call_site import LayerNamer, is_users, location
from .compile import Compiled
from .foreign import foreign
from .graph import Node, leaves, mapped, replaced
from .reach import opened
from .stand_in import RecordedNamespace, StandIn, StandInBackend, active, real, stand_in_library

_wrapping: ContextVar[bool | None] = ContextVar("wrapping", default=None)
"""Whether the code that is running takes stand-ins. None outside any followed call."""


class Listener(Protocol):
    def __call__(self, node: Node, run: Callable[[], Any]) -> Any:
        """Get a node whose arguments are real, and a function that runs it. Give its result."""

    def unseen(self, what: str) -> None:
        """Count a part that cannot be followed, by words that a number can go before."""


class Followed(StandIn):
    """A stand-in that passes on whatever it cannot record."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("data", "ctypes", "flat", "base", "grad"):
            return getattr(self._array, name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in StandIn.__slots__:
            object.__setattr__(self, name, value)
        else:
            setattr(self._array, name, real(value))

    __class__ = property(type)

    def __copy__(self) -> Any:
        return self._tracer.record("copy", copy.copy, self)

    def __deepcopy__(self, memo: Any) -> Any:
        return self._tracer.record("deepcopy", copy.deepcopy, self)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return copy.copy, (self._array,)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self._tracer.left()  # type: ignore[attr-defined]
        return np.asarray(self._array, dtype, copy=copy)


def _passed_on(name: str) -> Callable[..., Any]:
    def method(self: Followed, *args: Any, **kwargs: Any) -> Any:
        if name in ("__float__", "__int__", "__bool__", "__complex__", "__dlpack__"):
            self._tracer.left()  # type: ignore[attr-defined]
        if not hasattr(type(self._array), name):
            return getattr(operator, name, _missing)(self._array, *real(args))
        return getattr(self._array, name)(*real(args), **kwargs)

    return method


def _missing(x: object, *_: object) -> None:
    raise TypeError(f"{type(x).__name__} does not support that")


for _name in """bool int float complex index dlpack contains hash repr str format round
    divmod rdivmod""".split():  # noqa: SIM905
    setattr(Followed, f"__{_name}__", _passed_on(f"__{_name}__"))


def _on_real(method: Callable[..., Any], *args: Any) -> Any:
    return method(*real(args))


class _Backend(StandInBackend):
    """Shows the values too."""

    def __init__(self, inner: Any, kind: type) -> None:
        super().__init__(inner, kind)
        for name in "to_numpy from_numpy readable writable tracing extremes finish".split():  # noqa: SIM905
            vars(self)[name] = partial(_on_real, getattr(inner, name))
        vars(self)["synchronize"] = inner.synchronize


def _namespace(library: Library) -> Namespace:
    if loading.compiler_reads() or library.record or hidden():
        return library.xp
    followed: Any = isinstance(active.get(), Follower) and RecordedNamespace(library.xp)
    return followed or library.xp


_giving = ContextVar("giving", default=False)
_givers, _lock = Counter[None](), threading.Lock()


def _attribute(layer: Module, name: str) -> Any:
    found, follower = object.__getattribute__(layer, name), active.get()
    if name[0] == "_" or not (_wrapping.get() and isinstance(follower, Follower)):
        return found
    asked_by_user = is_users(sys._getframe(1).f_globals.get("__name__"))
    return follower.wrapped(found) if asked_by_user else found


@contextmanager
def _giving_stand_ins(wanted: bool) -> Iterator[None]:
    """Let layers give stand-ins for the arrays that they hold. A compiler must not find this on."""

    def count(change: int) -> None:
        with _lock:
            _givers[None] += change
            if change > 0:
                Module.__getattribute__ = _attribute  # type: ignore[method-assign, assignment]
            elif change and not _givers[None]:
                del Module.__getattribute__

    count(change := wanted - _giving.get())
    token = _giving.set(wanted)
    try:
        yield
    finally:
        _giving.reset(token)
        count(-change)


class Follower:
    """Shows a listener the standard's functions and operators. Operations go to the observers."""

    def __init__(self, listener: Listener, roots: Sequence[Module] = ()) -> None:
        self.listener, self._layers = listener, LayerNamer(roots)
        self.met_compiled = False
        self._made: WeakValueDictionary[int, Followed] = WeakValueDictionary()
        self._verdicts: dict[int, str] = {}
        self._known: WeakValueDictionary[int, Module] = WeakValueDictionary()
        self._open = False

    @contextmanager
    def running(self, *, all_threads: bool = False) -> Iterator[None]:
        """A block in which `namespace` is followed, and so is the inside of each layer."""
        own = threading.current_thread()

        def around(layer: Module, method: Any, /, *args: Any, **kwargs: Any) -> Any:
            current = active.get()
            other = threading.current_thread() is not own and current is None
            given = other and any(isinstance(x, Followed) for x in args)
            if hidden() or not (current is self or given or (other and all_threads)):
                return method(*args, **kwargs)
            return self._layer(layer, method, args, kwargs)

        token, self._open = active.set(self), True
        watched_namespace.append(_namespace)
        try:
            with intercept(around):
                yield
        finally:
            self._open = False
            watched_namespace.pop()
            active.reset(token)

    def call(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function with stand-ins for its arrays, unless it would notice."""
        if isinstance(fn, Module | Operation):
            return fn(*args, **kwargs)
        return self._enter(fn, fn, foreign([fn], [args, kwargs]), args, kwargs)

    def _layer(self, layer: Module, method: Any, args: Any, kwargs: Any) -> Any:
        calls = [vars(cls)["__call__"] for cls in type(layer).__mro__ if "__call__" in vars(cls)]
        if isinstance(layer, Compiled):
            self.met_compiled = True
            # Its first call may trace, and the tracer wants no company.
            with _giving_stand_ins(False):
                return self._within(None, False, method, args, kwargs)
        if isinstance(layer, KVCache) or not is_users(getattr(calls[0], "__module__", "")):
            return self._within(self, False, method, args, kwargs)  # it is its operations
        if self._known.get(id(layer)) is not layer:
            self._known[id(layer)] = layer
            self._verdicts[id(layer)] = foreign([layer, *calls])
        why = self._verdicts[id(layer)] or foreign([], [args, kwargs])
        return self._enter(calls[0], method, why, args, kwargs, layer)

    def _enter(self, code: Any, fn: Any, why: str, args: Any, kwargs: Any, *more: object) -> Any:
        if why:
            name = getattr(code, "__qualname__", type(code).__name__)
            self.listener.unseen(
                f"calls of {name:.80} had only the drift check outside operations and the "
                f"namespace's functions, since it uses {why:.40}"
            )
        outermost = _wrapping.get() is None
        try:
            with _giving_stand_ins(not why):
                return self._within(self, not why, fn, args, kwargs)
        finally:
            if outermost and self._made:  # the code has kept some
                _convert((code, args, kwargs, more), _unwrapped, opened)

    def _within(self, tracer: Any, wrapping: bool, fn: Any, args: Any, kwargs: Any) -> Any:
        """Give each side of a call the kind of arrays that it takes."""
        outside = _wrapping.get()
        tokens = active.set(tracer), _wrapping.set(wrapping)
        given = _convert((args, dict(kwargs)), self.wrapped if wrapping else _unwrapped, _plain)
        try:
            result = fn(*given[0], **given[1])
        finally:
            active.reset(tokens[0])
            _wrapping.reset(tokens[1])
            if wrapping and not outside:
                _convert(given, _unwrapped, _plain)
        if outside:
            return _convert(result, self.wrapped, _plain)
        return _convert(result, _unwrapped, opened) if wrapping else result

    def wrapped(self, x: Any) -> Any:
        library = None if isinstance(x, Module) else find_library(x)
        if library is None or library.record:
            return x
        if (made := self._made.get(id(x))) is None:
            kind = stand_in_library(library, Followed, _Backend).backend.array_types[0]
            made = self._made[id(x)] = kind(self, x, None)
        return made

    def left(self) -> None:
        """Note that values go where they cannot be followed."""
        if self._open and not hidden():
            self.listener.unseen(
                f"reads of values at {location()} led to code that had only the drift check"
            )

    def record(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given = any(isinstance(x, Followed) for x in leaves((args, kwargs)))
        args, kwargs = mapped((args, kwargs), Followed, _unwrapped)
        if not self._open or hidden():
            return function(*args, **kwargs)
        wrapping, token = _wrapping.get(), active.set(None)
        try:
            if isinstance(function, Operation):
                result = function(*args, **kwargs)
            else:
                node = Node(name, function, args, kwargs)
                node.location, node.layer = location(), self._layers.innermost()
                result = self.listener(node, lambda: function(*args, **kwargs))
        finally:
            active.reset(token)
        if name in (".tolist", ".item"):
            self.left()
        elif given if wrapping is None else wrapping:
            return replaced(result, self.wrapped)
        return result


def _unwrapped(x: Any) -> Any:
    return x._array if isinstance(x, Followed) else x


def _plain(node: object) -> Any:
    """What a holder holds, unless it is a layer."""
    return None if isinstance(node, Module) else children(node)


def _convert(node: Any, change: Callable[[Any], Any], look: Any, seen: Any = None) -> Any:
    """Change the arrays that a node reaches: in place, as others may hold it, but for tuples."""
    if type(node) in PLAIN:
        return node
    if (new := change(node)) is not node or isinstance(node, Followed):
        return new
    seen = {} if seen is None else seen
    if id(node) in seen or not (held := look(node)):
        return seen.get(id(node), (node, node))[1]
    seen[id(node)] = node, node
    now = ((key, x, _convert(x, change, look, seen)) for key, x in list(held.items()))
    changed = {key: y for key, x, y in now if y is not x}
    if changed and isinstance(node, tuple):
        items = [changed.get(i, x) for i, x in enumerate(node)]
        seen[id(node)] = node, getattr(node, "_make", type(node))(items)
    elif isinstance(node, FunctionType):
        node.__globals__.update({k: x for k, x in changed.items() if isinstance(k, str)})
    elif isinstance(node, (dict, *SEQUENCES)):
        for key, x in changed.items():
            node[key] = x  # type: ignore[index]
    elif isinstance(node, CellType):
        for x in changed.values():
            node.cell_contents = x
    elif changed:
        set_attributes(node, changed)
    return seen[id(node)][1]
