"""The reference against exact arithmetic, and its bounds against right and wrong results."""

import math
from decimal import Decimal, getcontext
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from arraybridge._proofs import expect, judge
from arraybridge.testing import check
from faults import tf32, without_numba

getcontext().prec = 60
quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)
rng = np.random.default_rng(0)


def doubles(shape, limit):
    return arrays(np.float64, shape, elements=st.floats(-limit, limit, allow_subnormal=False))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def decimals(x):
    return [Decimal(float(value)) for value in x]


def assert_exact(expected, exact):
    """The reference may use up only a small part of the bound."""
    assert expected.judge(np.array(exact, np.float64).reshape(expected.value.shape)).ratio < 0.3


@quick
@given(doubles((2, 9), 1e15), doubles((9, 2), 1e15))
def test_matmul_agrees_with_fractions(a, b):
    exact = [
        float(sum(Fraction(x) * Fraction(y) for x, y in zip(row, column, strict=True)))
        for row in a
        for column in b.T
    ]
    assert_exact(expect("matmul", (a, b), {}), exact)


def test_float64_products_are_taken_in_more_than_float64():
    a, b = np.array([1 + 2.0**-30, -1.0]), np.array([1 - 2.0**-30, 1.0])
    assert expect("matmul", (a, b), {}).value == -(2.0**-60)


@quick
@given(arrays(np.int64, (2, 3)), arrays(np.int64, 3))
def test_integer_matmul_is_exact_and_wraps(a, b):
    exact = [sum(int(x) * int(y) for x, y in zip(row, b, strict=True)) for row in a]
    wrapped = np.array([(n + 2**63) % 2**64 - 2**63 for n in exact])
    assert judge("matmul", (a, b), {}, wrapped).ok
    assert not judge("matmul", (a, b), {}, wrapped ^ 1).ok


@quick
@given(doubles(5, 1000))
def test_softmax_agrees_with_decimals(x):
    total = sum(value.exp() for value in decimals(x))
    arguments = (x, -1), {"where": None}
    assert_exact(expect("softmax", *arguments), [v.exp() / total for v in decimals(x)])
    assert_exact(expect("log_softmax", *arguments), [v - total.ln() for v in decimals(x)])


@quick
@given(doubles(4, 1e3), st.sampled_from([0, 1e12]))
def test_norms_agree_with_decimals(x, mean):
    x = x + mean
    values, eps = decimals(x), Decimal(2) ** -10
    centred = [sum(v - other for other in values) / 4 for v in values]
    for op, row, more in (("layer_norm", centred, (None,)), ("rms_norm", values, ())):
        size = (sum(v * v for v in row) / 4 + eps).sqrt()
        expected = expect(op, (x, None, *more), {"eps": float(eps)}, strict=True)
        assert_exact(expected, [v / size for v in row])


def test_activations_agree_with_the_math_module():
    x = np.linspace(-12, 12, 481)
    gelu = [v * math.erfc(-v / math.sqrt(2)) / 2 for v in x]
    tanh = [v * (1 + math.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))) / 2 for v in x]
    assert_exact(expect("gelu", (x,), {"approximate": False}), gelu)
    assert_exact(expect("gelu", (x,), {"approximate": True}), tanh)
    assert_exact(expect("silu", (x,), {}), [v / (1 + math.exp(-v)) for v in x])


def test_rope_agrees_with_complex_numbers():
    x, positions = rng.standard_normal((3, 8)), np.array([0, 5, 9000])
    turned = x.view(complex) * np.exp(1j * positions[:, None] * 500.0 ** -(np.arange(4) / 4))
    options = {"base": 500.0, "interleaved": True}
    assert_exact(expect("rope", (x, positions), options), turned.view(float))


def test_quantized_weights_are_read_as_documented():
    codes = np.full((1, 16), 0x88, np.uint8)
    codes[0, 2] = 0xF1
    arguments = (np.eye(32, dtype=np.float32), codes, np.float32([[0.5]]), None)
    weights = expect("quantized_linear", arguments, {}).value[:, 0]
    assert {i: w for i, w in enumerate(weights) if w} == {2: -3.5, 18: 3.5}


def run_torch(function, *args, **kwargs):
    return function(*map(torch.from_numpy, args), **kwargs).numpy()


@pytest.mark.parametrize("inner", [576, 3072])
@pytest.mark.parametrize("outlier", [0, 24000])
def test_at_a_models_size_libraries_pass_and_small_faults_do_not(inner, outlier):
    x, weight = normal(32, inner), normal(inner, 256)
    x[:, 3] += outlier
    expected = expect("linear", (x, weight, None), {})
    assert expected.judge(x @ weight).ratio < 0.5
    assert expected.judge(run_torch(torch.matmul, x, weight)).ratio < 0.5
    assert not expected.judge(x @ weight * np.float32(1.0001)).ok
    assert not expected.judge(tf32(x) @ tf32(weight)).ok


