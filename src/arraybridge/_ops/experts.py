"""The product of a mixture of experts."""

import math
from collections.abc import Callable

import numpy as np

from .._backends.registry import library_of
from .._base.dtypes import HALVES
from .._base.types import Array, Shaped
from .._calls.definition import Work
from .._calls.operation import operation
from .._calls.shapes import ShapeError, count, differ, tidy, unknown
from .indices import check_indices, safe_indices
from .linear import product_cost

_Product = Callable[[Array, Array], Array]


def _check(x: Shaped, weights: Shaped, experts: Shaped) -> None:
    shape, stack, given = x.shape, weights.shape, experts.shape
    if len(stack) != 3 or unknown(stack[0]):
        fault = "weights must be (experts, in, out) with a known number of experts"
    elif not shape or differ(shape[-1], stack[1]):
        fault = f"the weights take rows of width {stack[1]}"
    elif len(given) != len(shape) - 1 or any(map(differ, given, shape)):
        fault = "there must be one expert for each row of x"
    elif stack[0] == 0 and 0 not in given:
        raise IndexError("expert_linear: the weights hold no expert")
    else:
        return
    raise ShapeError(
        f"expert_linear: x, weights and experts have shapes {tidy(shape)}, {tidy(stack)} and "
        f"{tidy(given)}, but {fault}"
    )


def _check_experts(x: Array, weights: Array, experts: Array) -> None:
    fault = "expert_linear: expert {} is outside the weights, whose experts run from 0 to {}"
    check_indices(fault, experts, weights.shape[0])


def _cost(x: Shaped, weights: Shaped, experts: Shaped) -> Work:
    most_read = count((min(count(experts.shape), weights.shape[0]), *weights.shape[1:]))
    work = product_cost((*experts.shape, weights.shape[2]), x.shape[-1])
    return work._replace(read={"weights": most_read})


@operation(
    operands={"x": "float", "weights": "weight", "experts": "index"},
    widens=False,
    check=_check,
    check_values=_check_experts,
    shape=lambda x, weights, experts: (*experts.shape, weights.shape[2]),
    cost=_cost,
    proof=f"{__name__}_proof:EXPERT_LINEAR",
)
def expert_linear(x: Array, weights: Array, experts: Array) -> Array:
    """Multiply each row by the matrix of its own expert: ``x[i] @ weights[experts[i]]``.

    Shapes: x ``(..., in)``, weights ``(experts, in, out)``, experts ``(...)`` -> ``(..., out)``.
    The cost follows the rows and the experts that they choose. An expert outside the weights
    raises `IndexError`. Where experts cannot be read without a stall, its row is NaN instead.

    >>> expert_linear([[1, 2], [3, 4]], [[[1], [1]], [[10], [0]]], [1, 0])
    [[10.0], [7.0]]
    """
    library = library_of(x)
    xp, shape, rows = library.xp, (*experts.shape, weights.shape[2]), math.prod(experts.shape)
    if 0 in shape or 0 in x.shape:
        return xp.zeros(shape, dtype=x.dtype, device=library.backend.device_like(x))
    halves = all(library.dtype_name(a.dtype) in HALVES for a in (x, weights))
    wide = library.dtypes["float32"] if halves else x.dtype

    def product(rows: Array, matrix: Array) -> Array:
        return xp.matmul(library.cast(rows, wide), library.cast(matrix, wide))

    ids, good = safe_indices(xp.reshape(experts, (rows,)), weights.shape[0])
    order = xp.argsort(ids)
    x, ids = xp.take(xp.reshape(x, (rows, x.shape[-1])), order, axis=0), xp.take(ids, order)
    result = (_by_expert if library.backend.readable(ids) else _by_tile)(product, x, weights, ids)
    result = xp.take(result, xp.argsort(order), axis=0)
    return xp.reshape(xp.where(good[:, None], result, math.nan), shape)


def _by_expert(product: _Product, x: Array, weights: Array, ids: Array) -> Array:
    """One product for each run of equal ids, which are sorted."""
    library = library_of(x)
    runs = np.unique(library.backend.to_numpy(ids), return_index=True, return_counts=True)
    return library.xp.concat(
        [product(x[at : at + n, :], weights[e, ...]) for e, at, n in np.transpose(runs).tolist()]
    )


def _by_tile(product: _Product, x: Array, weights: Array, ids: Array) -> Array:
    """The same with no value read: each run is padded to whole tiles, of which few can be needed.

    That at most doubles the arithmetic, and copies one matrix at a time.
    """
    library, rows, experts = library_of(x), x.shape[0], weights.shape[0]
    xp, height = library.xp, -(-rows // experts)
    tiles = (rows + min(rows, experts) * (height - 1)) // height
    row = library.arange(rows, x)
    place = (row - xp.searchsorted(ids, ids)) % height
    tile = xp.searchsorted(xp.sort(xp.where(place == 0, row, rows)), row, side="right") - 1
    slot, slots = tile * height + place, library.arange(tiles * height, x)
    source = xp.searchsorted(slot, slots) % rows
    padded = xp.where(
        xp.equal(xp.take(slot, source), slots)[:, None], xp.take(x, source, axis=0), 0.0
    )
    chosen = xp.take(ids, source[::height])
    parts = [
        product(
            padded[t * height : (t + 1) * height, :],
            xp.take(weights, chosen[t : t + 1], axis=0)[0, ...],
        )
        for t in range(tiles)
    ]
    return xp.take(xp.concat(parts), slot, axis=0)
