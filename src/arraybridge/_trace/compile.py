"""Compile a function or a model, on whichever target its arrays lie."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import nullcontext
from itertools import chain, compress
from types import FunctionType, MethodType
from typing import Any, NamedTuple, TypeVar, cast
from weakref import WeakValueDictionary

from .._backends import loading
from .._backends.backend import Backend
from .._backends.library import Library
from .._backends.registry import library_of
from .._backends.transfer import to_host
from .._layers.module import Module
from .._layers.tree import Unnamed
from .graph import NotReplayable, TraceError
from .lending import arrays_in, lend, note_of, replacing
from .program import Call, Program
from .snapshot import Ignored, Reading, Same, Snapshot

F = TypeVar("F", bound=Callable[..., Any])

MOST_PROGRAMS = 16
"""A compiled function keeps the programs for this many shapes, and drops the least recent."""
_AT_ONCE = 12
"""Arrays in one `Backend.call_key`, which is made for a few."""
_NO_LOCK = nullcontext()


def compile(function: F, *, freeze: bool = False) -> F:
    """A faster form of a function or a model, which is called like it and gives its answers.

    Each new combination of shapes, dtypes and settings is traced once. The code must not read an
    array's value, and it prints and logs only then. Weights and settings that change
    later take effect in the next call, unless ``freeze`` lets weights be repacked and folded.

    >>> import numpy as np
    >>> from arraybridge import silu
    >>> compile(lambda x: silu(x) + 1)(np.zeros(2))
    array([1., 1.])
    """
    if not callable(function):
        raise TypeError(f"compile: expected a function or a model, not {type(function).__name__}")
    if isinstance(function, Compiled):
        function = cast(F, function.function)
    return cast(F, Compiled(function, bool(freeze)))


class Compiled(Module):
    """What `compile` returns. It is a layer, so that `to` and `crosscheck` find its weights."""

    function: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], freeze: bool) -> None:
        vars(self)[Unnamed("function")], self.freeze = function, freeze
        # A setting, so that a copy with other weights, as in each step of training, shares it.
        self._programs = _State(freeze)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "function" not in vars(self):
            raise AttributeError(name)
        return getattr(self.function, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("function", "freeze", "_programs") or name.startswith("__"):
            super().__setattr__(name, value)
        else:
            setattr(self.function, name, value)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        """In a class's body, it makes a method of a function."""
        binds = instance is not None and isinstance(self.function, FunctionType)
        return MethodType(self, instance) if binds else self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if loading.compiler_reads():
            return self.function(*args, **kwargs)
        return self._programs.call((self.function, args, kwargs))


class _Entry(NamedTuple):
    key: list[object]
    described: list[object]
    """The rest of the key, which takes longer to make: the arrays' shapes, strides and dtypes."""
    program: Program
    compiled: Callable[..., Any] | None = None


def _every_array(reading: Reading) -> tuple[Any, ...]:
    return (*reading.arrays, *chain.from_iterable(map(arrays_in, map(vars, reading.caches))))


def _described(library: Library, arrays: tuple[Any, ...]) -> list[object]:
    return [library.call_key(arrays[i : i + _AT_ONCE]) for i in range(0, len(arrays), _AT_ONCE)]


