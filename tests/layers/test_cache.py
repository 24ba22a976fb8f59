import copy
import pickle
import tracemalloc

import array_api_strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import arraybridge as ab

PLACES = {"in place": np.asarray, "by selection": array_api_strict.asarray}


def reference(tokens, keep):
    """Causal self-attention of tokens (batch, heads, seq, d), query by query."""
    result = np.zeros_like(tokens)
    for b, h, i in np.ndindex(tokens.shape[:3]):
        if len(seen := tokens[b, h, : i + 1][keep[b, : i + 1]]):
            result[b, h, i] = softmax(seen @ tokens[b, h, i] / 2) @ seen
    return result


@pytest.mark.parametrize("put", PLACES.values(), ids=PLACES)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3), st.booleans()), max_size=8))
def test_any_tree_of_continuations_matches_attention_over_its_own_past(put, steps):
    rng = np.random.default_rng(0)
    branches = [(ab.KVCache(24), np.zeros((2, 1, 0, 4)), np.zeros((2, 0), bool))]
    for parent, count, padded in steps:
        cache, past, kept = branches[parent % len(branches)]
        new, keep = rng.normal(size=(2, 1, count, 4)), rng.random((2, count)) > 0.4 * padded
        mask = put(keep) if padded else None
        positions = ab.to(cache.positions(put(new[:, 0]), mask), "numpy")
        result, cache = cache.attend(put(new), put(new), put(new), keep=mask)

        start = past.shape[2]
        past, kept = np.concatenate([past, new], 2), np.concatenate([kept, keep], 1)
        expected = reference(past, kept)[:, :, start:]
        np.testing.assert_allclose(ab.to(result, "numpy"), expected, atol=1e-12)
        np.testing.assert_array_equal(positions, (kept.cumsum(1) - kept)[:, start:])
        branches.append((cache, past, kept))


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        lambda c: pickle.loads(pickle.dumps(c)),
        lambda c: ab.to(c, "numpy"),
    ],
)
def test_a_copy_continues_apart_from_its_original(duplicate):
    zero, value = np.zeros((1, 1, 1)), lambda n: np.full((1, 1, 1), float(n))
    _, original = ab.KVCache(4).attend(zero, zero, value(0))
    twin = duplicate(original)
    _, original = original.attend(zero, zero, value(3))
    _, twin = twin.attend(zero, zero, value(30))
    assert original.attend(zero, zero, value(0))[0].item() == pytest.approx(1)
    assert twin.attend(zero, zero, value(0))[0].item() == pytest.approx(10)


def test_a_step_allocates_nothing_of_the_size_of_the_cache():
    x = np.ones((1, 1, 1, 4), "float32")
    _, cache = ab.KVCache(1_000_000).attend(x, x, x)
    tracemalloc.start()
    try:
        cache.positions(x[0])
        cache.attend(x, x, x)
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("put", PLACES.values(), ids=PLACES)
def test_a_step_that_does_not_fit_raises_and_spoils_nothing(put):
    two, one = put(np.ones((1, 2, 4))), put(np.ones((1, 1, 4)))
    _, cache = ab.KVCache(3).attend(two, two, two)
    with pytest.raises(IndexError, match="4 tokens do not fit its capacity of 3"):
        cache.attend(two, two, two)
    with pytest.raises(ab.ShapeError, match="the cache holds"):
        cache.attend(*[put(np.ones((2, 1, 4)))] * 3)
    with pytest.raises(TypeError, match="float32, but the cache holds float64"):
        cache.attend(*[put(np.ones((1, 1, 4), "float32"))] * 3)
    assert int(cache.attend(one, one, one)[1].length) == 3


@pytest.mark.parametrize("target", ["numpy", "torch:cpu", "jax:cpu"])
def test_assignment_is_refused_and_changes_nothing(target):
    x = ab.to(np.ones((1, 1, 2, 4), "float32"), target)
    _, cache = ab.KVCache(4).attend(x, x, x)
    with pytest.raises(AttributeError, match="length cannot be set"):
        cache.length -= 1
    for name in ("capacity", "keys", "values", "visible"):
        with pytest.raises(AttributeError, match=name):
            setattr(cache, name, None)
    assert int(cache.attend(x, x, x)[1].length) == 4
