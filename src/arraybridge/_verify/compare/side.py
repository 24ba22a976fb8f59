"""One of the two models: its layers, and runs that show what goes in and out of each."""

import dataclasses
import inspect
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from ..._backends.registry import is_array
from ..._backends.targets import placement_of
from ..._backends.transfer import dtype_of, from_host, move, to_host
from ..._base.blank import Blank
from ..._base.dtypes import FLOATS
from ..._base.types import Array
from ..._calls.observers import unobserved
from ..._layers.holders import PLAIN, attributes
from ..._layers.module import Module
from ..._layers.to import holds_numbers
from ..._layers.tree import join, map_arrays
from ..._trace.compile import Compiled
from ..._trace.reach import opened
from .layers import Arguments, Layers, families

IN, OUT, RESULT = "input", "output", "result"

Visit = tuple[str, int]
"""A layer's name, and how often it was called before."""


class Point(NamedTuple):
    """An array that enters or leaves a layer."""

    layer: str
    call: int
    way: str
    place: int
    """Among the arrays of the arguments, or of the result."""


Probe = Callable[[Point, np.ndarray, tuple[Visit, ...]], np.ndarray | None]
"""Gets a point, its values and the layers that are running. It may give values to use instead."""


class Side:
    def __init__(self, label: str, fn: Callable[..., object]) -> None:
        if not callable(fn):
            raise TypeError(f"compare: {label} must be a model or a function, not {type(fn)}")
        self.label, self.fn = label, fn
        self.layers: dict[str, Any] = {}
        self.weights: dict[str, list[Array]] = {}
        self._members: dict[Layers, list[object]] = {}
        self._entry = fn
        roots = _models_in(fn, families())
        for key, family, root in roots:
            self._entry = family.entry(root) if root is fn else self._entry
            for path, layer in family.named(root).items():
                name = path if len(roots) == 1 else join(key, path).rstrip(".")
                self.layers[name], self.weights[name] = layer, list(family.weights(layer))
                self._members.setdefault(family, []).append(layer)
        held = [x for arrays in self.weights.values() for x in arrays]
        if any(isinstance(x, Blank) for x in held):
            raise TypeError(f"compare: {label} is blank; give it values with arraybridge.fill")
        self._place = placement_of(held[0]) if held else None
        floats = [x for x in held if dtype_of(x) in FLOATS]
        self._floats = {dtype_of(x) for x in floats}
        self.foreign = not all(isinstance(x, Module) for x in self.layers.values())

    def title(self, name: str) -> str:
        """What a report calls a layer. The outermost goes by its class."""
        whole = self.layers.get("", self.fn)
        return name or getattr(whole, "__name__", None) or type(whole).__name__

    def takes(self, keyword: str) -> bool:
        with suppress(TypeError, ValueError):  # not everything has a signature
            known = inspect.signature(self._entry).parameters
            return keyword in known or any(p.kind is p.VAR_KEYWORD for p in known.values())
        return True

    def _moved(self, given: Arguments) -> Arguments:
        """A copy of the arguments beside the weights, in a dtype that the model can take."""

        def convert(_: str, x: Any) -> object:
            place = self._place or (placement_of(x) if is_array(x) else None)
            if place is None:
                return x
            host = to_host(x if is_array(x) else move(x, place))
            dtype = None
            if host.dtype.name in FLOATS and self._floats:
                commonest = Counter(
                    dtype_of(w) for ws in self.weights.values() for w in ws if dtype_of(w) in FLOATS
                ).most_common(1)[0][0]
                dtype = host.dtype.name if host.dtype.name in self._floats else commonest
            elif host.dtype.kind == "i" and self.foreign and "int64" in place.dtypes:
                dtype = "int64"  # JAX's int32 would not do as labels elsewhere
            return from_host(host, place, dtype, copy=True)

        args, kwargs = given
        moved = map_arrays([{"": x} for x in (*args, *kwargs.values())], convert, _is_numbers)
        values = [x[""] for x in moved]
        return tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :], strict=True))

    def run(self, given: Arguments, probe: Probe) -> object:
        """Call the model on a copy of the arguments, and pass each point through a probe."""
        names = {id(layer): name for name, layer in self.layers.items()}
        calls: Counter[str] = Counter()
        running: list[Visit] = []

        def probed(visit: Visit, way: str, node: Any) -> Any:
            new = {}
            with unobserved():
                for place, x in enumerate(arrays_in(node)):
                    point, host = Point(*visit, way, place), to_host(x)
                    if (values := probe(point, host, tuple(running))) is not None:
                        new[id(x)] = from_host(values, placement_of(x), copy=True)
            return _swapped(node, new) if new else node

        def before(layer: object, args: Any, kwargs: Any) -> Arguments:
            visit = (name := names[id(layer)]), calls[name]
            calls[name] += 1
            args, kwargs = probed(visit, IN, (args, kwargs))
            running.append(visit)
            return args, kwargs

        def after(layer: object, result: object) -> object:
            while running[-1][0] != names[id(layer)]:  # it raised, and its caller went on
                running.pop()
            result = probed(running[-1], OUT, result)
            running.pop()
            return result

        args, kwargs = self._moved(given)
        with ExitStack() as watches:
            for family, layers in self._members.items():
                watches.enter_context(family.watch(layers, before, after))
            try:
                result = self.fn(*args, **kwargs)
            except Exception as error:
                error.add_note(
                    f"compare: this came from {self.label}. If the two models take different "
                    "arguments, pass a function that calls one of them."
                )
                raise
        return probed(("", 0), RESULT, result)


