"""The suite refuses kernels whose values are right and whose gradients are not."""

import pytest
import torch

import arraybridge as ab
from arraybridge.testing import check
from faults import plugin


def steeper(x):
    return x.detach() + (x - x.detach()) * 1.001


def differentiable_once(x):
    with torch.enable_grad():
        free = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(torch.nn.functional.silu(free).sum(), free)
    return torch.nn.functional.silu(x.detach()) + slope * (x - x.detach())


def masked_afterwards(q, k, v, *, mask, causal, scale):
    result = ab.portable("attention", q, k, v, mask=mask, causal=causal, scale=scale)
    return result + torch.where(torch.tensor(False), (q * q).sum(), 0)


def divided_by_zero(x, weight, *, eps):
    square = (x * x).mean(-1, keepdim=True) + eps
    return torch.where(square == 0, 0, x / square.sqrt()) * weight


@pytest.mark.parametrize(
    ("op", "kernel", "case"),
    [
        ("silu", lambda x: ab.portable("silu", steeper(x)), "silu/gradients"),
        ("silu", differentiable_once, "silu/second derivatives"),
        ("linear", lambda x, w, b: ab.portable("linear", x, w, steeper(b)), "linear/gradients"),
        ("linear", lambda x, w, b: ab.portable("linear", x, steeper(w), b), "LoRA/gradients"),
        ("linear", lambda x, w, b: x @ (w.detach() + 0 * w), "Embedding/a tied table"),
        ("attention", masked_afterwards, "attention/padding has no gradient"),
        ("rms_norm", divided_by_zero, "rms_norm/a zero row"),
    ],
)
def test_the_fault_is_caught(op, kernel, case):
    assert check("torch:cpu", ops=[case.split("/")[0]], select=case).passed == 1
    with ab.use_plugin(plugin(op, kernel, "torch")):
        (failure,) = check("torch:cpu", ops=[case.split("/")[0]], select=case).failures
    assert "the gradient for argument" in failure.reason


def test_a_gradient_function_that_cannot_nest_skips_second_derivatives():
    def once(function, x):
        return torch.autograd.grad(function(x.requires_grad_()), x)[0]

    report = check("torch:cpu", select="silu/second derivatives", gradient=once)
    assert report.ok
    assert "cannot differentiate its own result" in report.summary()
