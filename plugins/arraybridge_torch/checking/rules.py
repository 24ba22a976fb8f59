"""Operators that move, make, add up or order values, in NumPy.

A rule gets the `Roundings` and then every argument of the schema, with a `Ball` for each tensor.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .balls import Ball, Roundings, bilinear, pointwise, size, summed
from .tensors import DTYPES, Host, is_float

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
"""By the operator's name, or by its name and overload."""


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def ball(x: Any) -> Ball:
    return x if isinstance(x, Ball) else Ball(np.asarray(x))


def cast(x: Ball, dtype: Any) -> Ball:
    """To a dtype of torch's or NumPy's. Floating values stay in float64."""
    dtype = x.value.dtype if dtype is None else np.dtype(DTYPES.get(dtype, dtype))
    if dtype.kind not in "biu":
        return Ball(x.value.astype(float, copy=False), x.radius)
    result = pointwise(lambda v: v.astype(dtype), [x])
    if dtype.kind == "b" or not is_float(x.value):
        return result
    defined = (np.iinfo(dtype).min - 1 < x.value) & (x.value < np.iinfo(dtype).max + 1)
    return Ball(result.value, np.where(defined, result.error, np.inf))


def _axes(x: Ball, dim: int | Sequence[int] | None) -> tuple[int, ...]:
    given = [dim] if isinstance(dim, int) else dim or range(x.value.ndim)
    return tuple(axis % x.value.ndim for axis in given) if x.value.ndim else ()


def _checked(index: Ball, count: int) -> Host:
    if index.value.size and not 0 <= index.sure.min() <= index.value.max() < count:
        raise IndexError(f"an index is outside an axis of {count}")
    return index.value


def _full(shape: Sequence[int], value: Any, dtype: Any) -> Ball:
    return cast(ball(value), dtype).moved(lambda v: np.full(shape, v))


for _name, _value in ("zeros", 0.0), ("ones", 1.0):
    RULES[f"{_name}.default"] = lambda r, shape, dtype, *_, v=_value: _full(shape, v, dtype)
    RULES[f"{_name}_like"] = lambda r, x, dtype, *_, v=_value: _full(
        x.value.shape, v, dtype or x.value.dtype
    )
    RULES[f"new_{_name}"] = lambda r, x, shape, dtype, *_, v=_value: _full(
        shape, v, dtype or x.value.dtype
    )

RULES |= {
    "full.default": lambda r, shape, value, dtype, *_: _full(shape, value, dtype),
    "full_like": lambda r, x, v, dtype, *_: _full(x.value.shape, v, dtype or x.value.dtype),
    "new_full": lambda r, x, shape, v, dtype, *_: _full(shape, v, dtype or x.value.dtype),
    "scalar_tensor": lambda r, value, dtype, *_: _full((), value, dtype or float),
    "fill": lambda r, x, value: _full(x.value.shape, value, x.value.dtype),
    "zero": lambda r, x: _full(x.value.shape, 0, x.value.dtype),
    "clone": lambda r, x, *_: x.moved(np.array),
    "_to_copy": lambda r, x, dtype, *_: cast(x.moved(np.array), dtype),
    "copy": lambda r, x, new, *_: cast(ball(new), x.value.dtype).moved(
        lambda v: np.array(np.broadcast_to(v, x.value.shape))
    ),
    "_local_scalar_dense": lambda r, x: x.value.item(),
    "equal": lambda r, a, b: np.array_equal(a.value, b.value),
    "nonzero": lambda r, x: Ball(np.argwhere(x.value)),
    "flip": lambda r, x, dims: x.moved(lambda v: np.array(np.flip(v, dims if v.ndim else None))),
    "roll": lambda r, x, shifts, dims: x.moved(lambda v: np.roll(v, shifts, dims or None)),
    "embedding": lambda r, x, ids, *_: x.moved(lambda v: v[_checked(ids, len(v))]),
    "arange.default": lambda r, end, *rest: _arange(r, 0, end, 1, *rest),
    "arange.start": lambda r, start, end, *rest: _arange(r, start, end, 1, *rest),
}


@rule("arange.start_step")
def _arange(r: Roundings, start: Any, end: Any, step: Any, dtype: Any, *_: object) -> Ball:
    steps = np.arange(max(math.ceil((end - start) / step), 0)) * step
    result = cast(Ball(start + steps), dtype)
    if not is_float(result.value) and (start % 1 or step % 1):
        return Ball(result.value, np.array(np.inf))  # devices cut the fractions at different times
    if not is_float(result.value) or not (r.half or np.any(result.value % 1)):
        return result
    return Ball(result.value, max(4 * r.u, r.half) * (abs(start) + np.abs(steps)))


