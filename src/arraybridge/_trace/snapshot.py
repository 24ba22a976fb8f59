"""All that a compiled call depends on: its arrays, and the form of everything around them."""

import weakref
from collections import deque
from collections.abc import Iterable
from enum import Enum
from functools import partial
from itertools import chain, repeat
from numbers import Number
from operator import is_
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from .._backends.registry import is_array
from .._layers.cache import KVCache
from .._layers.holders import PLAIN, Layer, attributes
from .reach import is_own, names_in, opened

Ignored = dict[tuple[int, object], object]
"""The places that the function itself writes to, by holder and key. It keeps the holders alive."""

_BY_VALUE = (Number, bytes, range, slice, Enum, np.dtype, frozenset)


class Same:
    """Equals only what stands for the very same objects."""

    def __init__(self, *things: object) -> None:
        self.things, self._ids = things, [*map(id, things)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other._ids == self._ids


def token(setting: object) -> object:
    """What tells a plain setting from others. A float's text tells 0.0 from -0.0."""
    return type(setting), (repr(setting) if isinstance(setting, float | complex) else setting)


class Snapshot:
    """What an object reaches, with a quick way to tell whether any of it has been replaced."""

    def __init__(self, root: object, ignored: Ignored) -> None:
        self._ignored = ignored
        self._root: object = root
        """It keeps the id taken. A layer is held weakly, so that dropping a model frees it."""
        if isinstance(root, Layer):
            self._root = weakref.ref(root, partial(_forget, weakref.ref(self)))
        self.arrays: list[Any] = []
        self.weights: list[bool] = []
        """For each array, whether it lies in a layer."""
        self.caches: list[KVCache] = []
        self.fixed: list[Any] = []
        """Arrays that a class or a module holds. Nothing can stand in, so their values count."""
        self.form: list[object] = []
        self._seen: dict[int, tuple[int, object]] = {}
        self._views: list[Iterable[object]] = []
        self._entries: tuple[list[Any], list[object]] = ([], [])
        self._attributes: tuple[list[object], list[str]] = ([], [])
        self._read(root, in_layer=False, fixed=False)
        self._then = self._now()
        self._seen.clear()

    def _now(self) -> list[object]:
        return [
            *chain.from_iterable(self._views),
            *map(dict.get, *self._entries),
            *map(getattr, *self._attributes, repeat(None)),
        ]

    def fresh(self) -> bool:
        try:
            now = self._now()
        except ValueError:  # a cell was emptied
            return False
        return len(now) == len(self._then) and all(map(is_, now, self._then))

    def _read(self, node: Any, in_layer: bool, fixed: bool) -> None:
        form = self.form
        if type(node) in PLAIN or isinstance(node, _BY_VALUE):
            return form.append(token(node))
        if id(node) in self._seen and not (fixed and self._seen[id(node)][0] < 0):
            return form.append(abs(self._seen[id(node)][0]))
        self._seen[id(node)] = (len(form) + 1) * (1 if fixed else -1), node
        if isinstance(node, KVCache) and node.keys is not None and not fixed:
            self.caches.append(node)
            return form.append("cache")
        if not isinstance(node, Layer) and is_array(node):
            (self.fixed if fixed else self.arrays).append(node)
            self.weights += [in_layer] * (not fixed)
            return form.append("array")
        if isinstance(node, set):
            self._views.append(node)
            return form.append(frozenset(node))
        if isinstance(node, type):
            return self._read_class(node)
        if (held := opened(node)) is None:
            return form.append(Same(node))

        keys = [key for key in held if (id(node), key) not in self._ignored]
        if (id(node), None) in self._ignored:
            return form.append(Same(node))
        form.append((node.__code__ if isinstance(node, FunctionType) else type(node), keys))
        self._watch(node, held, keys)
        for key in keys:
            self._read(held[key], in_layer or isinstance(node, Layer), fixed)
            if isinstance(node, FunctionType) and isinstance(held[key], ModuleType):
                self._read_module(held[key], names_in(node.__code__))
        if not isinstance(node, FunctionType | CellType):
            self._read(type(node), in_layer, True)

    def _read_class(self, cls: type) -> None:
        self.form.append(cls)
        for base in cls.__mro__:
            if is_own(base.__module__):
                self._views.append(vars(base).values())
                for name, member in vars(base).items():
                    code = getattr(member, "fget", None) or getattr(member, "__func__", member)
                    hidden = name.startswith("__") and not isinstance(code, FunctionType)
                    if not (hidden or name in ("__init__", "_abc_impl")):
                        self._read(code, False, True)

    def _read_module(self, module: ModuleType, names: Iterable[str]) -> None:
        if is_own(module.__name__):
            held = {name: vars(module)[name] for name in names if name in vars(module)}
            self._entries[0].extend([vars(module)] * len(held))
            self._entries[1].extend(held)
            for x in held.values():
                self._read(x, False, True)

    def _watch(self, node: Any, held: Any, keys: list[Any]) -> None:
        if isinstance(node, list | deque):
            self._views.append(node)
        elif isinstance(node, dict) and len(keys) == len(held):
            self._views += [node.values(), node.keys()]
        elif held is attributes(node) and len(keys) == len(held):
            self._views.append(held.values())
        elif isinstance(node, dict | FunctionType):
            table = node if isinstance(node, dict) else node.__globals__
            keys = [key for key in keys if key in table]
            self._entries[0].extend([table] * len(keys))
            self._entries[1].extend(keys)
        elif not isinstance(node, tuple):
            self._attributes[0].extend([node] * len(keys))
            self._attributes[1].extend(keys)


def _forget(held: "weakref.ref[Snapshot]", root: object) -> None:
    if (snapshot := held()) is not None:
        vars(snapshot).clear()


class Reading:
    """One call's function and arguments. What it shares with the last call is not read again."""

    def __init__(
        self, things: tuple[Any, ...], earlier: dict[int, Snapshot], ignored: Ignored
    ) -> None:
        self.things, self._earlier, self._ignored = things, earlier, ignored
        self.snapshots: dict[int, Snapshot] = {}
        self.arrays: list[Any] = []
        self.weights: list[bool] = []
        self.caches: list[KVCache] = []
        self.fixed: list[Any] = []
        self.form: list[object] = []
        self._read(things, 0)

    def _read(self, node: Any, depth: int) -> None:
        kind = type(node)
        if kind is KVCache and node.keys is not None:
            self.caches.append(node)
            self.form.append("cache")
        elif kind in PLAIN:
            self.form.append(token(node))
        elif kind in (tuple, list, dict) and depth < 4 and (id(node), None) not in self._ignored:
            self.form.append((kind, [*node] if kind is dict else len(node)))
            for child in node.values() if kind is dict else node:
                self._read(child, depth + 1)
        elif not isinstance(node, Layer) and is_array(node):
            self.arrays.append(node)
            self.weights.append(False)
            self.form.append("array")
        else:
            snapshot = self._earlier.get(id(node))
            if snapshot is None or not vars(snapshot) or not snapshot.fresh():
                snapshot = Snapshot(node, self._ignored)
            self.snapshots[id(node)] = snapshot
            self.arrays += snapshot.arrays
            self.weights += snapshot.weights
            self.caches += snapshot.caches
            self.fixed += snapshot.fixed
            self.form.append(snapshot.form)