def _is_numbers(node: object) -> bool:
    return type(node) is list and bool(node) and holds_numbers(node)


def _models_in(fn: object, kinds: list[Layers]) -> list[tuple[str, Layers, Any]]:
    """The outermost layers that a function reaches, each with the name that it goes by there."""
    found: list[tuple[str, Layers, Any]] = []
    todo, seen = deque([("model", fn)]), dict[int, object]()
    while todo:
        key, node = todo.popleft()
        if type(node) in PLAIN or id(node) in seen:
            continue
        seen[id(node)] = node
        family = next((kind for kind in kinds if isinstance(node, kind.kind)), None)
        if family and not (isinstance(node, Compiled) and not isinstance(node.function, Module)):
            taken = any(key == other for other, _, _ in found)
            found.append((f"{key}{len(found)}" if taken else key, family, node))
            seen |= {id(layer): layer for layer in family.named(node).values()}
            continue
        cells = getattr(getattr(node, "__code__", None), "co_freevars", ())
        for name, child in (opened(node) or {}).items():
            name = cells[name] if cells and isinstance(name, int) else name
            telling = isinstance(name, str) and name != "cell_contents" and name[:1] != "_"
            todo.append((name if telling else key, child))
    return found


def arrays_in(node: Any) -> Iterator[Array]:
    """The arrays of arguments or of a result. A cache or a layer among them is passed over."""
    if isinstance(node, np.generic) or (not isinstance(node, Module) and is_array(node)):
        yield cast(Array, np.asarray(node) if isinstance(node, np.generic) else node)
    elif isinstance(node, Mapping | list | tuple):
        for child in node.values() if isinstance(node, Mapping) else node:
            yield from arrays_in(child)
    elif dataclasses.is_dataclass(node) and not isinstance(node, type | Module):
        yield from arrays_in(attributes(node))


def _swapped(node: Any, new: dict[int, Array]) -> Any:
    """A holder with other arrays. One that has none of them stays the very same object."""
    if id(node) in new or not (type(node) is dict or isinstance(node, list | tuple)):
        return new.get(id(node), node)
    old = list(node.values() if type(node) is dict else node)
    items = list(map(partial(_swapped, new=new), old))
    if all(a is b for a, b in zip(old, items, strict=True)):
        return node
    if type(node) is dict:
        return dict(zip(node, items, strict=True))
    return getattr(node, "_make", type(node))(items)


class Trace:
    """What a model's layers got and gave in one undisturbed run."""

    def __init__(self, side: Side, given: Arguments) -> None:
        self.side = side
        self.values: dict[Point, np.ndarray] = {}
        self._groups: dict[tuple[str, int, str], list[np.ndarray]] = {}
        self.calls: dict[str, int] = {}
        """How often each layer ran, in the order in which they first began."""
        self.inside: dict[str, set[str]] = {}
        """For each layer, those with weights that ran during its calls."""
        self.bare = is_array(side.run(given, self._keep))
        """Whether the result is one array."""
        self.leaves = [n for n in self.calls if side.weights[n] and not self.inside.get(n)]
        """The layers that have weights, and call no other that has."""

    def _keep(self, point: Point, values: np.ndarray, running: tuple[Visit, ...]) -> None:
        self.values[point] = kept = values.copy()  # a later layer may work in place
        self._groups.setdefault(point[:3], []).append(kept)
        if point.way == RESULT:
            return
        self.calls[point.layer] = max(point.call + 1, self.calls.get(point.layer, 0))
        for name, _ in running:
            if name != point.layer and self.side.weights[point.layer]:
                self.inside.setdefault(name, set()).add(point.layer)

    def at(self, layer: str, call: int, way: str) -> list[np.ndarray]:
        return self._groups.get((layer, call, way), [])
