"""A tied weight gets the sum of its uses' gradients and stays tied."""

import copy
import pickle

import jax
import numpy as np
import pytest
import torch

import arraybridge as ab

IDS = [1, 2]


class Model(ab.Module):
    """A transposed tie, a plain one, and ties that are built on a tied layer's weight."""

    def __init__(self, target="numpy"):
        self.embed = ab.Embedding(10, 4, 0, target=target)
        self.head = ab.Linear.from_weights(self.embed.weight, layout="out_in")
        self.back = ab.Linear.from_weights(self.embed.weight, layout="in_out")
        self.again = ab.Linear.from_weights(self.head.weight, layout="in_out")
        self.last = ab.Linear.from_weights(self.head.weight, layout="out_in")

    def __call__(self, ids):
        return self.last(self.again(self.back(self.head(self.embed(ids)))))


def plain(table):
    return table[IDS] @ table.T @ table @ table.T @ table


def train(table, run, **options):
    optimizer = torch.optim.AdamW([table.requires_grad_()], 0.1, **options)
    for _ in range(3):
        optimizer.zero_grad()
        run().square().mean().backward()
        optimizer.step()
    return table.detach(), table.grad


def filled(model):
    with ab.blank():
        return ab.fill(Model(), model.parameters())


WAYS = {
    "as built": lambda m: m,
    "to": lambda m: ab.to(ab.to(m, "numpy"), "torch:cpu"),
    "fill": filled,
    "pickle": lambda m: pickle.loads(pickle.dumps(m)),
    "deepcopy": copy.deepcopy,
    "pytree": lambda m: jax.tree.map(torch.clone, m),
}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_on_torch(way, fused):
    model = WAYS[way](Model("torch:cpu"))
    model(IDS)  # a call with no gradient comes first
    (table,) = model.parameters().values()
    reference = table.clone()
    expected = train(reference, lambda: plain(reference), fused=fused)
    torch.testing.assert_close(
        train(table, lambda: model(IDS), fused=fused), expected, atol=1e-2, rtol=1e-4
    )
    table.requires_grad_(False)
    torch.testing.assert_close(model(IDS), plain(table))


def test_under_torch_compile():
    model = Model("torch:cpu")
    table = model.embed.weight.requires_grad_()
    result = torch.compile(model, fullgraph=True, backend="aot_eager")(torch.tensor(IDS))
    ours, expected = [torch.autograd.grad(y.sum(), table) for y in (result, plain(table))]
    torch.testing.assert_close(ours, expected, atol=1e-3, rtol=1e-5)


def test_two_layers_on_one_array_that_no_layer_holds():
    weight, x = torch.ones(3, 2), torch.ones(2)
    model = ab.Module()
    model.both = [ab.Linear.from_weights(weight, layout="out_in") for _ in range(2)]
    (parameter,) = model.parameters().values()
    parameter.requires_grad_()
    sum(layer(x) for layer in model.both).sum().backward()
    assert parameter.grad.tolist() == [[2, 2, 2]] * 2


@pytest.mark.parametrize("compiler", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_on_jax(compiler):
    @compiler
    def step(model):
        gradients = jax.grad(lambda m: m(IDS).sum())(model)
        return jax.tree.map(lambda p, g: p - 1e-4 * g, model, gradients)

    model, table = step(step(Model("jax:cpu"))), torch.tensor(Model().embed.weight)
    for _ in range(2):
        table = table - 1e-4 * torch.func.grad(lambda t: plain(t).sum())(table)
    assert list(model.parameters()) == ["embed.weight"]
    np.testing.assert_allclose(model.head.weight, table.T, atol=1e-5)


def test_a_compiled_loss_may_ask_for_the_parameters():
    model = Model("torch:cpu")

    def decay(x):
        return x + sum(p.square().sum() for p in model.parameters().values())

    result = torch.compile(decay, fullgraph=True, backend="eager")(torch.zeros(()))
    torch.testing.assert_close(result, model.embed.weight.square().sum())
