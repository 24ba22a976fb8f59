"""Autograd and torch.func through every operation and layer."""

import math

import pytest
import torch
from torch.testing import assert_close

import arraybridge as ab
from plugins.torch.calls import LAYERS, OPERATIONS, holding, normal

CALLS = dict(OPERATIONS)
for name, (layer, x) in LAYERS.items():
    call, arrays = holding(layer)
    CALLS[name] = (call, x, *arrays)

each_call = pytest.mark.parametrize("name", CALLS)


def tracked(args):
    return [x.clone().requires_grad_(x.is_floating_point()) for x in args]


@each_call
def test_gradients_match_finite_differences(name):
    function, *args = CALLS[name]
    assert torch.autograd.gradcheck(function, tracked(args), check_forward_ad=True, fast_mode=True)


@each_call
def test_second_derivatives(name):
    function, *args = CALLS[name]
    assert torch.autograd.gradgradcheck(
        function, tracked(args), check_fwd_over_rev=True, fast_mode=True
    )


@each_call
def test_func_grad_agrees_with_autograd(name):
    function, *args = CALLS[name]
    floating = tuple(i for i, x in enumerate(args) if x.is_floating_point())

    def loss(*args):
        return function(*args).sin().sum()

    leaves = tracked(args)
    expected = torch.autograd.grad(loss(*leaves), [leaves[i] for i in floating])
    assert_close(torch.func.grad(loss, floating)(*args), expected)


@each_call
@pytest.mark.filterwarnings("error:There is a performance drop")
def test_vmap_agrees_with_a_loop(name):
    function, *args = CALLS[name]
    others = [x * 0.5 if x.is_floating_point() else x.flip(-1) for x in args]
    stacked = [torch.stack(pair) for pair in zip(args, others, strict=True)]
    assert_close(torch.vmap(function)(*stacked), torch.stack([function(*args), function(*others)]))


@pytest.mark.parametrize("held", [math.nan, math.inf, -math.inf, 1.7e308])
@pytest.mark.parametrize("spoiled", [1, 2])
def test_a_hidden_key_does_not_reach_the_gradient(held, spoiled):
    def gradients(q, k, v):
        leaves = tracked([q, k, v])
        result = ab.attention(*leaves, mask=[True, False, True])
        return torch.autograd.grad(result.sum(), leaves)

    clean = [normal(2, 4, 8).abs(), normal(1, 3, 8), normal(3, 8)[None]]
    dirty = [x.clone() for x in clean]
    dirty[spoiled][:, 1] = held
    assert_close(gradients(*dirty), gradients(*clean))


@pytest.mark.parametrize("op", [ab.softmax, ab.log_softmax])
def test_hidden_entries_pass_no_gradient_back(op):
    x = torch.tensor([[1.0, math.nan, 1.0], [math.inf, 2.0, 3.0]], requires_grad=True)
    where = torch.tensor([[True, False, True], [False, False, False]])
    upstream = torch.where(where, 0.0, math.inf)
    with torch.autograd.set_detect_anomaly(True):
        (gradient,) = torch.autograd.grad(op(x, where=where), x, upstream)
    assert gradient.tolist() == [[0.0] * 3] * 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("op", [ab.silu, ab.gelu, lambda x: ab.gelu(x, approximate=True)])
def test_activations_saturate(op, dtype):
    x = torch.tensor([-6e4, -100, 0, 100, 6e4], dtype=dtype, requires_grad=True)
    assert_close(torch.autograd.grad(op(x).float().sum(), x)[0], x.new_tensor([0, 0, 0.5, 1, 1]))


def test_the_gradient_of_a_repaired_row():
    x = torch.full((100_000,), -16.7)
    x[0] = 0
    narrow, wide = tracked([x, x.double()])
    ab.log_softmax(narrow)[1].backward()
    (wide[1] - wide.logsumexp(0)).backward()
    assert_close(narrow.grad, wide.grad.float(), rtol=1e-5, atol=0)


def test_a_cache_filled_without_gradients_can_be_continued_with_them():
    tokens = normal(1, 4, 2)
    with torch.inference_mode():
        _, cache = ab.KVCache(4).attend(*[tokens[:, :3]] * 3)
    last, same = tracked([tokens[:, 3:]] * 2)
    stepped, _ = cache.attend(last, last, last)
    cache.attend(*[normal(1, 1, 2)] * 3)  # a second continuation, before the backward pass
    keys = torch.cat([tokens[:, :3], same], 1)
    expected = torch.softmax(same @ keys.mT / 2**0.5, -1) @ keys
    assert_close(
        torch.autograd.grad(stepped.sum(), last), torch.autograd.grad(expected.sum(), same)
    )
