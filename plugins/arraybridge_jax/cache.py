"""A compiled step over a cache, whose cost follows its tokens and not its capacity."""

from functools import partial

from jax import Array, lax

import arraybridge as ab

from .compiled import compiled

_SHORTEST = 256
"""The fewest keys that a step reads. Each doubling beyond it is one more branch to compile."""


def prepare(
    q: Array, keys: Array, values: Array, stop: Array, *, mask: Array | None, bias: Array | None,
    scale: float, window: int | None, softcap: float | None,
) -> object:  # fmt: skip
    if keys.shape[-2] <= _SHORTEST:
        return NotImplemented
    return partial(_compiled, scale=scale, window=window, softcap=softcap)


def _by_length(
    q: Array, keys: Array, values: Array, stop: Array, mask: Array | None, bias: Array | None,
    **settings: object,
) -> Array:  # fmt: skip
    """Choose, at run time, the branch that reads the shortest prefix which holds every token."""
    places = keys.shape[-2]
    lengths = [_SHORTEST << n for n in range(((places - 1) // _SHORTEST).bit_length())]

    def over(length: int) -> Array:
        k, v = keys[..., :length, :], values[..., :length, :]
        seen, added = [x if x is None else x[..., :length] for x in (mask, bias)]
        return ab.portable("cached_attention", q, k, v, stop, mask=seen, bias=added, **settings)

    branch = sum((stop > length).astype("int32") for length in lengths)
    return lax.switch(branch, [partial(over, length) for length in (*lengths, places)])


_compiled = compiled("cached_attention", _by_length)
KERNELS = {"cached_attention": ab.Kernel(prepare=prepare)}
