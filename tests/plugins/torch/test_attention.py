"""Attention's gradients and infinities on each way that a call can take, and `sdpa_kernel`."""

import contextlib
import itertools
import math

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

import arraybridge as ab
from arraybridge_torch import attention, attention_gradient
from plugins.torch.calls import Unreadable, on_device


def draw(*shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=dtype) for shape in shapes]


def textbook(q, k, v, mask=None, causal=False):
    k, v = [x.double().repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v)]
    scores = q.double() @ k.mT / math.sqrt(q.shape[-1])
    seen = torch.ones_like(scores, dtype=torch.bool)
    if causal:
        seen = seen.tril(k.shape[-2] - q.shape[-2])
    return scores.where(seen if mask is None else seen & mask, -math.inf).softmax(-1) @ v


def gradients(function, inputs, upstream, **settings):
    leaves = [x.clone().requires_grad_() for x in inputs]
    result = function(*leaves, **settings)
    return torch.autograd.grad(result, leaves, upstream.to(result.dtype))


def unreadable(*args, **settings):
    with Unreadable():
        return ab.attention(*args, **settings)


def compiled(*args, **settings):
    torch.compiler.reset()
    return torch.compile(ab.attention, fullgraph=True, backend="aot_eager")(*args, **settings)


def like_a_gpu(*args, **settings):
    with on_device("xpu"):
        return ab.attention(*args, **settings)


WAYS = [ab.attention, unreadable, like_a_gpu]


@pytest.mark.parametrize(
    ("way", "size", "causal"),
    [*itertools.product(WAYS, [1, 1e3, 1e4, 1e12], [False, True]), (compiled, 1e4, True)],
)
def test_gradients_with_scores_of_any_size(way, size, causal):
    q, k, v, upstream = draw((1, 4, 16, 24), (1, 2, 18, 24), (1, 2, 18, 8), (1, 4, 16, 8))
    inputs = q * size, k * size, v
    expected = gradients(textbook, inputs, upstream, causal=causal)
    assert_close(gradients(way, inputs, upstream, causal=causal), expected)


def test_gradients_in_blocks(monkeypatch):
    monkeypatch.setattr(attention_gradient, "_SCORES_AT_ONCE", 1)
    monkeypatch.setattr(attention_gradient, "_FEWEST_QUERIES", 3)
    *inputs, upstream, noise = draw((4, 7, 5), (2, 9, 5), (2, 9, 5), (4, 7, 5), (4, 7, 9))
    noise[..., 0] = 1
    settings = {"mask": noise > -1, "causal": True}
    expected = gradients(textbook, inputs, upstream, **settings)
    assert_close(gradients(unreadable, inputs, upstream, **settings), expected)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("held", [math.nan, math.inf, -3e38])
@pytest.mark.parametrize("where", ["q", "k", "v", "qkv"])
@pytest.mark.parametrize("hidden", ["both ways", "as a key, and ignored", "by order, and ignored"])
def test_padding_leaves_the_other_gradients_alone(hidden, where, held, way):
    *inputs, upstream = draw(*[(1, 2, 5, 8)] * 4)
    real = torch.arange(5) < 4
    causal = hidden.startswith("by order")
    mask = None if causal else real & real[:, None] if hidden == "both ways" else real
    unpadded = [x[:, :, :4] for x in inputs]
    expected = gradients(textbook, unpadded, upstream[:, :, :4], causal=causal)
    for name in where:
        inputs["qkv".index(name)][:, :, 4] = held
    upstream[:, :, 4] = math.nan if hidden == "both ways" else 0
    found = gradients(way, inputs, upstream, mask=mask, causal=causal)
    assert_close(found, [torch.nn.functional.pad(x, (0, 0, 0, 1)) for x in expected])


