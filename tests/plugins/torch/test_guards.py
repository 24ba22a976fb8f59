"""Input that torch's fused kernels get wrong, on the CPU's path and on the one that GPUs take."""

import contextlib
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import arraybridge as ab
from arraybridge._proofs import judge
from arraybridge.testing import check
from arraybridge_torch import attention, norms, products, softmax
from plugins.torch.calls import Unreadable, normal

KERNELS = attention.KERNELS | norms.KERNELS | products.KERNELS | softmax.KERNELS
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


both_paths = pytest.mark.parametrize("path", [contextlib.nullcontext, Unreadable])


def assert_right(op, *args, strict=False, **kwargs):
    def host(x):
        return ab.to(x, "numpy") if ab.is_array(x) else x

    result = KERNELS[op].entry(*args, **kwargs)
    if KERNELS[op].prepare:
        result = result(*[x for x in (*args, *kwargs.values()) if not isinstance(x, int)])
    result = host(result)
    settings = {name: host(value) for name, value in kwargs.items()}
    verdict = judge(op, [host(x) for x in args], settings, result, strict=strict)
    assert verdict.ok, verdict.reason


def test_the_unreadable_path_conforms():
    with Unreadable():
        ops = ["attention", "embedding", "softmax", "log_softmax", "layer_norm", "rms_norm"]
        report = check("torch:cpu", ops=ops, select="/bfloat16", large=False)
    assert report.failures == []


@both_paths
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
@pytest.mark.parametrize(("shape", "axis"), [((60_000, 1), -1), ((3000, 20), -2), ((9, 20), -2)])
def test_a_peak_does_not_swallow_a_long_tail(op, shape, axis, dtype, path):
    x = torch.full(shape, -37.0 if dtype is torch.float64 else -16.7, dtype=dtype)
    x[0] = 0
    with path():
        assert_right(op, x.T if axis == -1 else x, axis, where=None)


@both_paths
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("mean", "spread"), [(1000, 1), (3e4, 30), (1234.5, 0), (0.01, 0)])
def test_layer_norm_whatever_the_mean(mean, spread, dtype, path):
    x = (normal(3, 77) * spread + mean).to(dtype)
    with path():
        assert_right("layer_norm", x, None, None, eps=1e-5, strict=True)


def test_norms_of_rows_whose_squares_overflow():
    x = normal(3, 40).float() * torch.tensor([[1.0], [1e20], [1e37]])
    assert_right("layer_norm", x, None, None, eps=1e-5, strict=True)
    assert_right("rms_norm", x, None, eps=1e-5, strict=True)


@pytest.mark.parametrize("shapes", [((1, 50_000), (50_000, 3)), ((2, 3, 50_000), (50_000,))])
def test_a_long_thin_product(shapes):
    assert_right("matmul", torch.full(shapes[0], 0.1), torch.full(shapes[1], 0.3))


@both_paths
@settings(derandomize=True, max_examples=100, deadline=None)
@given(data=st.data())
def test_attention_with_nan_anywhere(path, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    lead, key_heads, group = pick((), (2,), (2, 2)), pick(1, 2), pick(1, 3)
    queries, keys = pick(1, 3, 70), pick(1, 3, 70, 515)
    dtype = pick(torch.float32, torch.bfloat16)
    q = normal(*lead, queries, key_heads * group, 4).transpose(-2, -3).to(dtype)
    k = normal(*lead, key_heads, 4, keys).mT.to(dtype)
    v = normal(*lead, key_heads, pick(1, keys), pick(2, 4, 5)).to(dtype)
    pick(q, k, v, torch.empty(1, 1))[..., pick(0, -1), 0] = math.nan
    shape = [pick(1, size) for size in (*q.shape[:-1], keys)]
    last_only = (torch.arange(shape[-1]) == shape[-1] - 1).expand(shape)
    mask = pick(None, normal(*shape) > 0, last_only)
    v = v.expand(*k.shape[:-1], -1)
    with path():
        assert_right("attention", q, k, v, mask=mask, causal=pick(False, True), scale=0.7)


@both_paths
@pytest.mark.parametrize(("queries", "keys"), [(7, 12), (12, 7)])
def test_causal_attention_in_blocks(queries, keys, path, monkeypatch):
    monkeypatch.setattr(attention, "_MASK_AT_ONCE", 1)
    monkeypatch.setattr(attention, "_FEWEST_QUERIES", 3)
    q, k, mask = normal(2, queries, 4), normal(1, keys, 4), normal(1, 1, keys) > -1
    with path():
        assert_right("attention", q, k, k * 2, mask=mask, causal=True, scale=0.5)


@pytest.mark.parametrize("scale", [0.0, -1.0, 1e-60])
def test_attention_with_any_scale(scale):
    x = normal(1, 4, 4).float()
    assert_right("attention", x, x, x, mask=None, causal=True, scale=scale)


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 2, 2), (500,)])
@pytest.mark.parametrize("bad", [-1, 4])
def test_a_bad_id_is_named(shape, bad):
    ids = np.zeros(shape, np.int64)
    ids.flat[-1] = bad
    with pytest.raises(IndexError, match=f"id {bad} is outside"):
        ab.embedding(torch.tensor(ids), normal(4, 2))


@pytest.mark.parametrize(
    ("op", "args", "error"),
    [
        (ab.linear, [(2, 3), (3, 4), (1,)], ab.ShapeError),
        (ab.linear, [(2, 3), (3, 4), (2, 4)], ab.ShapeError),
        (ab.linear, [(2, 3), (3,)], ab.ShapeError),
        (ab.linear, [(), (1, 4), (4,)], ab.ShapeError),
        (ab.linear, [(2, 2), (3, 4), (4,)], ab.ShapeError),
        (ab.matmul, [(2, 3), (2, 3)], ab.ShapeError),
        (ab.matmul, [(), (1,)], ab.ShapeError),
        (ab.embedding, [(2,), (3, 4)], TypeError),
    ],
)
def test_bad_input_gets_our_error(op, args, error):
    with pytest.raises(error):
        op(*map(torch.zeros, args))


def test_operands_promote():
    single, double, ids = torch.ones(2, 2), torch.ones(2, 2).double(), torch.tensor([1])
    for x in (single, single[0]):
        assert ab.linear(x, single, double[0]).dtype is torch.float64
        assert ab.linear(x, double, single[0]).dtype is torch.float64
        assert ab.linear(x, single, [1, 2]).flatten()[:2].tolist() == [3, 4]
    assert ab.embedding(ids, single.int()).dtype is torch.float64
    with pytest.raises(ab.ShapeError):
        ab.embedding(ids, single[0])


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_nested_ids_are_refused():
    ids = torch.nested.nested_tensor([torch.tensor([1]), torch.tensor([1, 2])])
    with pytest.raises(TypeError, match="nested"):
        ab.embedding(ids, torch.ones(4, 3))
