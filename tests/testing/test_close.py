import jax.numpy as jnp
import numpy as np
import pytest
import torch

import arraybridge as ab
from arraybridge.testing import assert_close

NAN, INF = float("nan"), float("inf")


def test_any_two_targets_compare():
    values = [[0.1, NAN], [-INF, 2.0]]
    assert_close(torch.tensor(values, requires_grad=True), jnp.array(values))
    assert_close(torch.tensor(values).bfloat16(), jnp.array(values, "bfloat16"))
    assert_close(ab.to(values, "python"), np.array(values))
    assert_close(values, torch.tensor(values))
    assert_close(np.float32(0.1), 0.1)
    assert_close((1, 2), np.uint8([1, 2]))
    assert_close(np.zeros((0, 3)), torch.zeros(0, 3).double())


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (np.ones(3), 1.0, r"shapes differ: actual is \(3,\), expected is \(\)"),
        (np.ones(3), torch.ones(3), "dtypes differ: actual is float64, expected is float32"),
        (np.float32([1, 1.0001, 1]), [1, 1, 1], r"1 of 3 elements .* at \[1\]: actual 1.0001"),
        (np.float64([1 + 1e-9]), np.float64([1]), "1 of 1"),
        (np.int64([2**53 + 1]), np.int64([2**53]), "actual 9007199254740993"),
        (np.uint8([0]), np.uint8([255]), "off by 255"),
        ([True], [False], "1 of 1"),
        ([9.0, NAN], [1.0, 1.0], r"2 of 2 .* at \[1\]"),
        ([1.0], [INF], "expected inf"),
        ([-INF], [INF], "expected inf"),
        ([1j], [-1j], "off by 2"),
    ],
)
def test_differences_are_named(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, expected)


def test_options():
    assert_close(np.float16([0.1]), np.float64([0.1]), check_dtype=False)
    assert_close([1.05], [1.0], rtol=0.1)
    assert_close([3], [1], atol=2)
    with pytest.raises(AssertionError):
        assert_close([NAN], [NAN], equal_nan=False)
    with pytest.raises(ValueError, match="at least 0"):
        assert_close([1.0], [1.0], rtol=NAN)


@pytest.mark.parametrize("kind", [tuple, list])
def test_arrays_in_a_sequence_keep_their_dtypes(kind):
    with pytest.raises(AssertionError, match="item 0: dtypes differ"):
        assert_close(kind([np.float16([1])]), kind([np.float32([1.0009])]))
    with pytest.raises(AssertionError, match="dtypes differ"):
        assert_close(np.float32([[[1]]]), kind([[torch.ones(1).half()]]))
    with pytest.raises(AssertionError, match="actual has 1 items, expected 2"):
        assert_close(kind([np.ones(1)]), kind([np.ones(1)] * 2))
    assert_close(kind([np.ones(2), torch.arange(3)]), ([1, 1], np.arange(3)))
