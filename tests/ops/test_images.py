"""The operations on images against torch's, whose shapes and values they promise."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

import arraybridge as ab
from arraybridge._proofs import judge

each_example = settings(derandomize=True, deadline=None, max_examples=40)


def per_axis(data, axes, low, high):
    return data.draw(st.tuples(*[st.integers(low, high)] * axes))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def assert_like_torch(op, theirs, *args, **options):
    """The body, the kernels, the shape rule and the reference agree with torch, or all refuse."""
    tensors = [torch.tensor(x) if isinstance(x, np.ndarray) else x for x in args]
    try:
        due = theirs(*tensors, **options).numpy()
    except RuntimeError:
        with pytest.raises(ab.ShapeError) as refusal:
            op(*args, **options)
        assert str(args[0].shape) in str(refusal.value)
        return
    for result in (op(*args, **options), op(*tensors, **options), op.body(*args, **options)):
        np.testing.assert_allclose(np.asarray(result, float), due, 1e-11, 1e-11, strict=True)
    assert judge(op, args, options, due).reason == ""
    assert op.shape(*args, **options) == due.shape


@each_example
@given(st.data(), st.integers(1, 3), st.booleans())
def test_conv(data, axes, has_bias):
    batch, groups, inputs, outputs = per_axis(data, 4, 1, 3)
    x = normal(batch, groups * inputs, *per_axis(data, axes, 1, 9))
    weight = normal(groups * outputs, inputs, *per_axis(data, axes, 1, 4))
    assert_like_torch(
        ab.conv, getattr(functional, f"conv{axes}d"), x, weight,
        normal(len(weight)) if has_bias else None, groups=groups, stride=per_axis(data, axes, 1, 3),
        padding=per_axis(data, axes, 0, 3), dilation=per_axis(data, axes, 1, 2),
    )  # fmt: skip


@pytest.mark.parametrize("op", [ab.max_pool, ab.avg_pool])
@each_example
@given(st.data(), st.integers(1, 3), st.sampled_from([0.5, np.nan, -np.inf]))
def test_pools(op, data, axes, special):
    size = per_axis(data, axes, 1, 6)
    # torch wants more of three axes: that a window fit without its padding.
    x = normal(2, 2, *per_axis(data, axes, 6 if axes == 3 else 1, 9))
    x.flat[::11] = special
    padding = tuple(data.draw(st.integers(0, (n + 1) // 2 if axes == 1 else n // 2)) for n in size)
    stride = data.draw(st.sampled_from([None, 1, per_axis(data, axes, 1, 4)]))
    theirs = getattr(functional, f"{op.name}{axes}d")
    assert_like_torch(op, theirs, x, size, stride=stride, padding=padding)


@each_example
@given(st.data(), st.integers(0, 3), st.booleans(), st.booleans())
def test_norms(data, axes, has_weight, has_bias):
    groups, each = per_axis(data, 2, 1, 3)
    x = normal(2, groups * (each + 1), *per_axis(data, axes, 1, 4))
    mean, variance, weight, bias = normal(4, x.shape[1])
    vectors = weight if has_weight else None, bias if has_bias else None
    assert_like_torch(ab.batch_norm, functional.batch_norm, x, mean, variance**2, *vectors, eps=0.1)
    assert_like_torch(ab.group_norm, functional.group_norm, x, groups, *vectors, eps=0.1)


X, WEIGHT = np.ones((1, 4, 5, 5)), np.ones((6, 2, 3, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ab.conv(X[0], WEIGHT), ab.ShapeError, r"\(4, 5, 5\) and weight \(6, 2, 3, 3\)"),
        (lambda: ab.conv(X, WEIGHT), ab.ShapeError, "with groups=1 takes 2 channels"),
        (lambda: ab.conv(X, WEIGHT, groups=4), ab.ShapeError, "groups=4 does not divide 6"),
        (lambda: ab.conv(X, WEIGHT, groups=2, dilation=3), ab.ShapeError, r"spans \(7, 7\)"),
        (lambda: ab.conv(X, WEIGHT, groups=2.0), TypeError, "groups must be an integer"),
        (lambda: ab.conv(X, WEIGHT, groups=2, padding="same"), TypeError, "padding must be an int"),
        (lambda: ab.max_pool(X, 2, stride=0), ab.ShapeError, "stride must be at least 1"),
        (lambda: ab.max_pool(X, (2, True)), TypeError, "size must be an integer, not True"),
        (lambda: ab.avg_pool(X, 2, padding=2), ab.ShapeError, "over half of the window"),
        (lambda: ab.group_norm(X, 3), ab.ShapeError, r"\(1, 4, 5, 5\), but groups=3"),
        (lambda: ab.batch_norm(X, [0] * 4, [1] * 5), ab.ShapeError, r"and variance \(5,\)"),
    ],
)
def test_an_error_names_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_settings_may_be_lists_and_numpy_integers():
    assert ab.conv(X, WEIGHT, stride=[1, np.int8(2)], groups=np.int64(2)).shape == (1, 6, 3, 2)
    assert ab.max_pool(X, np.int32(2), padding=[1, 0]).shape == (1, 4, 3, 2)


@pytest.mark.parametrize("groups", [1, 4])
def test_the_body_of_conv_never_holds_all_windows(groups):
    x, weight = normal(1, 4, 400, 400), normal(4, 4 // groups, 9, 9)
    tracemalloc.start()
    try:
        result = ab.conv.body(x, weight, groups=groups)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12 * x.nbytes  # all windows would take 78 times x
    due = torch.conv2d(torch.tensor(x[..., :9, :]), torch.tensor(weight), groups=groups)
    np.testing.assert_allclose(result[..., :1, :], due, atol=1e-12)
