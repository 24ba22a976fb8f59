"""The largest values of each row."""

import math

from .._backends.registry import library_of
from .._base.dtypes import FLOATS, HALVES
from .._base.types import Array, Shaped
from .._calls.operation import operation
from .._calls.settings import integer
from .._calls.shapes import ShapeError, count, tidy, unknown


def _check(x: Shaped, k: int) -> dict[str, int]:
    k = integer("top_k", "k", k, 0)
    if not x.shape or unknown(x.shape[-1]) or x.shape[-1] < k:
        raise ShapeError(
            f"top_k: x has shape {tidy(x.shape)}, but its last axis must hold at least k={k} values"
        )
    return {"k": k}


@operation(
    operands={"x": "real"},
    check=_check,
    shape=lambda x, k: [(*x.shape[:-1], k)] * 2,
    cost=lambda x, k: count(x.shape),
    proof=f"{__name__}_proof:TOP_K",
)
def top_k(x: Array, k: int) -> tuple[Array, Array]:
    """The ``k`` largest values along the last axis, largest first, and their indices.

    Ties go to the lower index, and NaN counts as largest. Integers stay integers.

    Shapes: x ``(..., n)`` -> values ``(..., k)``, indices ``(..., k)``.

    >>> top_k([1, 3, 2, 3], 3)
    ([3, 3, 2], [1, 3, 2])
    """
    library = library_of(x)
    xp, dtype = library.xp, library.dtype_name(x.dtype)
    if 0 in x.shape or k == 0:
        values = xp.zeros_like(x[..., :k])
        return values, xp.astype(values, library.arange(0, x).dtype)
    # Not every library sorts in descending order, and each has its own place for NaN.
    keys = xp.flip(library.cast(x, library.dtypes["float32"]) if dtype in HALVES else x, axis=-1)
    if dtype in FLOATS:
        nan = xp.isnan(keys)
        keys = xp.where(nan, math.inf, xp.where(keys == 0, 0.0, keys))
    order = xp.argsort(keys, axis=-1, stable=True)
    if dtype in FLOATS:
        last = xp.astype(xp.take_along_axis(nan, order, axis=-1), xp.int8)
        order = xp.take_along_axis(order, xp.argsort(last, axis=-1, stable=True), axis=-1)
    indices = x.shape[-1] - 1 - xp.flip(order[..., -k:], axis=-1)
    return xp.take_along_axis(x, indices, axis=-1), indices
