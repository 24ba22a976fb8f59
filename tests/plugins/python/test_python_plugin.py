"""The backend as arraybridge uses it: lists, the matmul shortcut and the kernel."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import arraybridge as ab
from arraybridge_python import xp
from arraybridge_python._small_matmul import small_matmul

DRAWS = {
    "float": lambda rng: rng.uniform(-1, 1),
    "int": lambda rng: rng.randint(-(2**26), 2**26),
    "large int": lambda rng: rng.randint(-(2**62), 2**62),
    "mixed": lambda rng: rng.choice([rng.randint(-9, 9), rng.random()]),
}


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize(
    "sizes", [(2, 1, 3), (4, 4, 4), (1, 16, 16), (2, 16, 17), (3, 16, 17), (3, 100, 5), (3, 101, 2)]
)
def test_matmul_of_lists_on_each_side_of_every_threshold(kind, sizes):
    rng, (rows, inner, width) = random.Random(0), sizes
    a = [[DRAWS[kind](rng) for _ in range(inner)] for _ in range(rows)]
    b = [[DRAWS[kind](rng) for _ in range(width)] for _ in range(inner)]
    result = small_matmul(a, b)
    assert repr(result) == repr(ab.matmul(a, b, strict=True))
    if "int" in kind:
        assert result == (np.array(a) @ np.array(b)).tolist()
    else:
        np.testing.assert_allclose(result, np.array(a) @ np.array(b), rtol=0, atol=1e-12)


def outcome(a, b, **options):
    try:
        return repr(ab.matmul(a, b, **options))
    except (TypeError, ValueError, OverflowError) as error:
        return repr(error)


items = st.sampled_from(
    [0, 3, -2, 0.5, -0.0, 1e308, math.inf] * 4
    + [math.nan, True, 2**53 + 1, 2**62, 2**63, 1j, np.float32(0.1), "1", None, [1]]
)
pairs = st.lists(items, min_size=2, max_size=2)
rows = st.one_of(pairs, pairs.map(list), pairs.map(tuple), st.lists(items, max_size=3))
matrices = st.lists(rows, min_size=2, max_size=2)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(matrices, matrices)
def test_the_shortcut_never_changes_the_outcome(a, b):
    assert outcome(a, b) == outcome(a, b, strict=True)


def test_integer_products_wrap_as_int64():
    for a in [[2**62, 2**62]], [[2**26] * 2048]:
        b = [[item] for item in a[0]]
        assert ab.matmul(a, b) == (np.array(a) @ np.array(b)).tolist()


def test_gelu_kernel_keeps_the_far_tail():
    assert ab.explain(ab.gelu, [1.0]) == "gelu on python: python"
    # The normal tail beyond 10 is 7.6198530241605e-24.
    assert ab.gelu([-10.0, 1e308]) == pytest.approx([-7.6198530241605e-23, 1e308], rel=1e-12, abs=0)


def test_transfers():
    host = np.arange(6, dtype="float32").reshape(2, 3).T
    x = ab.to(host, "python")
    assert (ab.target_of(x), ab.namespace(x), x.dtype) == ("python", xp, xp.float32)
    np.testing.assert_array_equal(ab.to(x, "numpy"), host, strict=True)
