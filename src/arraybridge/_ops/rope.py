"""Rotary position embedding."""

from .._backends.registry import library_of
from .._base.dtypes import FLOATS
from .._base.types import Array, Shaped
from .._calls.operation import operation
from .._calls.settings import flag, number
from .._calls.shapes import ShapeError, check_fits, count, differ, same_shape, tidy, unknown


def _check(
    x: Shaped,
    positions: Shaped,
    *,
    base: object,
    interleaved: object,
    frequencies: Shaped | None = None,
) -> dict[str, object]:
    shape, given = x.shape, positions.shape
    if len(shape) < 2 or unknown(shape[-1]) or (frequencies is None and shape[-1] % 2):
        raise ShapeError(f"rope: x has shape {tidy(shape)}, but must be (..., seq, d) with d even")
    if frequencies is not None:
        pairs = tidy(frequencies.shape)
        if len(pairs) != 1 or pairs[0] is None or 2 * pairs[0] > shape[-1]:
            raise ShapeError(
                f"rope: frequencies has shape {pairs}, but x {tidy(shape)} takes one axis of at "
                f"most {shape[-1] // 2}, a frequency for each pair"
            )
    if not given or differ(given[-1], shape[-2]):
        raise ShapeError(
            f"rope: positions has shape {tidy(given)}, but x {tidy(shape)} needs "
            f"one position for each of its {shape[-2]} steps"
        )
    changes: dict[str, object] = {
        "base": number("rope", "base", base, 1e-30),
        "interleaved": flag("rope", "interleaved", interleaved),
    }
    missing = len(shape) - 1 - len(given)
    if len(given) > 1 and missing > 0:
        check_fits("rope", "positions", given, (*shape[:-3], shape[-2]))
        for_each_head = (*[None] * (missing - 1), ..., None, slice(None))
        changes["positions"] = lambda positions: positions[for_each_head]
    elif len(given) > 1:
        check_fits("rope", "positions", given, shape[:-1])
    return changes


@operation(
    operands={"x": "float", "positions": "real", "frequencies": "real"},
    extras=["frequencies"],
    check=_check,
    shape=same_shape,
    cost=lambda x, positions, **settings: 3 * count(x.shape),
    proof=f"{__name__}_proof:ROPE",
)
def rope(
    x: Array,
    positions: Array,
    *,
    base: float = 10000.0,
    interleaved: bool = False,
    frequencies: Array | None = None,
) -> Array:
    """Turn pair ``i`` of each row by the angle ``position * base ** (-2 * i / d)``.

    Pairs are ``(i, i + d / 2)``, or ``(2 * i, 2 * i + 1)`` if ``interleaved``.

    ``frequencies`` takes the place of ``base``: the angle is ``position * frequencies[i]``, in
    full precision whatever the dtype of x. With ``n`` of them, the first ``2 * n`` features are
    turned as if they were the whole row, and the rest pass through.

    Shapes: x ``(..., heads, seq, d)``; positions ``(seq,)``, ``(..., seq)`` or
    ``(..., heads, seq)``, where each axis before ``seq`` may be 1.

    >>> rope([[[1.0, 0.0]]], [0])
    [[[1.0, 0.0]]]
    """
    library = library_of(x)
    xp, half = library.xp, x.shape[-1] // 2 if frequencies is None else frequencies.shape[0]
    if 0 in x.shape or half == 0:
        return x * 1
    wide = library.widest(FLOATS, x)
    if frequencies is None:
        rates = [base ** (-i / half) for i in range(half)]
        frequencies = xp.asarray(rates, dtype=wide, device=library.backend.device_like(x))
    angles = library.cast(positions, wide)[..., None] * library.cast(frequencies, wide)
    cos, sin = library.cast(xp.cos(angles), x.dtype), library.cast(xp.sin(angles), x.dtype)
    end = 2 * half
    a, b = (x[..., 0:end:2], x[..., 1:end:2]) if interleaved else (x[..., :half], x[..., half:end])
    parts = [a * cos - b * sin, b * cos + a * sin]
    if interleaved:
        parts = [xp.reshape(xp.stack(parts, axis=-1), (*x.shape[:-1], end))]
    if end != x.shape[-1]:
        parts.append(x[..., end:])
    return parts[0] if len(parts) == 1 else xp.concat(parts, axis=-1)
