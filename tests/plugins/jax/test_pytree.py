"""Layers as pytrees."""

import copy
import pickle
from collections import defaultdict, deque, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import arraybridge as ab

Pair = namedtuple("Pair", "weight name")


@dataclass
class Options:
    gain: float


class Net(ab.Module):
    def __init__(self, seed=0):
        self.steps = [ab.Linear(2, 2, seed), ab.silu, ab.Linear(2, 2, seed + 1, bias=False)]
        self.shifts = {"z": np.float32([1, 2]), "a": np.float32([3, 4]), 0: "unsortable"}
        self.sizes, self.tags, self.options = [2, {"x": [1]}], {"a"}, Options(2.0)

    def __call__(self, x):
        for step in self.steps:
            x = step(x)
        return (x + next(iter(self.shifts.values()))) * self.options.gain * self.sizes[0]


X = np.float32([0.5, -1])


def call(layer, x):
    return layer(x)


def test_leaves_are_the_parameters_under_the_same_names():
    net = Net()
    paths = jax.tree.leaves_with_path(net)
    named = {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in paths}
    assert list(named) == list(net.parameters())
    assert all(named[name] is x for name, x in net.parameters().items())


def test_settings_are_static_and_a_change_to_one_is_seen():
    traces = []
    run = jax.jit(lambda net, x: traces.append(1) or net(x))
    for seed in (0, 1):
        net = Net(seed)
        np.testing.assert_allclose(run(net, X), net(X), rtol=1e-5)
    assert len(traces) == 1
    net.sizes[0] = 3
    np.testing.assert_allclose(run(net, X), net(X), rtol=1e-5)
    net.options.gain = 5.0
    np.testing.assert_allclose(run(net, X), net(X), rtol=1e-5)


@pytest.mark.parametrize("leaf", [0, True, "label", [1.0], object(), np.float32(1)])
def test_leaves_may_be_mapped_to_anything(leaf):
    net = Net()
    mapped = jax.tree.map(lambda _: leaf, net)
    seen = []
    back = jax.tree.map(lambda x, other: seen.append(other) or x, net, mapped)
    assert seen == [leaf] * 5
    np.testing.assert_array_equal(back(X), net(X))


def test_vmap_over_some_of_a_layers_arrays():
    layers = [ab.Linear(2, 3, seed) for seed in range(4)]
    stacked = jax.tree.map(lambda *xs: jnp.stack(xs), *layers)
    stacked.bias = stacked.bias[0]
    axes = jax.tree.map(lambda _: None, stacked)
    axes.weight = 0
    expected = [X @ layer.weight + layers[0].bias for layer in layers]
    result = jax.vmap(call, (axes, None))(stacked, jnp.asarray(X))
    np.testing.assert_allclose(result, expected, atol=1e-6)


def test_eval_shape_makes_a_layer_without_values():
    shapes = jax.eval_shape(lambda: ab.to(Net(), "jax:cpu"))
    assert shapes.steps[0].weight == jax.ShapeDtypeStruct((2, 2), "float32")
    assert jax.eval_shape(call, shapes, X).shape == (2,)


def test_an_optimizer_can_keep_its_state_in_layers():
    @jax.jit
    def step(net, momentum):
        loss, gradients = jax.value_and_grad(lambda net: (net(jnp.asarray(X)) ** 2).sum())(net)
        momentum = jax.tree.map(lambda m, g: 0.5 * m + g, momentum, gradients)
        return loss, jax.tree.map(lambda p, m: p - 0.01 * m, net, momentum), momentum

    net = ab.to(Net(), "jax:cpu")
    momentum = jax.tree.map(jnp.zeros_like, net)
    for _ in range(40):
        loss, net, momentum = step(net, momentum)
    assert loss < 1e-6
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net)), ab.to(net, "numpy")):
        assert jax.tree.structure(twin) == jax.tree.structure(Net())


def test_a_frozen_dataclass_may_be_a_layer():
    ab.backend_of("jax")

    @dataclass(frozen=True)
    class Frozen(ab.Module):
        weight: object
        power: int = 2

    doubled = jax.tree.map(lambda x: 2 * x, Frozen(jnp.ones(())))
    assert (doubled.weight, doubled.power) == (2, 2)


