"""The backend as arraybridge uses it: lists and the kernel."""

import random

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import arraybridge as ab
from arraybridge_python import xp

DRAWS = {
    "float": lambda rng: rng.uniform(-1, 1),
    "int": lambda rng: rng.randint(-(2**26), 2**26),
    "large int": lambda rng: rng.randint(-(2**27), 2**27),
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
    result = ab.matmul(a, b)
    if "int" in kind:
        assert result == (np.array(a) @ np.array(b)).tolist()
    else:
        np.testing.assert_allclose(result, np.array(a) @ np.array(b), rtol=0, atol=1e-12)


integers = st.builds(lambda n, shift: n << shift, st.integers(-4, 4), st.integers(0, 62))
rows = st.lists(integers, min_size=3, max_size=3)


@given(rows, rows)
@example([2**62, 0, 0], [4, 0, 0])
@example([2**62, 4, 2**62], [2**62, 2**62, -(2**62)])
@example([2**62, 2**62 - 1, 0], [1, 1, 0])
def test_integers_in_lists_multiply_exactly_or_raise(a, b):
    terms = [x * y for x, y in zip(a, b, strict=True)]
    try:
        assert ab.matmul([a], [[y] for y in b]) == [[sum(terms)]]
    except OverflowError:
        assert max(sum(map(abs, terms)), *map(abs, a + b)) > 2**62


def test_gelu_kernel_keeps_the_far_tail():
    assert ab.explain(ab.gelu, [1.0]) == "gelu on python: python"
    # The normal tail beyond 10 is 7.6198530241605e-24.
    assert ab.gelu([-10.0, 1e308]) == pytest.approx([-7.6198530241605e-23, 1e308], rel=1e-12, abs=0)


def test_transfers():
    host = np.arange(6, dtype="float32").reshape(2, 3).T
    x = ab.to(host, "python")
    assert (ab.target_of(x), ab.namespace(x), x.dtype) == ("python", xp, xp.float32)
    np.testing.assert_array_equal(ab.to(x, "numpy"), host, strict=True)
