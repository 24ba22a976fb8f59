"""Run a function on stand-ins, and so get its graph along with its result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._backends.library import Library
from .._backends.registry import find_library
from .._calls.operation import Operation
from .call_site import LayerNamer, location
from .graph import Graph, Node, NotReplayable, TraceError, Value, leaves, mapped, replaced
from .stand_in import StandIn, active, real, refuse, stand_in_library

_SIZED_BY_VALUES = {"nonzero", "unique", "argwhere", "flatnonzero", "masked_select"}
_TAKE_SIZES = {"arange", "empty", "eye", "linspace", "ones", "zeros"}
_TAKE_SIZES_LATER = {"broadcast_to", "repeat", "reshape", "tile"}
_WRITERS = {
    "at",
    "copyto",
    "fill",
    "fill_diagonal",
    "partition",
    "place",
    "put",
    "put_along_axis",
    "putmask",
    "resize",
}


class Tracer:
    """Builds the graph of one call. Each node runs at once, so its shape is the eager one.

    This is a rehearsal on arrays in the host's memory, which wants only the graph. It leaves the
    inputs unchanged and repeats no operation, so its values mean nothing.
    """

    def __init__(self, library: Library, target: str) -> None:
        self.library = library
        self.graph = Graph(target, plain=True)
        self.layers = LayerNamer()
        self._kind = stand_in_library(library).backend.array_types[0]
        self._addresses: dict[Value, int] = {}
        self._keys: dict[Value, object] = {}
        self._results: dict[str, Any] = {}
        self._open = False

    def input(self, array: Any) -> StandIn:
        self.graph.inputs.append(value := self._describe(array, []))
        return self._kind(self, array, value)

    @contextmanager
    def running(self) -> Iterator[None]:
        token, self._open = active.set(self), True
        try:
            yield
        finally:
            self._open = False
            active.reset(token)

    def finish(self, outputs: Sequence[Any]) -> Graph:
        """Drop the nodes that nothing needs, and give each call its own copy of a constant that it
        returns or writes to."""
        graph = self.graph
        graph.outputs = [self._stand_in(x)._value for x in outputs]
        written = {node.mutates.root for node in graph.nodes if node.mutates}
        exposed = written | {value.root for value in graph.outputs}
        for value in [value for value in graph.constants if value in exposed]:
            graph.constants[source := Value(**vars(value))] = graph.constants.pop(value)
            copy = Node("asarray", self.library.xp.asarray, (source,), {"copy": True}, (value,))
            graph.nodes.insert(0, copy)
        needed, kept = {*graph.outputs}, []
        for node in reversed(graph.nodes):
            # A look-up may raise for a bad index, and a library's own function may do anything.
            acts = node.mutates or "." in node.name or _may_raise(node)
            if acts or not needed.isdisjoint(node.results):
                needed.update(node.operands)
                kept.append(node)
        graph.nodes = kept[::-1]
        graph.seal()
        return graph

    def record(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self._open:
            raise TraceError(
                f"{location()} uses a stand-in that a compiled function kept; return it instead"
            )
        if _writes_unseen(name, args, kwargs):
            raise NotReplayable
        args, kwargs = replaced((args, kwargs), self._captured)
        given = [x for x in leaves((args, kwargs)) if isinstance(x, StandIn)]
        if not isinstance(function, Operation):
            _check_static(name, args, kwargs)
        node = Node(name, function, *mapped((args, kwargs), StandIn, lambda x: x._value))
        node.location, node.layer = location(), self.layers.innermost()
        if node.operation:
            kernels = self.library.kernels.get(name, ())
            node.plugins = frozenset([k.plugin for k in kernels if k.serves(self.graph.target)])
        in_place = name in ("__setitem__", "write_at") or (
            name.startswith("__i") and name != "__invert__"
        )
        if in_place and not args[0]._value.scalar:
            node.mutates = args[0]._value
        real_args, real_kwargs = real((args, kwargs))

        token = active.set(None)
        try:
            result = self._rehearse(node, given, real_args, real_kwargs)
        finally:
            active.reset(token)
        parts = [x for x in leaves(result) if x is not None]
        if not all(map(self._is_ours, parts)):
            refuse(f"reads an array's value with {name.strip('._')}")
        if not (parts or node.mutates):
            raise NotReplayable
        wrapped = [self._kind(self, x, self._describe(x, given)) for x in parts]
        node.results = tuple([x._value for x in wrapped])
        self.graph.nodes.append(node)
        if (
            len(given) > 1
            and not node.mutates
            and name != "broadcast_arrays"
            and any(x.base for x in node.results)
        ):
            self.graph.plain = False  # a view that an array's value chose
        if node.mutates and parts and parts[0] is real_args[0]:
            return args[0]
        found = iter(wrapped)
        return replaced(result, lambda x: x if x is None else next(found))

    def _rehearse(self, node: Node, given: list[StandIn], args: Any, kwargs: Any) -> Any:
        """A result of the right form, for as little work as can be."""
        if any(self._key(x._array) != self._keys[x._value] for x in given):
            raise NotReplayable  # the function has changed a mode of its library
        if node.name == "write_at":
            return args[0]
        if node.mutates:  # for its errors alone
            node.function(self.library.xp.asarray(args[0], copy=True), *args[1:], **kwargs)
            host = self.library.backend.to_numpy(args[0])
            if not host.flags.writeable:
                raise NotReplayable
            return None if node.name == "__setitem__" else args[0]
        if not node.operation:
            return node.function(*args, **kwargs)
        call = mapped((node.args, node.kwargs), Value, lambda x: (x.shape, x.dtype, x.strides))
        if (key := repr((id(node.function), call))) not in self._results:
            self._results[key] = node.function(*args, **kwargs)
        return replaced(self._results[key], lambda x: self.library.xp.asarray(x, copy=True))

    def _key(self, x: Any) -> object:
        return None if isinstance(x, np.generic) else self.library.call_key((x,))

    def _is_real(self, x: object) -> bool:
        return find_library(x) is self.library

    def _captured(self, x: Any) -> Any:
        if isinstance(x, slice) and any(isinstance(n, StandIn) for n in (x.start, x.stop, x.step)):
            refuse("slices by an array's value")
        if isinstance(x, StandIn) or self._is_real(x):
            return self._stand_in(x)
        return x.copy() if isinstance(x, np.ndarray) else x

    def _is_ours(self, x: object) -> bool:
        scalar = isinstance(x, np.generic) and self.library.xp is np
        return scalar or self._is_real(x)

    def _stand_in(self, x: Any) -> StandIn:
        """A real array becomes a constant. It is copied, since its owner may yet change it."""
        if isinstance(x, StandIn):
            if x._tracer is not self:
                raise TraceError(f"{location()} uses a stand-in of another compiled call")
            return x
        kept, used = [self.library.xp.asarray(x, copy=True) for _ in range(2)]
        self.graph.constants[value := self._describe(used, [])] = kept
        return self._kind(self, used, value)

    def _describe(self, x: Any, operands: list[StandIn]) -> Value:
        dtype = self.library.dtype_name(x.dtype)
        value = Value(tuple(x.shape), dtype, scalar=isinstance(x, np.generic))
        self._keys[value] = self._key(x)
        if value.scalar:
            return value
        host = self.library.backend.to_numpy(x)
        size, self._addresses[value] = host.itemsize, host.__array_interface__["data"][0]
        value.strides = tuple([stride // size for stride in host.strides])
        for other in operands:
            if not other._value.scalar and np.may_share_memory(
                host, self.library.backend.to_numpy(other._array)
            ):
                value.base = other._value.root
                value.offset = (self._addresses[value] - self._addresses[value.base]) // size
                break
        if (
            (isinstance(x, np.ndarray) and type(x) is not np.ndarray)
            or not host.dtype.isnative
            or any(stride % size for stride in host.strides)
            or value.root.dtype != dtype
            or self.library.target_of(x) != self.graph.target
        ):
            self.graph.plain = False
        return value


def _may_raise(node: Node) -> bool:
    if node.operation:
        return node.operation.check_values is not None
    return node.name.startswith(("take", "__getitem__")) and len(node.operands) > 1


def _writes_unseen(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a library's own function or method may write to one of its arguments."""
    short = name.rpartition(".")[2]
    if kwargs.get("out") is not None or kwargs.get("inplace"):
        return True
    in_place = short.startswith(("__set", "__i")) or (short.endswith("_") and short[0] != "_")
    return "." in name and (in_place or short in _WRITERS or name == ".sort")


def _check_static(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Refuse a call whose result's shape depends on values."""
    short, sizes = name.rpartition(".")[2], list(leaves((args[1:], kwargs)))
    counted = any(isinstance(x, StandIn) for x in sizes)
    if (
        short.partition("_")[0] in _SIZED_BY_VALUES
        or short in _SIZED_BY_VALUES
        or (short == "where" and len(args) == 1 and not kwargs)
        or (short in _TAKE_SIZES_LATER and counted)
        or (short in _TAKE_SIZES and (counted or any(isinstance(x, StandIn) for x in leaves(args))))
        or (
            short == "__getitem__"
            and any(isinstance(x, StandIn) and x._value.dtype == "bool" for x in sizes)
        )
    ):
        refuse(f"calls {short.strip('_')} for a result whose shape depends on an array's values")
