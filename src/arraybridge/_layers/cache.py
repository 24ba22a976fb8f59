"""The keys and values of the tokens that a model has already seen."""

import operator
from typing import Any, Self

from .._backends.library import Library
from .._backends.registry import find_library, library_of
from .._base.dtypes import SIGNED
from .._base.types import Array
from .._calls.operands import FLOAT, MASK, ROLES, reconcile
from .._calls.shapes import ShapeError, tidy
from .._ops.attention import attention
from . import cache_buffers as buffers
from .cache_checks import check_keep, check_known, check_step, check_trim
from .cache_steps import Note, Step
from .module import Module

_OPERANDS = {name: attention.operands[name] for name in ("q", "k", "v", "mask", "bias")}
_OPERANDS["keep"] = MASK
_FIELDS = ("capacity", "keys", "values", "visible", "length", "window", "used", "dropped")


class KVCache(Module):
    """One attention layer's past, for up to ``capacity`` tokens.

    A cache is a value: `attend` returns the next one and leaves this one as it was. Mutable
    arrays are still written in place, by the first continuation of each cache; a second one
    copies. Under a compiler every step has the same shapes, so it compiles once. If the first
    `attend` has a ``window``, the cache holds at most three windows of tokens.
    """

    _entry_points = ("attend", "positions", "trim", "take")

    capacity: int
    keys: Any
    values: Any
    visible: Any
    """``(..., places)``: of the places in use, which hold tokens that are not padding."""
    window: int | None = None
    """Set only in a cache that drops its oldest tokens, as are the next two."""
    used: Any = None
    """The number of places in use."""
    dropped: Any = None
    """``(..., 1)``: the number of real tokens that were dropped."""

    def __init__(self, capacity: int) -> None:
        if isinstance(capacity, bool) or not hasattr(capacity, "__index__") or capacity < 0:
            raise ValueError(f"KVCache: capacity must be a count of tokens, not {capacity!r}")
        self.__dict__.update(dict.fromkeys(_FIELDS[:5]), capacity=int(capacity))

    def __setattr__(self, name: str, value: object) -> None:
        if name in _FIELDS:
            raise AttributeError(
                f"KVCache: {name} cannot be set, since a cache is a value; to go back, use trim"
            )
        super().__setattr__(name, value)

    @property
    def length(self) -> Any:
        """The number of tokens so far. It is an array, so that no compiler takes it as fixed."""
        length = self.__dict__["length"]
        # `cache.length -= 1` changes the array before the assignment can be refused.
        if (library := find_library(length)) and library.backend.writable(length):
            return library.xp.asarray(length, copy=True)
        return length

    def positions(self, x: Array, keep: Array | None = None) -> Array:
        """The position of each new token: the number of real tokens before it.

        Shapes: x ``(..., seq, width)``, the tokens' embeddings; ``keep`` ``(..., seq)``, False
        for padding -> ``(..., seq)``.
        """
        library = find_library(x)
        if library is None or keep is not None:
            library, (x, keep) = reconcile("KVCache", {"x": FLOAT, "keep": MASK}, (x, keep))
        if len(x.shape) < 2:
            raise ShapeError(f"KVCache: x has shape {tidy(x.shape)}, but must be (..., seq, width)")
        check_known("x", x.shape)
        check_keep(keep, x.shape[:-1])
        note, writable = self._known(library), library.backend.writable(x)
        if self.keys is None or (note and not note.padded):
            if note and writable and keep is None and not note.loan:
                device, stop = library.backend.device_like(x), note.length + x.shape[-2]
                with library.backend.device_scope(x):
                    steps = library.xp.arange(note.length, stop, device=device)
                    return library.xp.broadcast_to(steps, x.shape[:-1])
            return buffers.positions(x, keep, None, self.__dict__["length"])
        if note and writable and note.used is not None:
            steps = buffers.positions(x, keep, self.visible[..., : note.used], None)
        else:
            steps = buffers.positions(x, keep, self.visible, self._used)
        with library.backend.device_scope(x):
            return steps if self.window is None else steps + self.dropped

    def attend(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        keep: Array | None = None,
        mask: Array | None = None,
        bias: Array | None = None,
        scale: float | None = None,
        window: int | None = None,
        softcap: float | None = None,
    ) -> tuple[Array, Self]:
        """Causal `attention` of new tokens over the past and themselves, and the next cache.

        Shapes: q, k and v ``(..., heads, seq, d)``; ``keep`` ``(..., seq)`` is False for padding,
        which no query will ever see. The last axis of ``mask`` and ``bias`` runs over all tokens
        so far, or over the whole capacity, which keeps its shape the same at every step. Going
        past the capacity raises `IndexError`; where the length cannot be read, under a library's
        own compiler, this and every later result is NaN.
        """
        held = self.keys
        if (
            keep is mask is bias is None
            and type(held) is type(q) is type(k) is type(v)
            and held.dtype == q.dtype == k.dtype == v.dtype
        ):
            library = library_of(q)
        else:
            given = q, k, v, mask, bias, keep
            library, (q, k, v, mask, bias, keep) = reconcile("attention", _OPERANDS, given)
        note = self._known(library)
        if note is None and held is not None and library.backend.readable(self._used):
            note = Note(int(self.__dict__["length"]), None, True, [])
        step = Step(library, q, k, v, keep, mask, bias, scale, window, softcap)
        check_step(self.__dict__, note, step)
        with library.backend.device_scope(k):
            if held is None:
                result, arrays, note = step.first(self.capacity)
            else:
                result, arrays, note = step.later(self.__dict__, note)
        return result, self._with(note if _takes_notes(library) else None, **arrays)

    def trim(self, length: int) -> Self:
        """The cache of the first ``length`` tokens, as speculative decoding needs.

        One that has a window can go back by at least a window from the most that it has held.
        """
        if isinstance(length, bool) or not hasattr(length, "__index__"):
            raise TypeError(f"KVCache: trim takes a count of tokens, not {length!r}")
        if self.keys is None:
            check_trim(operator.index(length), 0, 0)
            return self
        library, now, used = library_of(self.keys), self.__dict__["length"], self._used
        xp, note = library.xp, self._known(library)
        with library.backend.device_scope(now):
            # The places before a window's worth must hold every token that there is.
            least = (
                0 if self.window is None else xp.where(now > used, now - used + self.window - 1, 0)
            )
            if library.backend.readable(now):
                length = operator.index(length)
                check_trim(length, int(least), int(now))
            fits = (now >= length) & (now * 0 + length >= least)
            arrays = {"length": xp.asarray(xp.where(fits, now * 0 + length, self.capacity + 1))}
            if self.window is not None:
                arrays["used"] = xp.asarray(used - now + length)
        known = note and library.backend.readable(now)
        return self._with(Note(length, None, note.padded, []) if note and known else None, **arrays)

    def take(self, rows: Any) -> Self:
        """The cache of these rows of the batch, in this order, as beam search needs."""
        if self.keys is None:
            return self
        library, (keys, rows) = reconcile(
            "KVCache", {"keys": FLOAT, "rows": ROLES["index"]}, (self.keys, rows)
        )
        if len(rows.shape) != 1 or len(keys.shape) < 4:
            raise ShapeError(
                f"KVCache: rows has shape {tidy(rows.shape)} and the keys {tidy(keys.shape)}, but "
                "they must be (n,) and (batch, ..., heads, seq, d)"
            )
        if 0 not in rows.shape and library.backend.readable(rows):
            for row in library.backend.extremes(rows):
                if not 0 <= row < keys.shape[0]:
                    raise IndexError(f"KVCache: row {row} is outside its batch of {keys.shape[0]}")
        xp, note = library.xp, self._known(library)
        with library.backend.device_scope(keys):
            rows = library.cast(rows, library.widest(SIGNED, keys))
            safe = xp.clip(rows, 0, keys.shape[0] - 1)
            names = ["keys", "values", "visible", *["dropped"] * (self.window is not None)]
            arrays = {name: xp.take(self.__dict__[name], safe, axis=0) for name in names}
            if not library.backend.readable(rows):
                bad = xp.reshape(safe != rows, (-1, *[1] * (len(keys.shape) - 1)))
                arrays["keys"] = xp.where(bad, xp.nan, arrays["keys"])
        ticket = [True] if note and (note.loan or library.backend.writable(keys)) else None
        return self._with(note and note._replace(ticket=ticket, sharers=None), **arrays)

    @property
    def _used(self) -> Any:
        return self.__dict__["length"] if self.window is None else self.used

    def _known(self, library: Library) -> Note | None:
        return getattr(self, "_note", None) if _takes_notes(library) else None

    def _with(self, note: Note | None, **arrays: object) -> Self:
        cache = object.__new__(type(self))
        cache.__dict__.update(self.__dict__, **arrays)
        if note is not None:
            object.__setattr__(cache, "_note", note)
        return cache


def _takes_notes(library: Library) -> bool:
    """A compiler that reads this code would take a note's numbers as fixed."""
    return library.record is not None or not library.backend.tracing()
