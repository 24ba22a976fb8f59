"""Every operation on Dask arrays that are cut anywhere, against the high-precision reference."""

from contextlib import contextmanager

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import arraybridge as ab
from arraybridge._proofs import judge


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@contextmanager
def nothing_computed():
    def refuse(*args, **kwargs):
        raise AssertionError("something was computed")

    with dask.config.set(scheduler=refuse):
        yield


def hide_size(x, axis=0):
    chunks = [*x.chunks]
    chunks[axis] = (np.nan,) * x.numblocks[axis]
    return da.Array(x.dask, x.name, tuple(chunks), meta=x)


def calls(rng, dtype):
    """By name: an operation, its arguments, and its settings."""

    def values(*shape):
        return (3 * rng.standard_normal(shape)).astype(dtype)

    def mask(*shape):
        return rng.random(shape) < 0.6

    scores = values(5, 3, 4)
    scores[0, 0], scores[1, 1, 1], scores[2, 2, 2], scores[3, 0, :2] = (
        -np.inf,
        np.inf,
        np.nan,
        -np.inf,
    )
    causal = {"mask": None, "causal": True, "scale": 0.5}
    codes = rng.integers(0, 255, (3, 32), np.uint8)
    ids = rng.integers(-1, 5, (5, 2), np.int8)
    return {
        "matrices": ("matmul", values(5, 1, 3, 4), values(2, 4, 3), {}),
        "vectors": ("matmul", values(6), values(6), {}),
        "a vector first": ("matmul", values(4), values(2, 4, 3), {}),
        "int8": ("matmul", *rng.integers(-128, 127, (2, 5, 5), np.int8), {}),
        "linear": ("linear", values(5, 2, 4), values(4, 3), values(3), {}),
        "quantized": ("quantized_linear", values(5, 40), codes, values(3, 2), values(3), {}),
        "softmax": ("softmax", scores, -1, {"where": None}),
        "softmax down": ("softmax", scores, -3, {"where": mask(5, 1, 4)}),
        "log_softmax": ("log_softmax", scores, (-3, -1), {"where": mask(3, 4)}),
        "layer_norm": ("layer_norm", values(5, 4), None, values(4), {"eps": 1e-5}),
        "rms_norm": ("rms_norm", values(6), values(6), {"eps": 0.0}),
        "gelu": ("gelu", values(5, 2), {"approximate": True}),
        "silu": ("silu", values(5), {}),
        "conv": ("conv", values(3, 2, 9, 5), values(3, 2, 3, 2), values(3),
                 {"stride": (2, 1), "padding": (2, 0), "dilation": (1, 2)}),
        "conv in groups": ("conv", values(2, 4, 9), values(6, 2, 1), {"stride": 3, "groups": 2}),
        "max_pool": ("max_pool", values(2, 3, 9, 7) - 9, (3, 2), {"stride": 2, "padding": 1}),
        "avg_pool": ("avg_pool", values(3, 2, 11), 4, {"stride": 1, "padding": 2}),
        "batch_norm": ("batch_norm", values(3, 4, 2), values(4), *abs(values(2, 4)), {}),
        "group_norm": ("group_norm", values(3, 4, 5), 2, None, values(4), {}),
        "embedding": ("embedding", rng.integers(-1, 7, (5, 2), np.int8), values(6, 3), {}),
        "rope": ("rope", values(3, 2, 5, 4), np.arange(5), {"base": 100.0, "interleaved": False}),
        "grouped": ("attention", values(3, 4, 5, 2), *values(2, 3, 2, 6, 2), causal),
        "few keys": ("attention", values(2, 2, 5, 2), values(1, 3, 2), values(1, 3, 3), causal),
        "masked": ("attention", *values(3, 3, 2, 5, 2), causal | {"mask": mask(1, 2, 5, 5)}),
        "window": ("attention", *values(3, 3, 2, 5, 2),
                   causal | {"window": 2, "bias": values(2, 5, 5), "softcap": 4.0}),
        "frequencies": ("rope", values(3, 5, 7), np.arange(5), {"frequencies": values(2)}),
        "top_k": ("top_k", scores, 2, {}),
        "experts": ("expert_linear", values(5, 2, 3), values(4, 3, 2), ids, {}),
        "cross_entropy": ("cross_entropy", values(5, 2, 4), ids, {"where": mask(5, 2)}),
    }  # fmt: skip


