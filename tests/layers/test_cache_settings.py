"""Windows, biases, trimming and reordering, in each of the ways that a cache takes a step."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import array_api_strict
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.special import softmax

import arraybridge as ab
from arraybridge._trace import program

CAPACITY = 40
BIAS = np.random.default_rng(1).normal(size=(CAPACITY, CAPACITY)).astype("float32")


def step(cache, x, keep, bias, window):
    positions = cache.positions(x[:, 0, ...], keep)
    return *cache.attend(x, x, x, keep=keep, bias=bias, window=window, softcap=3.0), positions


def reference(tokens, keep, window):
    result = np.zeros(tokens.shape)
    for b, i in np.ndindex(keep.shape):
        seen = [j for j in range(max(i + 1 - (window or 99), 0), i + 1) if keep[b, j]]
        if seen:
            scores = 3 * np.tanh(tokens[b, 0, seen] @ tokens[b, 0, i] / 2 / 3) + BIAS[i, seen]
            result[b, 0, i] = softmax(scores) @ tokens[b, 0, seen]
    return result


def to_jax(x):
    return ab.to(x, "jax:cpu")


def follow(put, run, window, moves):
    """Each move continues, trims or reorders any earlier cache."""
    rng = np.random.default_rng(0)
    branches = [(ab.KVCache(CAPACITY), np.zeros((2, 1, 0, 4), "f4"), np.zeros((2, 0), bool))]
    for back, move, count, padded in moves:
        cache, past, kept = branches[-1 - back % len(branches)]
        start = past.shape[2]
        if move == "take":
            branches.append((cache.take([1, 1]), past[[1, 1]], kept[[1, 1]]))
            continue
        if move == "trim":  # and then go on, since a second trim may be one too many
            start = max(start - min(count, window or 99, 1), 0)
            cache, past, kept = cache.trim(start), past[:, :, :start], kept[:, :start]
        count = min(max(count, int(move == "trim")), CAPACITY - start)
        new = rng.normal(size=(2, 1, count, 4)).astype("f4")
        keep = rng.random((2, count)) > 0.4 * padded
        bias = put(BIAS[start : start + count])
        result, cache, positions = run(cache, put(new), put(keep) if padded else None, bias, window)
        past, kept = np.concatenate([past, new], 2), np.concatenate([kept, keep], 1)
        expected = reference(past, kept, window)[:, :, start:]
        np.testing.assert_allclose(ab.to(result, "numpy"), expected, atol=1e-5)
        np.testing.assert_array_equal(ab.to(positions, "numpy"), (kept.cumsum(1) - kept)[:, start:])
        assert int(cache.length) == past.shape[2]
        assert cache.keys.shape[-2] == (3 * window if window else CAPACITY)
        branches.append((cache, past, kept))


MOVES = st.tuples(
    st.sampled_from([0, 0, 0, 0, 1, 3]),
    st.sampled_from(["add", "add", "add", "trim", "take"]),
    st.sampled_from([0, 1, 1, 2, 3, 11]),
    st.booleans(),
)
WAYS = {
    "in place": (np.asarray, step),
    "by selection": (array_api_strict.asarray, step),
    "with no note": (np.asarray, lambda cache, *args: step(copy.copy(cache), *args)),
    "compiled": (np.asarray, ab.compile(step)),
}


@pytest.mark.parametrize("way", WAYS)
@settings(max_examples=25, phases=[Phase.generate])
@given(st.sampled_from([None, 1, 3]), st.lists(MOVES, min_size=6, max_size=14))
def test_any_tree_of_steps_matches_attention_over_its_own_past(way, window, moves):
    follow(*WAYS[way], window, moves)


@pytest.mark.parametrize("window", [None, 2])
@pytest.mark.parametrize("compiler", ["ours", "jit"])
def test_on_jax(compiler, window):
    import jax

    run = ab.compile(step) if compiler == "ours" else jax.jit(step, static_argnums=4)
    ahead = [(0, "add", 1, False)] * 8
    follow(to_jax, run, window, [*ahead, (3, "add", 1, False), *ahead, (9, "add", 1, False)])


@pytest.mark.parametrize("target", ["numpy", "torch:cpu", "jax:cpu"])
@pytest.mark.parametrize("window", [None, 3])
def test_one_compilation_serves_every_step_and_copies_no_cache(target, window):
    runs, places = [], set()

    @ab.compile
    def attend(cache, x):
        runs.append(None)
        return cache.attend(x, x, x, window=window)

    tokens = np.random.default_rng(0).normal(size=(1, 1, 600, 4)).astype("f4")
    expected = ab.attention(tokens, tokens, tokens, causal=True, window=window)
    _, cache = attend(ab.KVCache(600), ab.to(tokens[:, :, :250], target))
    for i in range(250, 600):
        result, cache = attend(cache, ab.to(tokens[:, :, i : i + 1], target))
        np.testing.assert_allclose(ab.to(result, "numpy"), expected[:, :, i : i + 1], atol=1e-5)
        keys = cache.keys
        places.add(
            keys.unsafe_buffer_pointer() if "jax" in target else np.asarray(keys).ctypes.data
        )
        del keys
    assert len(runs) == 2
    assert window or len(places) == 1
    with pytest.raises(IndexError, match="601 tokens do not fit"):
        attend(cache, ab.to(tokens[:, :, :1], target))


def test_on_jax_a_step_destroys_no_array_that_the_caller_holds():
    x = to_jax(np.ones((1, 1, 2), "f4"))
    attend = ab.compile(lambda cache: cache.attend(x, x, x)[1])
    cache = attend(attend(ab.KVCache(9).attend(x, x, x)[1]))
    keys, twin = cache.keys, copy.copy(cache)
    attend(cache)
    assert float(keys.sum()) == float(twin.keys.sum()) == 6


def test_on_jax_a_cache_outlives_ctrl_c_and_rival_threads(monkeypatch):
    x, give_back = to_jax(np.ones((1, 1, 2), "f4")), program.give_back
    attend = ab.compile(lambda cache: cache.attend(x, x, x)[1])
    cache = attend(attend(ab.KVCache(200).attend(x, x, x)[1]))

    def interrupt(*args):
        monkeypatch.setattr(program, "give_back", give_back)
        raise KeyboardInterrupt

    monkeypatch.setattr(program, "give_back", interrupt)
    with pytest.raises(KeyboardInterrupt):
        attend(cache)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(3) as pool:
            for _ in range(100):
                cache = next(iter([*pool.map(attend, [cache] * 3)]))
    finally:
        sys.setswitchinterval(interval)
    assert float(cache.keys.sum()) == 206


def test_a_compiled_step_refuses_the_mask_of_an_earlier_step():
    x, mask = np.ones((1, 1, 2), "f4"), np.array([True, False])
    attend = ab.compile(lambda cache: cache.attend(x, x, x, mask=mask)[1])
    cache = attend(ab.KVCache(9).attend(x, x, x)[1])
    with pytest.raises(ab.ShapeError, match="the 3 tokens so far"):
        attend(cache)


def test_what_a_cache_cannot_do_is_refused():
    x = np.ones((2, 1, 20, 4))
    _, cache = ab.KVCache(30).attend(x, x, x, window=2)
    x = x[:, :, :1]
    for call, error, words in [
        (lambda: cache.trim(21), ValueError, "17 to 20 tokens, not 21"),
        (lambda: cache.trim(3), ValueError, "dropped the tokens"),
        (lambda: cache.trim(1.5), TypeError, "count of tokens"),
        (lambda: cache.take([2]), IndexError, "row 2 is outside"),
        (lambda: cache.take([[0]]), ab.ShapeError, "rows has shape"),
        (lambda: cache.attend(x, x, x), ValueError, "began with a window of 2"),
        (
            lambda: cache.attend(x, x, x, window=2, bias=np.ones(5)),
            ab.ShapeError,
            "21 tokens so far",
        ),
    ]:
        with pytest.raises(error, match=words):
            call()
