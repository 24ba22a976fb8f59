"""What the suite cannot reach on a CPU: the grouped product, and the paths that read no values."""

import math

import pytest
import torch
from torch.testing import assert_close

import arraybridge as ab
from arraybridge.testing import check
from arraybridge_torch import choices
from plugins.torch.calls import Unreadable, normal, on_device


@pytest.mark.parametrize(
    ("op", "select"),
    [("attention", "bias"), ("attention", "window"), ("cross_entropy", ""), ("expert_linear", "")],
)
def test_the_unreadable_path_conforms(op, select):
    def gradient(function, x):
        return torch.autograd.grad(function(x.requires_grad_()), x, create_graph=True)[0]

    with Unreadable():
        report = check("torch:cpu", ops=[op], select=select, large=False, gradient=gradient)
    report.raise_for_failures()


@pytest.mark.parametrize("transposed", [False, True])
def test_a_gpu_that_has_a_grouped_product_uses_it(transposed, monkeypatch):
    x, weights = normal(2, 3, 16).bfloat16(), normal(5, 16, 8).bfloat16()
    weights = weights.mT.contiguous().mT if transposed else weights
    experts, calls = torch.tensor([[4, 0, 4], [5, 2, -1]]), []
    due = (x.double()[..., None, :] @ weights.double()[experts % 5])[..., 0, :]
    due[1, ::2] = math.nan
    monkeypatch.setattr(choices, "_groups_on_device", lambda device: not calls.append(device))
    with on_device("cuda"), Unreadable():
        assert_close(ab.expert_linear(x, weights, experts), due.bfloat16(), equal_nan=True)
    assert calls


def test_the_gradient_under_a_window_of_several_blocks():
    q, k, v = (
        x.requires_grad_() for x in (normal(2, 600, 3), normal(1, 700, 3), normal(1, 700, 2))
    )
    band = torch.ones(600, 700, dtype=torch.bool).tril(100).triu(100 - 299)
    results = (
        ab.attention(q, k, v, causal=True, window=300),
        torch.nn.functional.scaled_dot_product_attention(q, k, v, band),
    )
    assert_close(*[torch.autograd.grad(y.sin().sum(), (q, k, v)) for y in results])
