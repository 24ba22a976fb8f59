"""The copy of a call that a trace runs on, and what the function does to the objects in it."""

import random
from collections import Counter
from collections.abc import Iterator
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from .._layers.holders import (
    PLAIN,
    SEQUENCES,
    attributes,
    emptied,
    refilled,
    search,
    set_attributes,
)
from .._layers.transposed import Transposed
from .reach import beyond, is_own, modules_of, names_in, opened

_MISSING = object()
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Change(NamedTuple):
    """A place that the function wrote to."""

    original: Any
    holder: Any
    """The original's copy, or the original if it needed none."""
    key: Any
    old: object
    new: object


class Copy:
    """Objects with other things in place of their arrays. Only what leads to those is copied."""

    def __init__(self, roots: tuple[object, ...], replacements: dict[int, Any]) -> None:
        self._done = replacements
        self._contents: dict[int, tuple[object, dict[Any, Any]]] = {}
        self._reads: Counter[str] = Counter()
        self._stored: set[str] = set()
        self._cell_names: dict[int, str] = {}
        self._generators: dict[int, tuple[Any, Any]] = {}
        self._leading = self._survey(roots)
        self.roots = self._copy(roots)
        """The copies."""

    def _survey(self, roots: object) -> set[int]:
        """Note each holder's contents, and find those from which a replacement is reached."""
        parents: dict[int, list[int]] = {}
        todo = [roots]
        seen: dict[int, object] = {}
        while todo:
            node = todo.pop()
            if type(node) in PLAIN or id(node) in seen or id(node) in self._done:
                continue
            seen[id(node)] = node
            todo += beyond(node)
            if isinstance(node, _GENERATORS) and not isinstance(node, random.SystemRandom):
                self._generators[id(node)] = node, _state(node)
            elif (held := opened(node)) is not None:
                self._contents[id(node)] = node, dict(held)
                todo += held.values()
                if not isinstance(node, type | ModuleType):
                    for child in held.values():
                        parents.setdefault(id(child), []).append(id(node))
            if isinstance(node, FunctionType) and is_own(node.__globals__.get("__name__")):
                todo += self._note_code(node)
        leading, found = set(), [*self._done]
        while found:
            if (key := found.pop()) not in leading:
                leading.add(key)
                found += parents.get(key, ())
        return leading

    def _note_code(self, function: FunctionType) -> list[object]:
        """Note the names that a function reads, and give what it reaches through modules."""
        code = function.__code__
        self._reads.update(names_in(code).reads)
        self._stored.update(names_in(code).stored)
        self._cell_names.update(
            zip(map(id, function.__closure__ or ()), code.co_freevars, strict=True)
        )
        if "random" in names_in(code).every:
            self._generators |= {id(x): (x, _state(x)) for x in (np.random, random)}
        return [table[name] for table, names in modules_of(function) for name in names]

    def _copy(self, node: Any) -> Any:
        if id(node) in self._done or id(node) not in self._leading:
            return self._done.get(id(node), node)
        held = self._contents[id(node)][1]
        new: Any
        if isinstance(node, FunctionType):
            cells = tuple([self._copy(cell) for cell in node.__closure__ or ()])
            scope = node.__globals__
            names = [
                name for name, x in held.items() if isinstance(name, str) and id(x) in self._leading
            ]
            new = FunctionType(
                node.__code__, dict(scope) if names else scope, node.__name__, None, cells or None
            )
            self._done[id(node)] = new
            own = held.get(..., (node.__defaults__, node.__kwdefaults__, vars(node)))
            new.__defaults__, new.__kwdefaults__, new.__dict__ = self._copy(own)
            new.__globals__.update({name: self._copy(held[name]) for name in names})
        elif isinstance(node, CellType):
            new = self._done[id(node)] = CellType()
            new.cell_contents = self._copy(held["cell_contents"])
        elif isinstance(node, MethodType | Transposed):
            new = type(node)(*map(self._copy, held.values()))
        elif isinstance(node, partial):
            new = partial(
                self._copy(node.func), *self._copy(node.args), **self._copy(node.keywords)
            )
        else:
            if type(empty := emptied(node)) is type(node):
                self._done[id(node)] = empty  # for a link back to it
            if not isinstance(node, (dict, *SEQUENCES)):
                set_attributes(empty, attributes(node))  # of a library's object, not all are held
            new = refilled(type(node), empty, {key: self._copy(x) for key, x in held.items()})
        self._done[id(node)] = new
        return new

    def changes(self) -> Iterator[Change]:
        """Each place that holds something else than before."""
        for original, before in self._contents.values():
            holder = self._done.get(id(original), original)
            now = dict(opened(holder) or {})
            for key in {*before, *now} - {...}:
                old, new = before.get(key, _MISSING), now.get(key, _MISSING)
                if not (new is old or new is self._done.get(id(old), old) or _equal(old, new)):
                    yield Change(original, holder, key, old, new)

    def only_counts(self, change: Change) -> bool:
        """Whether a change is an entry in a log, or a step of a counter that nothing reads."""
        original, _, key, old, new = change
        if isinstance(original, SEQUENCES) and old is _MISSING:
            return change.holder is original and not search([new])
        if type(old) is type(new) is int and new > old:
            return self._reads[self._cell_names.get(id(original), key)] <= 0
        return False

    def drew(self) -> bool:
        """Whether the function drew a random number."""
        return any(repr(_state(x)) != repr(then) for x, then in self._generators.values())

    def undo(self) -> None:
        """Take back what the function did, so that it can run again and leaves no stand-in."""
        for original, holder, key, old, _ in [*self.changes()]:
            name = self._cell_names.get(id(original), key)
            named = old is not _MISSING and not isinstance(original, (dict, *SEQUENCES))
            if named and name not in self._stored and not self._reads["setattr"]:
                continue  # the function's code does not set it, so another thread did
            if holder is original and isinstance(original, SEQUENCES):
                original.clear()  # type: ignore[union-attr]
                original.extend(self._contents[id(original)][1].values())  # type: ignore[union-attr]
            elif holder is original or _share_globals(original, holder):
                put(original, key, old)
        for generator, then in self._generators.values():
            if repr(_state(generator)) != repr(then):
                _restore(generator, then)


def put(holder: Any, key: Any, value: object) -> None:
    """Set or empty one of the places that `opened` gives."""
    if isinstance(holder, (dict, FunctionType, *SEQUENCES)):
        table: Any = holder.__globals__ if isinstance(holder, FunctionType) else holder
        table.pop(key, None) if value is _MISSING else table.__setitem__(key, value)
    elif isinstance(holder, type | CellType):
        delattr(holder, key) if value is _MISSING else setattr(holder, key, value)
    elif value is _MISSING:
        object.__delattr__(holder, key)
    else:
        set_attributes(holder, {key: value})


def _share_globals(a: object, b: Any) -> bool:
    return isinstance(a, FunctionType) and a.__globals__ is b.__globals__


def _equal(a: object, b: object) -> bool:
    if type(a) is type(b) and isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_equal, a, b))
    return type(a) in PLAIN and type(a) is type(b) and repr(a) == repr(b)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)
