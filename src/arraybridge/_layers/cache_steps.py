"""The ways to add tokens to a cache and attend to them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from .._backends.library import Library
from .._base.dtypes import SIGNED
from .._base.types import Array
from .._ops.attention import attention
from . import cache_buffers as buffers
from .cache_buffers import AXES, Tokens
from .cached_attention import cached_attention, seen

KEPT, ROOM = 2, 3
"""In windows: what a full cache keeps, so that it can be trimmed by one, and what it can hold."""

Arrays = dict[str, Any]
"""A cache's attributes."""


@dataclass
class Loan:
    """A cache that a compiled function was given, and what the function does with it."""

    length: int
    """In the call that is being traced."""
    buffers: Tokens
    """As they are after all that was written to them so far."""
    most: int = 0
    """The most tokens that any continuation adds."""
    exact: bool = False
    """Whether a mask or a bias fits only a cache of this length."""


class Note(NamedTuple):
    """What the host knows of a cache, so that it need not read the arrays. A copy has none."""

    length: int
    """Under a `loan`, this counts from the cache that was lent."""
    used: int | None
    """The places in use, if known. Under a `loan`, the most that it can be."""
    padded: bool
    ticket: list[bool] | None
    """The right to write behind the tokens, which one continuation can take. None stands for
    buffers that are new, but that a gradient may still need."""
    loan: Loan | None = None
    sharers: list[Any] | None = None
    """Weak references to the caches on these buffers, where a compiled step replaces them."""


def held(cache: Arrays) -> Tokens:
    return Tokens(cache["keys"], cache["values"], cache["visible"])


def claim(note: Note) -> bool:
    """Take the right to write. Popping is atomic, so two threads cannot both have it."""
    try:
        return bool(note.ticket and note.ticket.pop())
    except IndexError:
        return False


def compacted(library: Library, cache: Arrays, tokens: Tokens, used: Any, dropped: Any) -> Arrays:
    """The attributes of a cache with a window that keeps only the last of these tokens."""
    window = cache["window"]
    last, more = buffers.latest(*tokens, used, KEPT * window)
    return {
        **buffers.widened(*last, ROOM * window)._asdict(),
        "used": library.xp.full_like(cache["length"], KEPT * window),
        "dropped": more if dropped is None else dropped + more,
    }


