"""Rows that torch's own norms get wrong, wherever a call runs."""

import pytest
import torch
from torch.testing import assert_close

import arraybridge as ab
from plugins.torch.calls import normal, on_device


def textbook(op, x, eps):
    x = x.double()
    size = x.abs().amax(-1, keepdim=True).detach()
    x = x / size
    x = x - x.mean(-1, keepdim=True) if op is ab.layer_norm else x
    return x / (x.square().mean(-1, keepdim=True) + eps / size / size).sqrt()


def run(how, function, x):
    if how == "vmap":
        return torch.vmap(function)(x)
    if how == "compile":
        torch.compiler.reset()
        return torch.compile(function, fullgraph=True, backend="aot_eager")(x)
    with on_device(how):
        return function(x)


@pytest.mark.parametrize("how", ["cpu", "vmap", "compile", "cuda", "mps", "xpu"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("op", [ab.rms_norm, ab.layer_norm])
def test_huge_rows_are_right_and_so_are_their_gradients(op, dtype, how):
    most = torch.finfo(dtype).max
    sizes = torch.tensor([1, 1e12, most**0.5 / 2, most**0.5 * 9, most / 4], dtype=torch.float64)
    x = (normal(5, 40) * sizes[:, None]).to(dtype).requires_grad_()
    result, expected = run(how, lambda x: op(x, eps=1e-5), x), textbook(op, x, 1e-5)
    assert_close(result, expected.to(dtype))
    found, wanted = [torch.autograd.grad(y[:4, 0].sum(), x)[0] for y in (result, expected)]
    tolerance = 40 * torch.finfo(dtype).eps
    assert_close(found * sizes[:, None], wanted * sizes[:, None], atol=tolerance, rtol=0)


def test_a_tiny_variance_on_mps(monkeypatch):
    def faulty(x, shape, weight, bias, eps):
        variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
        return (x - mean) * (variance.where(variance >= 1e-6, 0) + eps).rsqrt()

    monkeypatch.setattr(torch, "layer_norm", faulty)
    with on_device("mps"):
        result = ab.layer_norm(torch.tensor([-9.9e-4, 9.9e-4]), eps=1e-12)
    assert_close(result, torch.tensor([-1.0, 1.0]))