@pytest.mark.parametrize("scale", [1, 5, 1e4])
def test_attention_bound_follows_the_scores(scale):
    q, k, v = normal(1, 6, 32, 64) * scale, normal(1, 2, 32, 64) * scale, normal(1, 2, 32, 48)
    expected = expect("attention", (q, k, v), {"mask": None, "causal": True, "scale": 0.125})
    result = run_torch(F.scaled_dot_product_attention, q, k, v, is_causal=True, enable_gqa=True)
    assert expected.judge(result).ratio < 0.5
    assert not expected.judge(result * np.float32(1.0001)).ok


def test_only_strict_judging_refuses_a_rounded_mean():
    x = normal(8, 768) + 40000
    arguments = "layer_norm", (x, None, None), {"eps": 1e-5}
    centred = x - x.mean(-1, keepdims=True)
    result = centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5)
    assert judge(*arguments, result).ok
    assert not judge(*arguments, result, strict=True).ok


def test_past_1e15_an_element_is_right_or_not_finite():
    arguments = "rms_norm", (np.float32([[1e30, -1e30], [2, -2]]),), {"eps": 0.0}
    overflowed = np.float32([[np.nan, np.inf], [1, -1]])
    assert judge(*arguments, overflowed).ok
    assert judge(*arguments, np.float32([[1, -1], [1, -1]])).ok
    assert not judge(*arguments, np.float32([[0, 0], [1, -1]])).ok
    assert not judge(*arguments, overflowed[::-1]).ok
    assert not judge(*arguments, overflowed, strict=True).ok


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_an_infinity_leaves_no_element_unjudged(dtype):
    x, ones = np.array([[np.inf, 1], [1, 2]], dtype), np.ones((2, 2), dtype)
    calls = [("linear", x, ones), ("matmul", ones, x), ("layer_norm", x), ("rms_norm", x)]
    calls += [("gelu", -x), ("silu", x), ("rope", x, np.arange(2)), ("attention", -x, ones, ones)]
    for op, *args in [*calls, ("attention", ones, ones, x)]:
        expected = expect(op, args, {})
        result = np.where(np.isfinite(expected.value), expected.value, np.nan).astype(dtype)
        assert expected.judge(result).ok, op
        result[0, 0] = 7
        assert not expected.judge(result).ok, op


def one_by_one(a, b):
    return np.add.accumulate(a[:, :, None] * b, axis=1)[:, -1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("inner", [300, 1000, 3072, 4096, 8192])
def test_equal_terms_may_pass_through_one_accumulator(dtype, inner):
    constants = np.append(np.random.default_rng(0).uniform(1, 2, 100), 0.1).astype(dtype)
    a, b = np.repeat(constants[:, None], inner, 1), np.ones((inner, 1), dtype)
    assert judge("matmul", (a, b), {}, one_by_one(a, b)).ok


def test_equal_terms_excuse_neither_a_longer_run_nor_narrow_arithmetic():
    a = np.full((1, 32767), 1.1, np.float32)
    assert not judge("matmul", (a, a.T), {}, np.float32([[39665.6]])).ok
    a, b = np.full((1, 4096), 0.1, np.float32), np.ones((4096, 1), np.float32)
    assert not judge("matmul", (a, b), {}, np.float32(tf32(a) @ b.astype(float))).ok
    assert not judge("matmul", (a, b), {}, np.float32(one_by_one(*map(np.float16, (a, b))))).ok


def test_the_reference_works_where_longdouble_is_float64(monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)
    assert expect("silu", (np.ones(1),), {}).value.dtype == np.float64
    with without_numba():
        check("numpy", select="/float64", strict=True, large=False).raise_for_failures()


def test_subnormal_results_may_be_flushed_except_in_float16():
    arguments = {"where": None}
    assert judge("softmax", (np.float32([0, -90]), -1), arguments, np.float32([1, 0])).ok
    assert not judge("softmax", (np.float16([0, -12]), -1), arguments, np.float16([1, 0])).ok


def test_half_precision_rounds_to_nearest():
    a, b = np.array([[1.0, 0.003]], ml_dtypes.bfloat16), np.ones((2, 1), ml_dtypes.bfloat16)
    assert judge("matmul", (a, b), {}, a[:, :1]).ok
    assert not judge("matmul", (a, b), {}, a[:, :1] + a.dtype.type(2**-7)).ok


def test_a_result_past_the_dtype_is_infinite_with_the_right_sign():
    a = np.float16([[300.0]])
    assert judge("matmul", (a, a), {}, np.float16([[np.inf]])).ok
    assert not judge("matmul", (a, a), {}, np.float16([[-np.inf]])).ok
    assert not judge("matmul", (a, a), {}, np.float16([[65504]])).ok


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (np.float32([[0, np.nan]]), "shape (1, 2), not (2,)"),
        (np.float64([0, np.nan]), "dtype float64, not float32"),
        (np.float32([0, 0]), "element [1] is 0.0, not nan"),
        (np.float32([np.nan, np.nan]), "element [0] is nan, not 0.0"),
    ],
)
def test_the_reason_says_what_is_wrong(result, reason):
    verdict = judge("silu", (np.float32([0, np.nan]),), {}, result)
    assert (verdict.ok, verdict.ratio) == (False, math.inf)
    assert reason in verdict.reason
