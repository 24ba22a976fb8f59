"""Infinities and huge values, through the public calls: right or not finite, and never a crash."""

import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("numba")

import arraybridge as ab

F16, BF16, F32, F64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64


def on_the_kernels(op, *args, **kwargs):
    assert ab.explain(op, *args, **kwargs).endswith(": numba")
    return op(*args, **kwargs)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("dtype", [F16, F32])
def test_an_infinite_query_is_not_mistaken_for_a_masked_one(dtype, queries):
    q, k = np.ones((1, 8, queries, 64), dtype), np.ones((1, 8, 4, 64), dtype)
    q[0, 0, 0, 0] = -np.inf
    result = on_the_kernels(ab.attention, q, k, k)
    assert np.isnan(result[0, 0, 0]).all()
    assert (result.reshape(-1, 64)[1:] == 1).all()


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("every_key", [False, True])
def test_a_score_that_overflows_does_not_hide_its_key(every_key, queries):
    q, k = np.full((8, queries, 64), 2.0**63, F32), np.zeros((8, 2, 64), F32)
    v = np.broadcast_to(F32([[1], [3]]), (8, 2, 1))
    if every_key:
        k[...] = -(2.0**70)
    else:
        k[:, 0] = np.repeat([-(2.0**64), 2.0**64], 32)  # the sum is 0, by way of -inf
    result = on_the_kernels(ab.attention, q, k, v, scale=1.0)
    assert (np.isnan(result) | (result == 2)).all()


def test_a_variance_that_overflows_only_with_eps():
    x = np.zeros((1, 512))
    x[0, 0] = 1.3e154
    largest = np.finfo(F64).max
    expected = 1 / np.sqrt(1 / 512 + largest / 1.3e154 / 1.3e154)
    assert on_the_kernels(ab.rms_norm, x, eps=largest)[0, 0] == pytest.approx(expected, rel=1e-14)


def test_tiny_inputs_keep_their_precision_under_huge_4_bit_scales():
    x, codes = np.full((1, 256), 1.2e-38, F32), np.full((64, 128), 0xFF, np.uint8)
    result = on_the_kernels(ab.quantized_linear, x, codes, np.full((64, 8), 1e30, F32))
    np.testing.assert_allclose(result, 256 * 7 * 1.2e-8, rtol=2e-6)


@pytest.mark.parametrize("op", [ab.softmax, ab.log_softmax], ids=["softmax", "log_softmax"])
@pytest.mark.parametrize("shape", [(2, 1, 64, 1), (1, 4, 1, 1), (1, 1, 1, 1), (64, 1)])
@pytest.mark.parametrize("axis", [-1, -2])
def test_a_mask_that_is_broadcast_along_several_axes(op, shape, axis):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 4, 64, 64), F32)
    where = np.broadcast_to(rng.random(shape) < 0.7, x.shape)
    with np.errstate(all="ignore"):
        weights = np.exp(x.astype(F64)) * where
        expected = np.where(where, weights / weights.sum(axis, keepdims=True), 0)
        expected = expected if op is ab.softmax else np.log(expected)
    np.testing.assert_allclose(on_the_kernels(op, x, axis, where=where), expected, 1e-5)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("dtype", [F64, F32, F16, BF16])
def test_one_row_with_an_infinity_through_a_quantized_layer(dtype, bits):
    layer, x = ab.quantize(ab.Linear(576, 2048, 0), bits=bits), np.ones((1, 576), dtype)
    x[0, 7] = np.inf
    result = on_the_kernels(layer, x)
    assert not np.isfinite(result.astype(F64)).any()
