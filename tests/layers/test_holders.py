"""Whatever a model holds is saved, moved and filled, or the call names it."""

import copy
import logging
import pickle
from collections import UserDict, deque
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType, SimpleNamespace

import jax
import numpy as np
import pytest
import torch

import arraybridge as ab


@dataclass(slots=True)
class Slots(ab.Module):
    item: object


class PrivateSlots(ab.Module):
    __slots__ = ("__item", "unset")

    def __init__(self, item):
        self.__item = item

    item = property(lambda self: self.__item)


@dataclass(frozen=True, slots=True)
class Record:
    item: object


class Named(dict):
    item = property(lambda self: self["item"])


class Plain:
    def __init__(self, item):
        self.item = item


def holding(thing):
    model = ab.Module()
    model.held = thing
    return model


OPENED = {
    "slots": (Slots, lambda x: x.item),
    "private slots": (PrivateSlots, lambda x: x.item),
    "dataclass": (Record, lambda x: x.item),
    "namespace": (lambda x: SimpleNamespace(item=x), lambda x: x.item),
    "deque": (lambda x: deque([x], 3), lambda x: x[x.maxlen - 3]),
    "dict subclass": (lambda x: Named(item=x), lambda x: x.item),
    "method": (lambda x: x.__call__, lambda x: x.__self__),
}
CLOSED = {
    "set": lambda x: {x},
    "key": lambda x: {x: 1},
    "object": lambda x: Plain([x.weight]),
    "partial": lambda x: partial(ab.linear, weight=x.weight),
    "proxy": lambda x: MappingProxyType({"a": x}),
    "UserDict": lambda x: UserDict(a=x),
    "in a dataclass": lambda x: Record(Plain(x)),
    "jit": jax.jit,
    "torch": lambda _: torch.nn.Conv2d(1, 1, 1),
}


@pytest.mark.parametrize("kind", OPENED)
def test_it_is_saved_moved_and_filled(kind, tmp_path):
    wrap, unwrap = OPENED[kind]
    layer = ab.Linear(2, 2, 1)
    model = holding(wrap(layer))
    ab.save(tmp_path / "m.safetensors", model)
    twins = [
        ab.fill(holding(wrap(ab.Linear(2, 2, 2))), ab.load(tmp_path)),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
        jax.tree.map(np.copy, model),
        ab.to(model, "torch:cpu"),
    ]
    for twin in twins:
        assert unwrap(twin.held).weight is not layer.weight
        assert unwrap(twin.held).weight.tolist() == layer.weight.tolist()


@pytest.mark.parametrize("kind", CLOSED)
def test_or_the_call_names_it(kind, tmp_path):
    model = holding(CLOSED[kind](ab.Linear(2, 2)))
    for call in [
        partial(ab.save, tmp_path / "m.safetensors"),
        partial(ab.to, target="numpy"),
        partial(ab.fill, weights={}),
        ab.quantize,
        ab.summary,
        ab.Module.parameters,
        jax.tree.leaves,
    ]:
        with pytest.raises(TypeError, match=r"held\S* is a .* that holds arrays"):
            call(model)


def test_settings_stay_as_they_are():
    settings = [np.random.default_rng(0), np.random.RandomState(0), logging.getLogger(), ab.gelu]
    settings += [Record(1), Plain({1, 2}), np.float32, 1 / np.sqrt(4), jax.nn.relu, torch.nn.ReLU()]
    model = holding(settings)
    assert model.parameters() == {}
    for twin in (ab.to(model, "jax:cpu"), ab.fill(model, {}), jax.tree.map(abs, model)):
        assert all(a is b for a, b in zip(twin.held, settings, strict=True))


def test_a_second_reference_harms_only_a_copy(tmp_path):
    model = ab.Linear(2, 2, target="torch:cpu")
    model.optimizer = torch.optim.SGD(model.parameters().values())
    ab.save(tmp_path / "m.safetensors", model)
    assert set(ab.load(tmp_path)) == {"weight", "bias"}
    with pytest.raises(TypeError, match="optimizer is a SGD"):
        ab.to(model, "numpy")


@pytest.mark.parametrize("target", ["numpy", "torch:cpu"])
def test_a_parameter_with_no_axes_survives_arithmetic(target, tmp_path):
    def make():
        model = holding([np.array(2.0)])
        model.gain, model.scale = np.array(1.0), 1 / np.sqrt(4)
        return model

    model = make()
    model.gain, model.held[0], model.scale = model.gain - 0.25, model.held[0] - 0.5, np.float64(3)
    assert ab.target_of(ab.to(model, target).gain) == target
    ab.save(tmp_path / "m.safetensors", model)
    filled = ab.fill(make(), ab.load(tmp_path, target))
    assert {n: x.item() for n, x in filled.parameters().items()} == {"held.0": 1.5, "gain": 0.75}
    assert {ab.target_of(x) for x in filled.parameters().values()} == {target}
    assert (type(filled.scale), filled.scale) == (np.float64, 3)


def test_quantize_keeps_what_else_a_layer_holds():
    layer = ab.Linear(2, 2)
    layer.gain, layer.inner = np.ones(2), ab.Linear(2, 2)
    names = {"codes", "scales", "bias", "gain", "inner.codes", "inner.scales", "inner.bias"}
    assert set(ab.quantize(layer).parameters()) == names


def test_a_layer_of_the_class_is_not_left_out_in_silence(tmp_path):
    class Model(ab.Module):
        head = ab.Linear(1, 1)

    with pytest.raises(TypeError, match="head belongs to the class Model"):
        ab.save(tmp_path / "model.safetensors", Model())
