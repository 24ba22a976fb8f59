"""Rotary position embedding."""

from .._backends.registry import library_of
from .._base.dtypes import FLOATS
from .._base.types import Array, Shaped
from .._calls.operation import operation
from .._calls.settings import flag, number
from .._calls.shapes import ShapeError, check_fits, count, differ, same_shape, tidy


def _check(x: Shaped, positions: Shaped, *, base: object, interleaved: object) -> dict[str, object]:
    shape, given = x.shape, positions.shape
    if len(shape) < 2 or shape[-1] is None or shape[-1] % 2:
        raise ShapeError(f"rope: x has shape {tidy(shape)}, but must be (..., seq, d) with d even")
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
    operands={"x": "float", "positions": "real"},
    check=_check,
    shape=same_shape,
    cost=lambda x, positions, **settings: 3 * count(x.shape),
    proof=f"{__name__}_proof:ROPE",
)
def rope(x: Array, positions: Array, *, base: float = 10000.0, interleaved: bool = False) -> Array:
    """Turn pair ``i`` of each row by the angle ``position * base ** (-2 * i / d)``.

    Pairs are ``(i, i + d / 2)``, or ``(2 * i, 2 * i + 1)`` if ``interleaved``.

    Shapes: x ``(..., heads, seq, d)``; positions ``(seq,)``, ``(..., seq)`` or
    ``(..., heads, seq)``, where each axis before ``seq`` may be 1.

    >>> rope([[[1.0, 0.0]]], [0])
    [[[1.0, 0.0]]]
    """
    library = library_of(x)
    xp, half = library.xp, x.shape[-1] // 2
    if 0 in x.shape:
        return x * 1
    wide = library.widest(FLOATS, x)
    rates = [base ** (-i / half) for i in range(half)]
    angles = library.cast(positions, wide)[..., None] * xp.asarray(
        rates, dtype=wide, device=library.backend.device_like(x)
    )
    cos, sin = library.cast(xp.cos(angles), x.dtype), library.cast(xp.sin(angles), x.dtype)
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else (x[..., :half], x[..., half:])
    turned = [a * cos - b * sin, b * cos + a * sin]
    if interleaved:
        return xp.reshape(xp.stack(turned, axis=-1), x.shape)
    return xp.concat(turned, axis=-1)