class _State:
    """A compiled function's programs. Threads may race here, and at worst compile twice."""

    def __init__(self, freeze: bool) -> None:
        self.freeze = freeze
        self.entries: list[_Entry] = []
        self.snapshots: dict[int, Snapshot] = {}
        self.ignored: Ignored = {}
        self.in_vain = 0
        """The calls that found no program, since the last trace that gave one."""
        self.shared: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        return _State, (self.freeze,)

    def call(self, things: tuple[Any, ...]) -> Any:
        function, args, kwargs = things
        if (found := self._look(things)) is None:
            return function(*args, **kwargs)
        library, reading, key = found
        if entry := self._find(library, reading, key):
            return self._run(entry, library, reading)
        if None in (described := _described(library, _every_array(reading))):
            return function(*args, **kwargs)  # another compiler or a transformation is at work
        if self.in_vain > MOST_PROGRAMS and self.in_vain.bit_count() > 1:
            self.in_vain += 1  # it changes its own settings at each call, so try ever more seldom
            return function(*args, **kwargs)
        return self._first(library, reading, key, described)

    def _find(self, library: Library, reading: Reading, key: list[object]) -> _Entry | None:
        """This ends before the call, since a cache's buffers that are held elsewhere are copied."""
        entries, arrays, described = self.entries, _every_array(reading), None
        for entry in entries:
            if entry.key == key and (
                entry.program.fits(arrays)
                or entry.described == (described := described or _described(library, arrays))
            ):
                if any(note_of(reading.caches[i]).length != n for i, n in entry.program.lengths):
                    continue
                if entry is not entries[0]:
                    self.entries = [entry, *[other for other in entries if other is not entry]]
                return entry
        return None

    def _look(self, things: tuple[Any, ...]) -> tuple[Library, Reading, list[object]] | None:
        """The library of a call, what it reaches, and its key. None if it is to run as it is."""
        reading = Reading(things, self.snapshots, self.ignored)
        self.snapshots, arrays, caches = reading.snapshots, reading.arrays, reading.caches
        if reading.spent or not (arrays or caches):
            return None
        # The arguments come last, and decide where the function reaches arrays of two libraries.
        library = library_of(caches[0].keys if caches else arrays[-1])
        if library.record or type(library.backend).jit is Backend.jit:
            return None
        key = [library, *reading.form]  # a change of plugins makes new libraries
        if len(kinds := set(map(type, arrays))) > 1 or caches:
            foreign = {k for k in kinds if not issubclass(k, library.backend.array_types)}
            if foreign:
                if any(library_of(x).call_key((x,)) is None for x in arrays):
                    return None
                reading.fixed += [x for x in arrays if type(x) in foreign]
                kept = [i for i, x in enumerate(arrays) if type(x) not in foreign]
                reading.arrays = arrays = [arrays[i] for i in kept]
                reading.weights = [reading.weights[i] for i in kept]
                key.append(kept)
        for same in arrays, caches:
            if len(set(map(id, same))) < len(same):
                places = dict(zip(map(id, same), range(len(same)), strict=True))
                key.append([places[id(x)] for x in same])
        key += [(type(c), c.capacity, c.window, note_of(c).padded) for c in caches]
        key += [(host.shape, host.dtype, host.tobytes()) for host in map(to_host, reading.fixed)]
        if self.freeze:
            key.append(Same(*compress(arrays, reading.weights)))
        return library, reading, key

    def _call(self, library: Library, reading: Reading, most: Iterable[int | None] | None) -> Call:
        caches = reading.caches
        lent = [
            lend(library, c, note_of(c), n)
            for c, n in zip(caches, most or [None] * len(caches), strict=True)
        ]
        return Call(reading.things, reading.arrays, reading.weights, lent)

    def _run(self, entry: _Entry, library: Library, reading: Reading) -> Any:
        if entry.compiled is not None:
            with replacing if entry.program.replaces and reading.caches else _NO_LOCK:
                call = self._call(library, reading, entry.program.most)
                return entry.program.run(entry.compiled, call)
        function, args, kwargs = reading.things
        direct = entry.program.direct
        return direct(function, args, kwargs) if direct else function(*args, **kwargs)

    def _first(
        self, library: Library, reading: Reading, key: list[object], described: list[object]
    ) -> Any:
        destroys = any(not library.backend.writable(cache.keys) for cache in reading.caches)
        with replacing if destroys else _NO_LOCK:
            call, ignored = self._call(library, reading, None), len(self.ignored)
        program = Program(library, call, self.ignored, self.shared if self.freeze else None)
        try:
            entry = _Entry(key, described, program, library.backend.jit(program))
        except TraceError:
            raise
        except Exception:
            # A trace skips work, so its values may be wrong. The eager call raises if it should.
            return self._run(_Entry(key, described, program), library, reading)
        finally:
            program.arrays, program._thread.call = [], None
        try:
            if entry.compiled is None:
                result = self._run(entry, library, reading)
            else:
                result = program.run(entry.compiled, call)
        except NotReplayable:
            result = self._run(entry := entry._replace(compiled=None), library, reading)
        if len(self.ignored) > ignored:  # the key has yet to leave those places out
            self.snapshots = {}
            if (again := self._look(reading.things)) is None:
                return result
            entry = entry._replace(key=again[2])
        self.in_vain = 0 if entry.compiled or program.direct else self.in_vain + 1
        self.entries = [entry, *self.entries[: MOST_PROGRAMS - 1]]
        return result
