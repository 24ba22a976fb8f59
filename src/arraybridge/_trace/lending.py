"""How a compiled function writes to a cache in place, while the old cache stays valid."""

import sys
import threading
import weakref
from operator import itemgetter
from typing import Any, NamedTuple

from .._backends.library import Library
from .._layers.cache import KVCache
from .._layers.cache_buffers import Tokens
from .._layers.cache_steps import KEPT, Arrays, Loan, Note, claim, compacted, held

_NAMES = (*Tokens._fields, "length", "used", "dropped")
"""A cache's arrays. The last two are there only under a window."""

replacing = threading.RLock()
"""Held from `lend` to `give_back` where a call destroys buffers, so that no thread copies those."""


def note_of(cache: KVCache) -> Note:
    return getattr(cache, "_note", None) or Note(int(vars(cache)["length"]), None, True, [])


def names_of(cache: KVCache) -> tuple[str, ...]:
    return _NAMES if "window" in vars(cache) else _NAMES[:4]


_plain, _windowed = itemgetter(*_NAMES[:4]), itemgetter(*_NAMES)


def arrays_in(attributes: Arrays) -> tuple[Any, ...]:
    """A cache's arrays, in the order of `names_of`."""
    return (_windowed if "window" in attributes else _plain)(attributes)


class Lent(NamedTuple):
    """A cache in one call."""

    cache: KVCache
    note: Note
    arrays: Arrays
    """With buffers that the call may write to."""
    own: bool
    """Whether those are the cache's own, and not copies."""


def lend(library: Library, cache: KVCache, note: Note, most: int | None) -> Lent:
    """Make a cache ready for ``most`` more tokens, or for as many as can be if that is unknown."""
    arrays = vars(cache)
    if most is not None and note.length + most > cache.capacity:
        raise IndexError(
            f"KVCache: {note.length + most} tokens do not fit its capacity of {cache.capacity}; "
            "make the cache larger"
        )
    if (window := arrays.get("window")) is not None:
        used, room = int(cache.used), cache.keys.shape[-2]
        if used + (window if most is None else min(most, window)) > room:
            fewer = compacted(library, arrays, held(arrays), cache.used, cache.dropped)
            return Lent(cache, note, arrays | fewer, False)
    # A first call keeps no lock while it compiles, and may fail, so it destroys only copies.
    writable = library.backend.writable(cache.keys)
    if (writable or (most is not None and _unshared(cache, note))) and claim(note):
        return Lent(cache, note, arrays, True)
    copies = {name: library.xp.asarray(arrays[name], copy=True) for name in Tokens._fields}
    return Lent(cache, note, arrays | copies, False)


def _unshared(cache: KVCache, note: Note) -> bool:
    """Whether only caches that we know of hold the buffers, which the call will destroy."""
    known = sum(ref() is not None for ref in note.sharers or ())
    return all(sys.getrefcount(vars(cache)[name]) <= known + 1 for name in Tokens._fields)


def traced(lent: Lent, arrays: Arrays) -> tuple[KVCache, Loan]:
    """The cache that the function sees, on the arrays that stand for its own."""
    loan, window = Loan(lent.note.length, held(arrays)), lent.cache.window
    note = Note(0, KEPT * (window or 0), lent.note.padded, [True], loan)
    return lent.cache._with(note, **arrays), loan


def give_back(lent: Lent, buffers: Tokens) -> list[Any]:
    """Point caches whose buffers were destroyed at the new ones, which begin with their tokens."""
    if not lent.own:
        return []
    alive = [(ref, cache) for ref in lent.note.sharers or () if (cache := ref()) is not None]
    for _, cache in alive:
        vars(cache).update(buffers._asdict())
    return [ref for ref, _ in alive]


def shared(cache: KVCache) -> KVCache:
    """Enter a new cache among those that share its buffers."""
    if (sharers := cache._note.sharers) is not None:
        sharers.append(weakref.ref(cache))
    return cache
