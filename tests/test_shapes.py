import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arraybridge as ab

shapes = st.lists(st.integers(0, 3), max_size=4).map(tuple)


@given(st.lists(shapes, max_size=3))
def test_broadcast_shapes_agrees_with_numpy(given_shapes):
    try:
        expected = np.broadcast_shapes(*given_shapes)
    except ValueError:
        with pytest.raises(ab.ShapeError, match="axis -"):
            ab.broadcast_shapes(*given_shapes)
    else:
        assert ab.broadcast_shapes(*given_shapes) == expected


@given(shapes, shapes)
def test_matmul_accepts_the_shapes_that_numpy_accepts(first, second):
    a, b = np.ones(first), np.ones(second)
    try:
        expected = np.matmul(a, b)
    except ValueError:
        with pytest.raises(ab.ShapeError):
            ab.matmul(a, b)
    else:
        np.testing.assert_array_equal(ab.matmul(a, b), np.asarray(expected), strict=True)


def test_unknown_sizes_broadcast_to_what_is_known():
    assert ab.broadcast_shapes((None, 1), (5, None), (1, 1)) == (5, None)


@pytest.mark.parametrize("dims", [(..., 3), (2, ...), (2, ..., 3), (None, 3), (...,)])
def test_assert_shape_matches(dims):
    assert ab.assert_shape(np.zeros((2, 3)), *dims) == (2, 3)


@pytest.mark.parametrize("dims", [(), (2, ..., 3, 1), (..., 2), (..., ...), (-1, 3)])
def test_assert_shape_refuses(dims):
    with pytest.raises(ab.ShapeError):
        ab.assert_shape(np.zeros((2, 3)), *dims)


def test_a_tuple_in_place_of_sizes_is_explained():
    with pytest.raises(TypeError, match="each size is an integer"):
        ab.assert_shape(np.zeros((2, 3)), (2, 3))


@given(st.integers(0, 3), st.integers(1, 3), st.integers(1, 3), st.integers(1, 3))
def test_heads_split_and_merge(seq, heads, head_dim, batch):
    x = np.arange(batch * seq * heads * head_dim).reshape(batch, seq, heads * head_dim)
    split = ab.split_heads(x, head_dim)
    np.testing.assert_array_equal(split, np.stack(np.split(x, heads, axis=-1), 1), strict=True)
    np.testing.assert_array_equal(ab.merge_heads(split), x, strict=True)


def test_heads_must_divide_the_row():
    with pytest.raises(ab.ShapeError, match=r"\(2, 10\)"):
        ab.split_heads(np.zeros((2, 10)), 4)
