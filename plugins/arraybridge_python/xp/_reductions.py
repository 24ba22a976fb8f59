"""Functions of whole lanes: sums, extremes, moments, running totals and differences."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from typing import Any

from arraybridge import ShapeError

from . import _dtypes, _real
from ._array import Array, require
from ._dtypes import UNSIGNED, Data, DType, choose, int64, uint64
from ._layout import Axes, as_axes, as_axis, from_lanes, lanes, resized, sole_axis
from ._manipulation import concat
from ._promotion import astype


def _reduce(
    function: Callable[[Data], Any], x: Array, axis: Axes, keepdims: bool, dtype: DType
) -> Array:
    axes = as_axes(axis, x.ndim)
    data = list(map(function, lanes(x.data, x.shape, tuple(sorted(axes)))))
    shape = [
        1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes
    ]
    return Array(dtype.fit(data), tuple(shape), dtype)


def _accumulator(name: str, x: Array, dtype: DType | None) -> Array:
    """``x`` in the dtype of its sum or product: by default, integers get 64 bits."""
    require(name, x, "bool", "int", "real", "complex")
    widest = uint64 if x.dtype in UNSIGNED else int64
    dtype = choose(dtype, widest if x.dtype.kind in ("bool", "int") else x.dtype)
    x = astype(x, dtype, copy=False)
    require(name, x, "int", "real", "complex")
    return x


def _complex_total(lane: Data, divisor: float = 1) -> complex:
    real, imag = [z.real for z in lane], [z.imag for z in lane]
    return complex(_real.total(real, divisor), _real.total(imag, divisor))


def _wrapping_product(a: int, b: int) -> int:
    return a * b % 2**64


_TOTALS: dict[str, Callable[..., Any]] = {
    "int": builtins.sum,
    "real": _real.total,
    "complex": _complex_total,
}


def sum(
    x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """The sum, with no error from the order of its terms."""
    x = _accumulator("sum", x, dtype)
    return _reduce(_TOTALS[x.dtype.kind], x, axis, keepdims, x.dtype)


def prod(
    x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """The product."""
    x = _accumulator("prod", x, dtype)
    times = _wrapping_product if x.dtype.kind == "int" else operator.mul
    one = x.dtype.cast([1], "int")
    return _reduce(lambda lane: reduce(times, lane or one), x, axis, keepdims, x.dtype)


def mean(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The mean; NaN of nothing."""
    require("mean", x, "real", "complex")
    total = _TOTALS[x.dtype.kind]
    return _reduce(lambda lane: total(lane, len(lane)), x, axis, keepdims, x.dtype)


def _variance(lane: Data, correction: float) -> float:
    if not lane or len(lane) <= correction:
        return math.nan
    centre = _real.total(lane, len(lane))
    deviations = [value - centre for value in lane]
    drift = _real.total(deviations, len(lane))  # what rounding took from the mean
    return _real.total([(d - drift) * (d - drift) for d in deviations], len(lane) - correction)


def var(
    x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The sum of squared deviations from the mean, over ``count - correction``."""
    require("var", x, "real")
    return _reduce(lambda lane: _variance(lane, correction), x, axis, keepdims, x.dtype)


def std(
    x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The square root of `var`."""
    require("std", x, "real")
    return _reduce(lambda lane: math.sqrt(_variance(lane, correction)), x, axis, keepdims, x.dtype)


def _extreme(
    pick: Callable[[Data], Any], x: Array, axis: Axes, keepdims: bool, *, position: bool = False
) -> Array:
    """The largest or smallest item of each lane, or its first position. NaN beats any number."""
    name = f"arg{pick.__name__}" if position else pick.__name__
    require(name, x, "int", "real")
    if 0 in (x.shape[i] for i in as_axes(axis, x.ndim)):
        raise ShapeError(f"{name} over an empty axis of shape {x.shape} has no value")

    def extreme(lane: Data) -> Any:
        # A sum is the quickest way to rule NaN out.
        nans = list(filter(math.isnan, lane)) if math.isnan(builtins.sum(lane)) else []
        best = nans[0] if nans else pick(lane)
        return lane.index(best) if position else best

    return _reduce(extreme, x, axis, keepdims, int64 if position else x.dtype)


def max(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The largest item."""
    return _extreme(builtins.max, x, axis, keepdims)


def min(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The smallest item."""
    return _extreme(builtins.min, x, axis, keepdims)


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The first position of the largest item."""
    return _extreme(builtins.max, x, axis, keepdims, position=True)


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The first position of the smallest item."""
    return _extreme(builtins.min, x, axis, keepdims, position=True)


def all(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether no item is zero."""
    return _reduce(builtins.all, x, axis, keepdims, _dtypes.bool)


def any(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether some item is not zero."""
    return _reduce(builtins.any, x, axis, keepdims, _dtypes.bool)


def count_nonzero(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """How many items are not zero."""
    return _reduce(lambda lane: len(lane) - lane.count(0), x, axis, keepdims, int64)


def _scan(step: Callable[[Any, Any], Any], x: Array, axis: int | None, initial: Data) -> Array:
    axis = sole_axis(axis, x.shape)
    initial = x.dtype.cast(initial, "int")
    rows = ([*initial, *accumulate(lane, step)] for lane in lanes(x.data, x.shape, (axis,)))
    shape = resized(x.shape, axis, x.shape[axis] + len(initial))
    return Array(x.dtype.fit(from_lanes(rows, shape, axis)), shape, x.dtype)


def cumulative_sum(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    """Running sums along an axis."""
    x = _accumulator("cumulative_sum", x, dtype)
    return _scan(operator.add, x, axis, [0] if include_initial else [])


def cumulative_prod(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    """Running products along an axis."""
    x = _accumulator("cumulative_prod", x, dtype)
    times = _wrapping_product if x.dtype.kind == "int" else operator.mul
    return _scan(times, x, axis, [1] if include_initial else [])


def diff(
    x: Array,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Array | None = None,
    append: Array | None = None,
) -> Array:
    """Differences between neighbours along an axis, taken ``n`` times."""
    if n < 0:
        raise ValueError(f"diff: n is {n}; it must not be negative")
    x = concat([part for part in (prepend, x, append) if part is not None], axis=axis)
    before = (slice(None),) * as_axis(axis, x.ndim)
    for _ in range(builtins.min(n, x.shape[axis])):
        x = x[(*before, slice(1, None))] - x[(*before, slice(None, -1))]
    return x
