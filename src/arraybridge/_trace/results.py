"""Take a traced function's result apart, and build one like it from each later call's arrays."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from .._backends.registry import is_array
from .._layers.cache import KVCache
from .._layers.cache_steps import Loan, Note
from .._layers.holders import PLAIN, Layer, attributes, children, emptied, refilled, search
from .._layers.transposed import Transposed
from .graph import NotReplayable
from .lending import Lent, names_of, shared


class Outcome:
    """What one call gave, from which its result is built."""

    def __init__(
        self, arrays: Sequence[Any], lent: list[Lent], sharers: list[list[Any]] | None
    ) -> None:
        self.arrays, self.lent, self.sharers = arrays, lent, sharers
        """``sharers`` has a list for each lent cache, where a call replaces the buffers."""
        self.made: dict[int, object] = {}


Build = Callable[[Outcome], Any]


class Recipe:
    """A result's arrays, and a function that puts others in their places. That holds no array."""

    def __init__(self, result: object, loans: list[Loan]) -> None:
        self.arrays: list[Any] = []
        self._loans, self._places = loans, {}  # type: ignore[var-annotated]
        self._builds: dict[int, Build | None] = {}
        self.build = self._read(result)

    def place(self, array: object) -> int:
        if id(array) not in self._places:
            self._places[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return self._places[id(array)]

    def _read(self, node: Any) -> Build:
        if type(node) in PLAIN:
            return lambda outcome: node
        if not isinstance(node, Layer) and is_array(node):
            place = self.place(node)
            return lambda outcome: outcome.arrays[place]
        key = id(node)
        if key not in self._builds:
            self._builds[key] = None
            self._builds[key] = self._read_holder(node)
        if (build := self._builds[key]) is None:
            raise NotReplayable  # it holds itself
        if not isinstance(node, Layer | Transposed):
            return build

        def once(outcome: Outcome) -> object:
            if key not in outcome.made:
                outcome.made[key] = build(outcome)
            return outcome.made[key]

        return once

    def _read_holder(self, node: Any) -> Build:
        if isinstance(node, KVCache) and node.keys is not None:
            return self._read_cache(node)
        if isinstance(node, Transposed):
            source = self._read(node.source)
            return lambda outcome: Transposed.of(source(outcome))
        if (held := children(node)) is None:
            # Calls could not share a set, and code may hold the trace's own arrays.
            if isinstance(node, Iterator | set | bytearray) or getattr(node, "__closure__", None):
                raise NotReplayable
            if not search([node]):
                return lambda outcome: node
            if isinstance(node, partial) or not attributes(node):
                raise NotReplayable
            held = attributes(node)
        kind, empty = type(node), emptied(node)
        builds = {key: self._read(child) for key, child in held.items()}
        if kind in (tuple, list):
            return lambda outcome: kind([build(outcome) for build in builds.values()])
        return lambda outcome: refilled(
            kind,
            emptied(empty) if type(empty) is kind else empty,
            {key: build(outcome) for key, build in builds.items()},
        )

    def _read_cache(self, cache: KVCache) -> Build:
        places = {name: self.place(vars(cache)[name]) for name in names_of(cache)}
        empty = cache._with(None, **dict.fromkeys(places))
        note: Note | None = getattr(cache, "_note", None)
        if note is None:
            return lambda outcome: empty._with(
                None, **{n: outcome.arrays[i] for n, i in places.items()}
            )
        length, padded, free = note.length, note.padded, note.ticket != []
        origin = next((i for i, loan in enumerate(self._loans) if loan is note.loan), None)
        pick = itemgetter(*places.values())
        on_loan = note.loan is not None and cache.keys is note.loan.buffers.keys

        def build(outcome: Outcome) -> KVCache:
            before, sharers = 0, None if outcome.sharers is None else []  # type: ignore[var-annotated]
            if origin is not None:
                before = outcome.lent[origin].note.length
                if on_loan and outcome.sharers is not None:
                    sharers = outcome.sharers[origin]
            note = Note(before + length, None, padded, [True] * free, None, sharers)
            made = empty._with(note)
            vars(made).update(zip(places, pick(outcome.arrays), strict=True))
            return made if sharers is None else shared(made)

        return build