@rule("cat")
def _cat(r: Roundings, parts: list[Ball], dim: int) -> Ball:
    parts = [x for x in parts if x.value.shape != (0,)] or parts[:1]
    dim = dim if parts[0].value.shape != (0,) else 0
    exact = all(x.radius is None for x in parts)
    radius = None if exact else np.concatenate([x.error for x in parts], dim)
    return Ball(np.concatenate([x.value for x in parts], dim), radius)


def _subscript(indices: list[Ball | None]) -> tuple[Any, ...]:
    given: list[Any] = [slice(None) if i is None else i.sure for i in indices]
    return tuple(i.astype(bool) if getattr(i, "dtype", 0) == np.uint8 else i for i in given)


@rule("index.Tensor _unsafe_index.Tensor")
def _index(r: Roundings, x: Ball, indices: list[Ball | None]) -> Ball:
    return x.moved(lambda v: np.array(v[_subscript(indices)]))


@rule("index_select.default")
def _index_select(r: Roundings, x: Ball, dim: int, index: Ball) -> Ball:
    if not x.value.ndim:
        return x.moved(np.array)
    return x.moved(lambda v: np.take(v, _checked(index, v.shape[dim]).reshape(-1), dim))


def _along(x: Host, dim: int, index: Ball) -> Host:
    """The values that ``gather`` reads."""
    x = np.atleast_1d(x)
    if not index.value.size:
        return np.zeros(index.value.shape, x.dtype)
    at = np.atleast_1d(_checked(index, x.shape[dim]))
    grid: list[Host] = list(np.indices(at.shape, sparse=True))
    grid[dim] = at
    return x[tuple(grid)].reshape(index.value.shape)


RULES["gather.default"] = lambda r, x, dim, index, *_: x.moved(lambda v: _along(v, dim, index))


def _placed(r: Roundings, x: Ball, pick: Callable[[Host], Host], new: Ball, add: bool) -> Ball:
    """Write or add ``new`` at the places of ``x`` that ``pick`` would read."""
    places = np.asarray(pick(np.arange(x.value.size).reshape(x.value.shape)))
    new = cast(new, x.value.dtype).moved(
        lambda v: np.broadcast_to(v.reshape(v.shape[max(v.ndim - places.ndim, 0) :]), places.shape)
    ).moved(np.ravel)  # fmt: skip
    touched, which, counts = np.unique(places.ravel(), return_inverse=True, return_counts=True)
    value, radius = np.array(x.value, order="C"), np.zeros(x.value.shape)
    if x.radius is not None:
        radius[...] = x.radius
    values, radii = value.reshape(-1), radius.reshape(-1)
    if add:
        total = np.bincount(which, size(new.value), len(touched)) + size(values[touched])
        np.add.at(values, touched[which], new.value)
        radii[touched] += np.bincount(which, new.error, len(touched))
        # Each term is added to the result itself, in its own dtype and in any order.
        radii[touched] += max(r.u, r.half) * counts * total * is_float(value)
    else:
        values[touched[which]], radii[touched[which]] = new.value, new.error
        # Of several values for one place, any may be the one that stays.
        radii[touched[which[(counts[which] > 1) & (values[touched[which]] != new.value)]]] = np.inf
    return Ball(value, radius)


@rule("index_put.default _unsafe_index_put _index_put_impl")
def _index_put(r: Roundings, x: Ball, at: list[Any], new: Ball, add: bool, *_: object) -> Ball:
    return _placed(r, x, lambda v: v[_subscript(at)], new, add)


@rule("scatter.src scatter.value")
def _scatter(r: Roundings, x: Ball, dim: int, index: Ball, new: Any, add: bool = False) -> Ball:
    if not index.value.size:
        return x.moved(np.array)
    new = ball(new).moved(
        lambda v: v[tuple(map(slice, index.value.shape or (1,)))] if v.ndim else v
    )
    return _placed(r, x, lambda v: _along(v, dim, index), new, add)


RULES["scatter_add.default"] = lambda *arguments: _scatter(*arguments, add=True)


def _for_sum(r: Roundings, x: Ball, dtype: Any) -> Ball:
    if dtype is None:
        return x if is_float(x.value) else cast(x, np.int64)
    x = cast(x, dtype)
    # Terms of another dtype are rounded to the result's first.
    exact = not is_float(x.value) or np.array_equal(x.value.astype(r.dtype), x.value)
    return x if exact else x.rounded(max(r.u, r.half))


@rule("sum.dim_IntList")
def _sum(r: Roundings, x: Ball, dim: Any, keep: bool, dtype: Any) -> Ball:
    return summed(lambda v: v.sum(_axes(x, dim), keepdims=keep), _for_sum(r, x, dtype), r.u)


@rule("mean.dim")
def _mean(r: Roundings, x: Ball, dim: Any, keep: bool, dtype: Any) -> Ball:
    count = math.prod(x.value.shape[axis] for axis in _axes(x, dim))
    return _sum(r, x, dim, keep, dtype).moved(lambda v: v / count).rounded(2 * r.u)


