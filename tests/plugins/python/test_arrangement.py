"""Indexing, rearranging, reducing, sorting and multiplying, against array-api-strict and NumPy."""

import math

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from arraybridge_python import xp

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
shapes = hnp.array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=4)
filled_shapes = hnp.array_shapes(min_dims=1, max_dims=4, max_side=4)


def counting(shape):
    return np.arange(math.prod(shape)).reshape(shape)


def assert_same(got, expected):
    if isinstance(expected, tuple):
        for one, other in zip(got, expected, strict=True):
            assert_same(one, other)
    else:
        np.testing.assert_array_equal(np.asarray(got), np.asarray(expected), strict=True)


def agree(call, *hosts):
    assert_same(call(xp, *map(xp.asarray, hosts)), call(strict, *map(strict.asarray, hosts)))


def check_index(shape, key):
    host = counting(shape)
    x = xp.asarray(host)
    ours = tuple(xp.asarray(part) if isinstance(part, np.ndarray) else part for part in key)
    assert_same(x[ours], host[key])
    x[ours] = -x[ours] - 1
    host[key] = -host[key] - 1
    assert_same(x, host)


@settings(quick, max_examples=150)
@given(shapes, st.data())
def test_basic_indexing(shape, data):
    key = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    check_index(shape, key if isinstance(key, tuple) else (key,))


@settings(quick, max_examples=100)
@given(filled_shapes, st.data())
def test_arrays_among_slices(shape, data):
    key = data.draw(hnp.integer_array_indices(shape))
    others = st.sampled_from([0, -1, slice(None), slice(None, None, -2)])
    check_index(shape, tuple(data.draw(st.just(part) | others) for part in key))


@quick
@given(shapes, st.data())
def test_masks(shape, data):
    start = data.draw(st.integers(0, len(shape)))
    stop = data.draw(st.integers(start, len(shape)))
    check_index(shape, (*[slice(None)] * start, data.draw(hnp.arrays(bool, shape[start:stop]))))


