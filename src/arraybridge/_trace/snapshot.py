"""All that a compiled call depends on: its arrays, and the form of everything around them."""

import weakref
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from functools import partial
from itertools import chain, repeat
from numbers import Number
from operator import is_
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .._backends.registry import is_array
from .._layers.cache import KVCache
from .._layers.holders import PLAIN, SEQUENCES, Layer
from .._layers.transposed import Transposed
from .reach import beyond, modules_of, opened

Ignored = dict[tuple[int, object], object]
"""The counters and logs that the function keeps, by holder and key. It keeps the holders alive."""

_BY_VALUE = (Number, bytes, range, slice, Enum, np.dtype, frozenset)
_INEXACT = (float, complex, np.inexact)
_HOLDERS = (Layer, dict, *SEQUENCES, FunctionType, CellType)
_OF_FUNCTIONS = ("__code__", "__defaults__", "__kwdefaults__")
_Visit = tuple[object, bool, bool]
"""A node, whether it lies in a layer, and whether nothing can stand in for its arrays."""


class Same:
    """Equals only what stands for the very same objects."""

    def __init__(self, *things: object) -> None:
        self.things, self._ids = things, [*map(id, things)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other._ids == self._ids


def token(setting: object) -> object:
    """What tells a plain setting from others. A float's text tells 0.0 from -0.0."""
    return type(setting), (repr(setting) if isinstance(setting, _INEXACT) else setting)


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
        todo: list[_Visit] = [(root, False, False)]
        while todo:  # not by recursion, since objects may lie very deep
            todo += reversed(self._read(*todo.pop()))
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

    def _read(self, node: Any, in_layer: bool, fixed: bool) -> Sequence[_Visit]:
        """Note one node, and give those that it leads to."""
        if type(node) in PLAIN or isinstance(node, _BY_VALUE):
            self.form.append(token(node))
        elif id(node) in self._seen and not (fixed and self._seen[id(node)][0] < 0):
            self.form.append(abs(self._seen[id(node)][0]))
        else:
            self._seen[id(node)] = (len(self.form) + 1) * (1 if fixed else -1), node
            if isinstance(node, KVCache) and node.keys is not None and not fixed:
                self.caches.append(node)
                self.form.append("cache")
            elif not isinstance(node, Layer) and is_array(node):
                (self.fixed if fixed else self.arrays).append(node)
                self.weights += [in_layer] * (not fixed)
                self.form.append("array")
            elif isinstance(node, set | bytearray | array):
                self._views.append(node)
                self.form.append(frozenset(node) if isinstance(node, set) else bytes(node))
            elif (id(node), None) in self._ignored:
                self.form.append(Same(node))
            else:
                return self._read_holder(node, in_layer or isinstance(node, Layer), fixed)
        return ()

    def _read_holder(self, node: Any, in_layer: bool, fixed: bool) -> list[_Visit]:
        held, further = opened(node), beyond(node)
        sealed, code = isinstance(node, type | ModuleType), isinstance(node, FunctionType)
        if sealed or not (held or isinstance(node, _HOLDERS)):
            self.form.append(Same(node))  # nothing else tells it from another
        inside = []
        if held is not None:
            keys = [key for key in held if (id(node), key) not in self._ignored]
            self.form.append((node.__code__ if code else type(node), keys))
            self._watch(node, held, keys)
            inside = [(held[key], in_layer, fixed or sealed) for key in keys]
        for table, names in modules_of(node) if code else ():
            self._entries[0].extend([table] * len(names))
            self._entries[1].extend(names)
            further += [table[name] for name in names]
        return [*inside, *[(x, False, True) for x in further]]

    def _watch(self, node: Any, held: Any, keys: list[Any]) -> None:
        whole = len(keys) == len(held)
        if isinstance(node, list | deque):
            self._views.append(node)
        elif whole and (held is node or held is getattr(node, "__dict__", node)):
            self._views.append(held.values())
            self._views += [held.keys()] * (not isinstance(node, Layer))
        elif isinstance(node, dict | FunctionType):
            table = node if isinstance(node, dict) else node.__globals__
            keys = [key for key in keys if key in table]
            self._entries[0].extend([table] * len(keys))
            self._entries[1].extend(keys)
            self._watch_attributes(node, _OF_FUNCTIONS if table is not node else ())
        elif isinstance(node, type) and whole:
            self._views.append(vars(node).values())
        elif not isinstance(node, tuple):
            self._watch_attributes(node, keys)
            if not isinstance(node, MethodType | Transposed):
                self._views.append(getattr(node, "__dict__", {}).keys())

    def _watch_attributes(self, node: object, names: Sequence[str]) -> None:
        self._attributes[0].extend([node] * len(names))
        self._attributes[1].extend(names)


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
        self.spent = False
        """Whether an argument is an iterator, which a trace would use up."""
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
            self.spent |= isinstance(node, Iterator)
            snapshot = self._earlier.get(id(node))
            if snapshot is None or not vars(snapshot) or not snapshot.fresh():
                snapshot = Snapshot(node, self._ignored)
            self.snapshots[id(node)] = snapshot
            self.arrays += snapshot.arrays
            self.weights += snapshot.weights
            self.caches += snapshot.caches
            self.fixed += snapshot.fixed
            self.form.append(snapshot.form)
