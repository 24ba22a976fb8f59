"""The user's function with its arguments, and fresh copies of them on any target."""

import copy
import gc
import inspect
import math
import operator
import random
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._backends.registry import is_array, library_of
from ..._backends.targets import Placement
from ..._backends.transfer import dtype_of, from_host, move, to_host
from ..._base.blank import Blank
from ..._base.dtypes import FLOATS
from ..._base.types import Array
from ..._layers.interception import intercept
from ..._layers.module import Module
from ..._layers.narrowing import at_least
from ..._layers.to import holds_numbers
from ..._layers.tree import KEEP, inventory, map_arrays, rebuild, state_names, walk
from ..._trace import call_site
from ..._trace.compile import Compiled
from .findings import sample

Change = Callable[[np.ndarray, bool], np.ndarray]
"""Gets a floating array and whether a layer holds it, and gives the values to use instead."""

_LARGE = 10_000_000
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class UserFunction:
    compiled = True
    """False in a copy that runs each compiled function as it was written."""

    def __init__(self, fn: Any, args: tuple[object, ...]) -> None:
        keywords: dict[str, object] = {}
        while isinstance(fn, partial):
            fn, args, keywords = fn.func, (*fn.args, *args), fn.keywords | keywords
        if inspect.ismethod(fn) and isinstance(fn.__self__, Module):
            fn, args = fn.__func__, (fn.__self__, *args)
        if not callable(fn):
            raise TypeError(f"crosscheck: fn must be a function or a layer, not {type(fn)}")
        self.parts: dict[str, Any] = {"fn": fn, "args": args, "keywords": keywords}

        arrays = inventory(self.parts).arrays
        if blank := next((name for name, x in arrays.items() if isinstance(x, Blank)), None):
            raise TypeError(f"crosscheck: {blank} is blank; give it values with arraybridge.fill")
        self.state = state_names(self.parts)  # its dtype says nothing of the arithmetic
        self.floats = {dtype_of(x) for n, x in arrays.items() if n not in self.state} & {*FLOATS}
        lists = [node for _, node in walk((args, keywords)) if type(node) in (int, float, bool)]
        sizes = [math.prod(n for n in x.shape if isinstance(n, int)) for x in arrays.values()]
        self.values = sum(sizes) + len(lists)

    @cached_property
    def equal_terms(self) -> int:
        """The longest axis of any floating argument that holds only a few different values."""
        in_layers = self._in_layers()
        arrays = [x for x in inventory(self.parts).arrays.values() if id(x) not in in_layers]
        hosts = [to_host(x) for x in arrays if dtype_of(x) in FLOATS]
        return max((n for x in hosts if len(set(sample(x))) <= 4 for n in x.shape), default=0)

    def _in_layers(self) -> set[int]:
        layers = _outermost_layers(self.parts)
        return {id(x) for layer in layers for x in layer.parameters().values()}

    @property
    def location(self) -> str:
        """Where the function is defined, if the user wrote it; else where it is being checked."""
        fn = self.parts["fn"]
        fn = inspect.unwrap(type(fn).__call__ if isinstance(fn, Module) else fn)
        if inspect.isfunction(fn) and call_site.is_users(fn.__module__):
            return f"{fn.__code__.co_filename}:{fn.__code__.co_firstlineno}"
        return call_site.location()

    def on(
        self, place: Placement, change: Change | None = None
    ) -> tuple[Callable[..., object], list[Module]]:
        """A copy on a target, to call once, and its layers. It shares no array with ours.

        The call may be given a function like `operator.call`, through which it is then made.
        """
        if self.values > _LARGE:
            gc.collect()  # a cycle may hold the last copy, and the collector cannot see its size
        owned = self._in_layers() if change else set()

        def convert(path: str, x: Any) -> Array:
            if not is_array(x):
                x = move(x, place)
                if self.floats and dtype_of(x) in FLOATS:  # a list takes the arrays' dtype
                    x = move(x, place, max(self.floats, key=FLOATS.index))
            if path in self.state and (wider := at_least(dtype_of(x), None, place)):
                x = move(x, place, wider)
            library = library_of(x)
            if change and dtype_of(x) in FLOATS:
                return from_host(change(to_host(x), id(x) in owned), place, copy=True)
            if library is place.library and not library.backend.readable(x):
                # It is lazy or on a device, and keeps its chunks this way.
                return library.xp.asarray(move(x, place), copy=True)
            return from_host(to_host(x), place, copy=True)

        # An empty list is there to be filled, and stands for no array.
        parts = map_arrays(self.parts, convert, also=lambda x: holds_numbers(x) and bool(x))
        parts = rebuild(parts, _fresh_generator)

        def call(through: Callable[..., object] = operator.call) -> object:
            def uncompiled(layer: Module, method: Any, /, *args: Any, **kwargs: Any) -> object:
                if isinstance(layer, Compiled):
                    return through(layer.function, *args, **kwargs)
                return method(*args, **kwargs)

            beside = from_host(np.zeros(1, bool), place, copy=False)
            as_written = nullcontext() if self.compiled else intercept(uncompiled)
            with place.library.backend.device_scope(beside), as_written:
                return through(parts["fn"], *parts["args"], **parts["keywords"])

        return call, _outermost_layers(parts)


def _fresh_generator(path: str, node: object, in_layer: bool) -> object:
    """Each run gets the same draws, and the caller's generator does not advance."""
    return copy.deepcopy(node) if isinstance(node, _GENERATORS) else KEEP


def _outermost_layers(parts: object) -> list[Module]:
    found: list[tuple[str, Module]] = []
    for path, node in walk(parts):
        if isinstance(node, Module) and not (found and path.startswith(f"{found[-1][0]}.")):
            found.append((path, node))
    return [node for _, node in found]