values = st.recursive(
    st.sampled_from([None, 1, 1.0, True, "a", frozenset({1}), X, np.ones(1)]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.builds(lambda x: deque([x], 2), inner)
        | st.builds(Options, inner)
        | st.builds(SimpleNamespace, x=inner)
        | st.builds(Pair, inner, inner)
        | st.dictionaries(st.sampled_from(["b", "a", 3]), inner)
        | st.builds(lambda x: defaultdict(list, key=x), inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(values)
def test_any_nesting_survives_a_round_trip(value):
    layer = ab.Module()
    layer.value = value
    leaves, structure = jax.tree.flatten(layer)
    assert (
        len(leaves) == len(layer.parameters()) == ("0.5" in repr(value)) + ("[1.]" in repr(value))
    )
    assert repr(jax.tree.unflatten(structure, leaves).value) == repr(value)


class Tied(ab.Module):
    def __init__(self):
        table = ab.Embedding(5, 2, 0)
        self.head = ab.Linear.from_weights(table.weight, layout="out_in")
        self.embed, self.twice, self.other = table, [ab.Linear(2, 2, 1)] * 2, ab.Linear(2, 2, 2)
        self.last, self.step = ab.Linear(2, 2, 3), self.mix
        self.other.bias, self.other.parent = self.twice[0].bias, self

    def mix(self, x):
        return self.last(self.other(self.twice[1](self.twice[0](x))))

    def __call__(self, ids):
        return self.head(self.step(self.embed(ids)))


def test_a_tied_array_is_one_leaf_with_the_name_of_its_parameter():
    paths = [path for path, _ in jax.tree.leaves_with_path(Tied())]
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path in paths]
    assert names == list(Tied().parameters())
    assert jax.tree_util.keystr(paths[1]) == ".twice[0].weight"


@pytest.mark.parametrize("make", [Net, Tied])
@pytest.mark.parametrize(
    "leaf", [0, None, X, jnp.zeros(2), jax.ShapeDtypeStruct((2, 2), "float32")]
)
def test_mapping_every_leaf_to_one_object_neither_makes_nor_ends_a_tie(make, leaf):
    mapped = jax.tree.map(lambda _: leaf, make())
    assert jax.tree.structure(mapped, lambda x: x is None) == jax.tree.structure(make())
    if ab.is_array(leaf):
        assert list(ab.to(mapped, "numpy").parameters()) == list(make().parameters())


def test_vmap_over_a_tied_table():
    net, ids = ab.to(Tied(), "jax:cpu"), jnp.array([1, 4])
    doubled = jax.tree.map(lambda x: 2 * x if x is net.embed.weight else x, net)
    stacked = jax.tree.map(lambda a, b: a if a is b else jnp.stack([a, b]), net, doubled)
    axes = jax.tree.map(lambda _: None, net)
    axes.embed.weight = 0
    result = jax.vmap(call, (axes, None))(stacked, ids)
    np.testing.assert_allclose(result, [net(ids), doubled(ids)], atol=1e-5)


def test_a_tied_weight_does_not_outlive_a_trace():
    net, ids = ab.to(Tied(), "jax:cpu"), jnp.array([1, 4])
    with jax.checking_leaks():
        closed = jax.jit(lambda: net(ids))()
        twice = jax.jit(lambda net: jax.checkpoint(lambda: net(ids))() + net(ids))(net)
    np.testing.assert_allclose([closed, twice / 2], [net(ids)] * 2, atol=1e-5)


def test_layers_with_no_tie_are_nodes_that_can_be_swapped():
    def is_linear(node):
        return isinstance(node, ab.Linear)

    net = jax.tree.map(lambda x: ab.LoRA(x, 1) if is_linear(x) else x, Tied(), is_leaf=is_linear)
    assert type(net.last) is ab.LoRA
    np.testing.assert_allclose(net([1]), Tied()([1]), atol=1e-6)