class Step(NamedTuple):
    """The checked arguments of `KVCache.attend`."""

    library: Library
    q: Array
    k: Array
    v: Array
    keep: Array | None
    mask: Array | None
    bias: Array | None
    scale: float | None
    window: int | None
    softcap: float | None

    def first(self, capacity: int) -> tuple[Array, Arrays, Note]:
        """Make the buffers."""
        library, count, new = self.library, self.k.shape[-2], self._new()
        result = self._attend(new, self.keep is not None, 0)
        device, dtype = library.backend.device_like(self.k), library.widest(SIGNED, self.k)
        arrays: Arrays = {"length": library.xp.full((), count, dtype=dtype, device=device)}
        room = min(capacity, ROOM * int(self.window or capacity))
        if room < capacity:
            dropped = library.xp.zeros((*new.visible.shape[:-1], 1), dtype=dtype, device=device)
            used = library.xp.full_like(arrays["length"], count)
            arrays |= {"window": room // ROOM, "used": used, "dropped": dropped}
        if count > room:
            arrays |= compacted(library, arrays, new, count, None)
        elif count:
            arrays |= buffers.widened(*new, room)._asdict()
        else:
            arrays |= buffers.written(
                *new, *buffers.widened(*new, room), arrays["length"]
            )._asdict()
        in_use = count if count <= room else room // ROOM * KEPT
        return result, arrays, Note(count, in_use, self.keep is not None, self._ticket())

    def later(self, cache: Arrays, note: Note | None) -> tuple[Array, Arrays, Note | None]:
        library, count = self.library, self.k.shape[-2]
        xp, length, windowed = library.xp, cache["length"], "window" in cache
        ticket = self._ticket(cache["keys"], cache["values"])
        in_use = None
        if note is not None and (ticket or note.loan):
            in_use = (
                note.used if note.used is not None else int(cache["used" if windowed else "length"])
            )
            in_use = in_use if not windowed or in_use + count <= cache["keys"].shape[-2] else None
        padded = note is None or note.padded or self.keep is not None
        arrays = {"length": xp.asarray(length + count)}

        if note is not None and in_use is not None:
            if windowed:
                arrays["used"] = xp.asarray(cache["used"] + count)
            write = self._lent if note.loan else self._in_place
            result, tokens = write(
                cache, note, in_use, padded, arrays.get("used", arrays["length"])
            )
            arrays |= tokens._asdict()
            in_use, ticket = in_use + count, [True]
        elif windowed:
            in_use = KEPT * cache["window"]
            # If fewer places were in use, padding fills the front.
            padded = padded or not note or bool(note.loan) or note.length < in_use
            last, dropped = buffers.latest(*held(cache), cache["used"], in_use)
            tokens = buffers.joined(*self._new(), *last)
            result = self._attend(tokens, True, length - in_use)
            arrays |= compacted(library, cache, tokens, in_use + count, cache["dropped"] + dropped)
        else:
            tokens = buffers.written(*self._new(), *held(cache), length)
            mask, bias = self._by_place(tokens, True, 0)
            mask = seen(self.q, tokens.keys, arrays["length"], mask, self.window)
            options = {"bias": bias, "scale": self.scale, "softcap": self.softcap}
            result = attention(self.q, tokens.keys, tokens.values, mask=mask, **options)
            arrays |= tokens._asdict()
        if note is None:
            return (
                buffers.nan_if_overfull(result, arrays["length"], cache["capacity"]),
                arrays,
                None,
            )
        return result, arrays, Note(note.length + count, in_use, padded, ticket, note.loan)

    def _in_place(
        self, cache: Arrays, note: Note, start: int, padded: bool, used: Array
    ) -> tuple[Array, Tokens]:
        keys, values, visible = tokens = self._claimed(cache, note)
        stop = start + self.k.shape[-2]
        keys[..., start:stop, :] = self.k
        values[..., start:stop, :] = self.v
        visible[..., start:stop] = True if self.keep is None else self.keep
        past = Tokens(
            keys[..., :stop, :], values[..., :stop, :], visible[..., :stop] if padded else visible
        )
        return self._attend(past, padded, note.length - start), tokens

    def _lent(
        self, cache: Arrays, note: Note, most: int, padded: bool, used: Array
    ) -> tuple[Array, Tokens]:
        """In a compiled function, which writes in place at a position that it reads at run time."""
        assert note.loan is not None
        before, start = self._claimed(cache, note), cache.get("used", cache["length"])
        write_at = self.library.backend.write_at
        parts = zip(before, self._new(), AXES, strict=True)
        tokens = Tokens(*[write_at(old, new, start, axis=axis) for old, new, axis in parts])
        if before.keys is note.loan.buffers.keys:
            note.loan.buffers = tokens
        shifted = "window" in cache and not (self.mask is self.bias is None)
        mask, bias = self._by_place(tokens, padded, cache["length"] - start if shifted else 0)
        options = {"scale": self.scale, "window": self.window, "softcap": self.softcap}
        return cached_attention(self.q, *tokens[:2], used, mask=mask, bias=bias, **options), tokens

    def _claimed(self, cache: Arrays, note: Note) -> Tokens:
        """Buffers that may be written to. Only the first continuation gets the cache's own."""
        if claim(note):
            return held(cache)
        return Tokens(*[self.library.xp.asarray(x, copy=True) for x in held(cache)])

    def _ticket(self, *others: Array) -> list[bool] | None:
        writable = self.library.backend.writable
        return (
            [True]
            if all(map(writable, (self.q, self.k, self.v, *others)))
            and (self.bias is None or writable(self.bias))
            else None
        )

    def _new(self) -> Tokens:
        return Tokens(self.k, self.v, buffers.all_real(self.k) if self.keep is None else self.keep)

    def _attend(self, tokens: Tokens, padded: bool, first: Array | int) -> Array:
        """Attend to all of these tokens, of which the first has the number ``first``."""
        mask, bias = self._by_place(tokens, padded, first)
        return attention(
            self.q, tokens.keys, tokens.values, mask=mask, causal=True, scale=self.scale,
            bias=bias, window=self.window, softcap=self.softcap,
        )  # fmt: skip

    def _by_place(self, tokens: Tokens, padded: bool, first: Array | int) -> tuple[Any, Any]:
        """The mask, padding included, and the bias, with one column for each place."""
        mask, bias, places = self.mask, self.bias, tokens.keys.shape[-2]
        if mask is not None or bias is not None:
            mask, bias = [_placed(x, first, places) for x in (mask, bias)]
        if padded:
            real = tokens.visible[..., None, None, :]
            mask = real if mask is None else real & mask
        return mask, bias


def _placed(x: Array | None, first: Array | int, places: int) -> Array | None:
    if x is None or x.shape[-1:] in ((), (1,)):
        return x
    if isinstance(first, int) and 0 <= first <= x.shape[-1] - places:
        return x[..., first : first + places]
    return buffers.by_place(x, first, places)