@rule("var.correction")
def _variance(r: Roundings, x: Ball, dim: Any, correction: float | None, keep: bool) -> Ball:
    axes = _axes(x, dim)
    count = math.prod(x.value.shape[axis] for axis in axes)
    # A running mean is rounded at each step, which is as if the values had moved.
    centred = Ball(x.value - x.value.sum(axes, keepdims=True) / count, x.rounded(4 * r.u).radius)
    squares = _sum(r, pointwise(np.square, [centred]), dim, keep, None)
    freedom = max(count - (1 if correction is None else correction), 0)
    return squares.moved(lambda v: v / freedom).rounded(4 * r.u)


@rule("cumsum.default")
def _cumsum(r: Roundings, x: Ball, dim: int, dtype: Any) -> Ball:
    return summed(lambda v: v.cumsum(dim) if v.ndim else v + 0, _for_sum(r, x, dtype), r.u)


def _extreme(reduce: Callable[..., Any]) -> Rule:
    def extreme(r: Roundings, x: Ball, dim: Any = None, keep: bool = False) -> Ball:
        def of(v: Host) -> Host:
            return np.asarray(reduce(v, _axes(x, dim), keepdims=keep))

        value = of(x.value)
        if x.radius is None:
            return Ball(value)
        if value.dtype == bool:
            return Ball(value, np.max(x.error, _axes(x, dim), keepdims=keep, initial=0))
        moves = [np.abs(of(x.value + sign * x.radius) - value) for sign in (1, -1)]
        return Ball(value, np.nan_to_num(np.fmax(*moves), posinf=np.inf))

    return extreme


@rule("mm.default bmm.default mv dot")
def _product(r: Roundings, a: Ball, b: Ball) -> Ball:
    return bilinear(np.matmul, a, b, a.value.shape[-1], r.u)


RULES |= {
    "sum.default": lambda r, x, dtype: _sum(r, x, None, False, dtype),
    "mean.default": lambda r, x, dtype: _mean(r, x, None, False, dtype),
    **dict.fromkeys(("amax", "max.default"), _extreme(np.max)),
    **dict.fromkeys(("amin", "min.default"), _extreme(np.min)),
    **dict.fromkeys(("any.default", "any.dim"), _extreme(np.any)),
    **dict.fromkeys(("all.default", "all.dim"), _extreme(np.all)),
}


def _ordered(x: Ball, dim: int, descending: bool, at: Any, keep: bool = True) -> tuple[Ball, Ball]:
    """Some places of the stable order, in which NaN is largest, and their indices."""
    values = np.atleast_1d(x.value)
    if descending:
        order = values.shape[dim] - 1 - np.flip(np.flip(values, dim).argsort(dim, stable=True), dim)
    else:
        order = values.argsort(dim, stable=True)
    return _picked(x, dim, np.take(order, np.arange(values.shape[dim])[at], dim), keep)


def _picked(x: Ball, dim: int, indices: Host, keep: bool) -> tuple[Ball, Ball]:
    def shaped(v: Host) -> Host:
        return np.array(v.reshape(()) if not x.value.ndim else v if keep else v.squeeze(dim))

    value = np.take_along_axis(np.atleast_1d(x.value), indices, dim)
    if x.radius is None:
        return Ball(shaped(value)), Ball(shaped(indices))
    error = np.atleast_1d(x.error).max(dim, keepdims=True, initial=0)
    return Ball(value, error).moved(shaped), Ball(indices, error).moved(shaped)


def _best(find: Callable[..., Any]) -> Rule:
    def best(r: Roundings, x: Ball, dim: int | None, keep: bool) -> tuple[Ball, Ball]:
        if dim is None:
            shape = (1,) * x.value.ndim * keep
            both = best(r, x.moved(np.ravel), 0, True)
            return both[0], both[1].moved(lambda v: v.reshape(shape))
        return _picked(x, dim, find(np.atleast_1d(x.value), dim, keepdims=True), keep)

    return best


RULES |= {
    "max.dim": _best(np.argmax),
    "min.dim": _best(np.argmin),
    "argmax": lambda *arguments: _best(np.argmax)(*arguments)[1],
    "argmin": lambda *arguments: _best(np.argmin)(*arguments)[1],
    "sort.default": lambda r, x, dim, down: _ordered(x, dim, down, slice(None)),
    "sort.stable": lambda r, x, stable, dim, down: _ordered(x, dim, down, slice(None)),
    "topk": lambda r, x, k, dim, largest, _: _ordered(x, dim, largest, slice(k)),
    "kthvalue.default": lambda r, x, k, dim, keep: _ordered(x, dim, False, [k - 1], keep),
}