@pytest.mark.parametrize("way", WAYS)
def test_a_nan_that_the_loss_sees_reaches_only_the_keys_in_sight(way):
    *inputs, upstream = draw(*[(1, 1, 4, 8)] * 4)
    inputs[0][0, 0, 1, 0] = math.nan
    dq, dk, dv = [x.isnan().all(-1).ravel() for x in gradients(way, inputs, upstream, causal=True)]
    assert dq.tolist() == [False, True, False, False]
    assert dk.tolist() == dv.tolist() == [True, True, False, False]


@pytest.mark.parametrize("way", WAYS)
def test_a_query_that_sees_nothing_passes_nothing_back(way):
    *inputs, upstream = draw(*[(1, 2, 5, 8)] * 4)
    expected = gradients(textbook, [x[:, :, 1:] for x in inputs], upstream[:, :, 1:], causal=True)
    upstream[:, :, 0] = math.nan
    found = gradients(way, inputs, upstream, mask=torch.arange(5) > 0, causal=True)
    assert_close(found, [torch.nn.functional.pad(x, (0, 0, 1, 0)) for x in expected])


def test_a_batch_of_gradients():
    inputs = tuple(draw(*[(1, 2, 3, 4)] * 3, dtype=torch.float64))
    found = torch.autograd.functional.jacobian(ab.attention, inputs, vectorize=True)
    assert_close(found, torch.autograd.functional.jacobian(textbook, inputs))


def test_an_exported_graph_keeps_its_gradient():
    class Layer(torch.nn.Module):
        def forward(self, x):
            return ab.attention(x, x, x, causal=True)

    x, upstream = draw(*[(1, 2, 3, 4)] * 2)
    exported = torch.export.export(Layer(), (x.clone().requires_grad_(),)).module()
    assert_close(gradients(exported, [x], upstream), gradients(Layer(), [x], upstream))


@pytest.mark.parametrize("path", [contextlib.nullcontext, Unreadable])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("keys", [1, 5, 64, 600])
def test_infinities_give_nothing_finite_and_wrong(keys, dtype, path):
    values = [math.inf, -math.inf, math.nan, -torch.finfo(dtype).max]
    for operand, rows, value in itertools.product(range(3), [0, slice(None)], values):
        inputs = [(x.abs() + 1).to(dtype) for x in draw((1, 2, 4, 16), *[(1, 2, keys, 16)] * 2)]
        inputs[operand][:, :, rows, 0] = value
        with path():
            result = attention.attention(*inputs, mask=None, causal=False, scale=0.25)
        finite, expected = result.isfinite(), textbook(*inputs)
        if math.isfinite(value) and operand == 1 and rows != 0:
            assert (result[finite] >= 1).all()  # rounding picks the weights, but they sum to one
        else:
            assert_close(result[finite].double(), expected[finite], rtol=2e-3, atol=0)


def kernels_used(*inputs):
    with torch.profiler.profile() as profile:
        result = ab.attention(*inputs, causal=True)
    assert_close(result, textbook(*inputs, causal=True).float())
    names = " ".join(event.name for event in profile.events())
    return {kind for kind in ("flash", "math") if kind in names}


def test_sdpa_kernel_picks_the_kernel():
    inputs = [x.requires_grad_() for x in draw(*[(1, 2, 5, 8)] * 3)]
    assert kernels_used(*inputs) == {"flash"}
    with sdpa_kernel(SDPBackend.MATH):
        assert kernels_used(*inputs) == {"math"}
    assert kernels_used(*inputs) == {"flash"}


def test_cuda_keeps_half_precision_unless_a_bias_is_wider(monkeypatch):
    seen, fused = [], torch.nn.functional.scaled_dot_product_attention

    def noted(q, *args, **kwargs):
        seen.append(q.dtype)
        return fused(q, *args, **kwargs)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noted)
    inputs = draw(*[(1, 2, 5, 8)] * 3, dtype=torch.bfloat16)
    with on_device("cuda"):
        ab.attention(*inputs)
        ab.attention(*inputs, causal=True)
        ab.attention(*inputs, mask=inputs[0][..., :5] > 0)
        ab.attention(*inputs, bias=inputs[0][..., :5].float())
    assert seen == [torch.bfloat16] * 3 + [torch.float32]