@quick
@given(shapes, st.data())
def test_rearranging(shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    axes = data.draw(hnp.valid_tuple_axes(len(shape)))
    order = tuple(data.draw(st.permutations(range(len(shape)))))
    n = data.draw(st.integers(0, 3))
    for call in (
        lambda ns, x: ns.permute_dims(x, order),
        lambda ns, x: ns.moveaxis(x, axes, order[: len(axes)]),
        lambda ns, x: ns.flip(x, axis=axes),
        lambda ns, x: ns.roll(x, n, axis=axis),
        lambda ns, x: ns.roll(x, -n),
        lambda ns, x: ns.repeat(x, n, axis=axis),
        lambda ns, x: ns.repeat(x, ns.arange(shape[axis]), axis=axis),
        lambda ns, x: ns.tile(x, (n, 2)),
        lambda ns, x: ns.concat([x, ns.repeat(-x, n, axis=axis)], axis=axis),
        lambda ns, x: ns.concat([x, -x], axis=None),
        lambda ns, x: ns.stack([x, -x], axis=axis),
        lambda ns, x: ns.unstack(x, axis=axis),
        lambda ns, x: ns.squeeze(ns.expand_dims(x, axis=(0, -1)), axis=0),
        lambda ns, x: ns.broadcast_to(x[..., None], (n, *shape, 2)),
        lambda ns, x: ns.reshape(x, (-1,)),
        lambda ns, x: ns.take(x, -1 - ns.arange(shape[axis]), axis=axis),
        lambda ns, x: ns.tril(x[None, ...], k=n - 2),
        lambda ns, x: ns.triu(x[None, ...], k=n - 2),
        lambda ns, x: ns.meshgrid(*map(ns.arange, shape)),
        lambda ns, x: ns.eye(shape[0], shape[-1], k=n - 2),
    ):
        agree(call, counting(shape))


@quick
@given(shapes, st.sampled_from(["int8", "uint64", "float32", "float64"]), st.data())
def test_lanes(shape, dtype, data):
    # Small whole numbers make every sum and product exact, so results must be equal.
    values = [0, 1, 2, 1, -1, np.nan] if "float" in dtype else [0, 1, 3, 127]
    x = data.draw(hnp.arrays(dtype, shape, elements=st.sampled_from(values), fill=st.nothing()))
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    axes = data.draw(st.none() | hnp.valid_tuple_axes(len(shape)))
    keep = data.draw(st.booleans())

    def results(ns, x):
        for name in ["sum", "prod", "all", "any", "count_nonzero"] + ["max", "min"] * bool(x.size):
            yield getattr(ns, name)(x, axis=axes, keepdims=keep)
        for name in ["argmax", "argmin"] * bool(x.size):
            yield getattr(ns, name)(x, axis=axis, keepdims=keep)
        yield ns.cumulative_sum(x, axis=axis, include_initial=keep)
        yield ns.cumulative_prod(x, axis=axis, include_initial=keep)
        yield ns.diff(x, axis=axis, n=2, prepend=x)
        yield ns.argsort(x, axis=axis, descending=keep)
        yield ns.sort(x, axis=axis, descending=keep)
        yield ns.searchsorted(ns.sort(ns.reshape(x, (-1,))), x, side="left" if keep else "right")
        yield ns.where(x > 1, x, 5)
        yield from ns.nonzero(x)
        yield from ns.unique_all(x)

    agree(lambda ns, x: tuple(results(ns, x)), x)
    found = xp.isin(xp.asarray(x), xp.asarray(x[:1]), invert=keep)
    assert_same(found, np.isin(x, x[:1], invert=keep))  # array-api-strict 2.6 ignores invert


@quick
@given(hnp.arrays(float, (3, 5), elements=st.floats(-100, 100)), st.sampled_from([0, 1, None]))
def test_moments(x, axis):
    for name, options in ("mean", {}), ("var", {"correction": 1}), ("std", {}):
        got = getattr(xp, name)(xp.asarray(x), axis=axis, **options)
        np.testing.assert_allclose(got, getattr(np, name)(x, axis=axis, **options), atol=1e-11)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("sum", [1e100, 1.0, -1e100], 1.0),
        ("sum", [1e308, 1e308, -1e308], 1e308),
        ("sum", [1e308, 1e308], math.inf),
        ("sum", [1e308, 1e308, math.inf, -math.inf], math.nan),
        ("mean", [1e308, 1e308], 1e308),
        ("mean", [], math.nan),
        ("var", [0.1] * 3, 0.0),
        ("var", [2.0**53, 2.0**53 + 2], 1.0),
        ("std", [1.0, math.inf], math.nan),
        ("max", [math.inf, -math.inf], math.inf),
    ],
)
def test_hard_reductions(name, values, expected):
    assert repr(float(getattr(xp, name)(xp.asarray(values)))) == repr(expected)


@settings(quick, max_examples=80)
@given(
    hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=3),
    st.sampled_from(["int8", "uint64", "float32", "complex128"]),
)
def test_products(shapes, dtype):
    unit = 1 + 2j if dtype == "complex128" else 1
    a, b = ((counting(shape) * 7 % 100 * unit).astype(dtype) for shape in shapes.input_shapes)
    agree(lambda ns, a, b: a @ b, a, b)
    agree(lambda ns, a, b: ns.tensordot(a, b, axes=([-1], [max(b.ndim - 2, 0)])), a, b)
    agree(lambda ns, a: ns.vecdot(a, ns.stack([a, a * a])), a)


@pytest.mark.parametrize("arguments", [(5,), (5, 0, -2), (0.5, 3), (0, 1, 0.25), (3, 1)])
def test_arange(arguments):
    agree(lambda ns: ns.arange(*arguments))


@pytest.mark.parametrize("arguments", [(0, 1, 5), (2, 2, 1), (1j, 4, 3), (0, 1, 0)])
def test_linspace(arguments):
    agree(lambda ns: ns.linspace(*arguments))