@pytest.mark.parametrize("name", calls(np.random.default_rng(0), np.float32))
@settings(derandomize=True, deadline=None, max_examples=12)
@given(
    seed=st.integers(0, 2**32),
    dtype=st.sampled_from([np.float32, ml_dtypes.bfloat16]),
    limit=st.sampled_from(["128MiB", "12B"]),
)
def test_any_cuts_give_the_right_answer_lazily(name, seed, dtype, limit):
    rng = np.random.default_rng(seed)
    op, *args, options = calls(rng, dtype)[name]

    def cut(x):
        if not isinstance(x, np.ndarray):
            return x
        edges = [np.sort(rng.integers(0, n + 1, rng.choice([0, 0, 1, 2]))) for n in x.shape]
        chunks = [np.diff([0, *at, n]).tolist() for at, n in zip(edges, x.shape, strict=True)]
        return da.from_array(x, chunks=tuple(map(tuple, chunks)))

    lazy = [cut(x) for x in args]
    if seed % 2:
        lazy[0] = hide_size(lazy[0])
    with nothing_computed(), dask.config.set({"array.chunk-size": limit}):
        result = getattr(ab, op)(*lazy, **{key: cut(x) for key, x in options.items()})
    (computed,) = dask.compute(result)
    assert judge(op, args, options, computed, strict=True).reason == ""
    result, computed = (result[0], computed[0]) if op == "top_k" else (result, np.asarray(computed))
    assert result.dtype == computed.dtype
    ab.assert_shape(result, *computed.shape)
    for index in np.ndindex(result.numblocks) if 1 < result.npartitions < 9 else ():
        ab.assert_shape(result.blocks[index], *result.blocks[index].compute().shape)


def test_blocks_run_on_the_numpy_target():
    x = da.ones((4, 3), chunks=2)
    assert ab.explain(ab.softmax, x) == "softmax on dask: dask"
    assert ab.explain(ab.softmax(x).compute) == ab.explain(ab.softmax, np.ones((2, 3)))


def test_no_block_has_to_hold_an_axis_that_outgrows_memory():
    tall = da.ones((10**10, 4), chunks=(10**8, 4))
    with nothing_computed():
        assert ab.softmax(tall, 0).chunks == tall.chunks
        wide = da.ones((1, 1, 10**6, 10**6), chunks=10**5)
        assert ab.conv(wide, da.ones((1, 1, 3, 3)), padding=1).chunks == wide.chunks
        assert ab.matmul(tall.T, tall).shape == (4, 4)
        assert ab.rms_norm(da.ones((10**4, 10**5), chunks=(-1, 10**3))).blocks[0].nbytes <= 2**27


def test_shape_faults_come_at_the_call():
    rows = hide_size(da.ones((4, 3), chunks=2))
    with nothing_computed():
        assert ab.assert_shape(rows, None, 3) == (None, 3)
        with pytest.raises(ab.ShapeError, match=r"\(None, 3\)"):
            ab.Linear(2, 2, target="dask")(rows)
        with pytest.raises(ab.ShapeError, match="inner sizes"):
            ab.matmul(da.ones((2, 1)), da.ones((3, 2)))
        with pytest.raises(ab.ShapeError, match="every size"):
            ab.KVCache(4).attend(*[rows[:, None, None]] * 3)


def test_two_unknown_sizes_must_have_the_same_blocks():
    x = hide_size(da.arange(8.0, chunks=4).reshape(4, 2))
    host = x.compute()
    np.testing.assert_array_equal(ab.matmul(x.T, x), host.T @ host)
    mask = hide_size(da.ones((4, 2), dtype=bool, chunks=((1, 3), 2)))
    with pytest.raises(ab.ShapeError, match="compute_chunk_sizes"):
        ab.softmax(x, where=mask).compute()


def test_masked_blocks_are_refused_at_the_call():
    with nothing_computed(), pytest.raises(TypeError, match="MaskedArray"):
        ab.silu(da.ma.masked_less(da.ones(3), 0))


def test_a_model_runs_on_rows_that_a_filter_left():
    table = ab.Embedding(9, 4, 0)
    head = ab.Linear.from_weights(table.weight, layout="out_in")
    parts = (*ab.quantize((table, head)), ab.LayerNorm(4), ab.LoRA(ab.Linear(4, 4, 1), 2, 2))

    def model(ids, table, head, norm, lora):
        x = ab.split_heads(lora(norm(table(ids[ids[:, 0] > 3]))), 2)
        shared = ab.namespace(x).ones((1, 3, 2), dtype=x.dtype)
        x = ab.attention(x, x, x, causal=True) + ab.attention(x, shared, shared)
        return ab.softmax(head(ab.merge_heads(x)))

    ids = np.arange(27).reshape(9, 3).T.reshape(9, 3) % 9
    ids[:, 0] = [0, 1, 2, 8, 4, 0, 5, 6, 7]  # the first block loses all its rows
    with nothing_computed():
        lazy = model(da.from_array(ids, chunks=(3, 2)), *ab.to(parts, "dask"))
    assert ab.assert_shape(lazy, ...) == (None, 3, 9)
    np.testing.assert_allclose(lazy.compute(), model(ids, *parts), atol=1e-6)


def test_a_cache_stays_lazy_and_refuses_to_pass_its_capacity():
    host = np.random.default_rng(0).standard_normal((4, 2, 5, 2))
    x, cache, results = da.from_array(host, chunks=(2, -1, 3, -1)), ab.KVCache(4), []
    with nothing_computed():
        for tokens in x[..., :3, :], x[..., 3:4, :]:
            result, cache = cache.attend(tokens, tokens, tokens)
            results.append(result)
        with pytest.raises(IndexError, match="5 tokens do not fit its capacity of 4"):
            cache.attend(*[x[..., 4:, :]] * 3)
    expected = ab.attention(host, host, host, causal=True)[..., :4, :]
    np.testing.assert_allclose(da.concatenate(results, axis=-2), expected, atol=1e-12)
