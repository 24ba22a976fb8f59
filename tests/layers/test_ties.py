"""Filling and quantizing models, and the ties that last through both."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import arraybridge as ab

IDS = [[1, 4, 2]]


class Tied(ab.Module):
    def __init__(self, seed=0):
        self.embed = ab.Embedding(5, 64, seed)
        self.blocks = [ab.Linear(64, 64, seed)] * 2
        self.head = ab.Linear.from_weights(self.embed.weight, layout="out_in")

    def __call__(self, ids):
        return self.head(self.blocks[1](self.blocks[0](self.embed(ids))))


NAMES = ["embed.weight", "blocks.0.weight", "blocks.0.bias"]


def blank():
    with ab.blank():
        return Tied()


@pytest.mark.parametrize("target", ["python", "torch:cpu", "jax:cpu", "dask"])
def test_ties_last_through_a_round_trip(target):
    moved = ab.to(Tied(), target)
    assert list(moved.parameters()) == NAMES
    back = ab.to(moved, "numpy", dtype="float64")
    assert np.shares_memory(back.head.weight, back.embed.weight)
    assert back.blocks[0] is back.blocks[1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_ties_last_through_a_copy(duplicate):
    model = Tied()
    twin = duplicate(model)
    assert list(twin.parameters()) == NAMES
    assert np.shares_memory(twin.head.weight, twin.embed.weight)
    assert not np.shares_memory(twin.embed.weight, model.embed.weight)
    np.testing.assert_array_equal(twin(IDS), model(IDS))


def test_a_new_weight_ends_a_tie():
    model = Tied()
    model.head.weight = np.zeros((64, 5), "float32")
    assert not ab.to(model, "numpy", dtype="float64")(IDS).any()


@pytest.mark.parametrize("bits", [None, 8, 4])
def test_a_tied_model_is_stored_once_and_fills_a_blank_one(tmp_path, bits):
    model = ab.quantize(Tied(1), bits) if bits else Tied(1)
    ab.save(tmp_path / "m.safetensors", model)
    assert not any(name.startswith("head") for name in load_file(tmp_path / "m.safetensors"))
    filled = ab.fill(blank(), ab.load(tmp_path))
    assert list(filled.parameters()) == list(model.parameters())
    np.testing.assert_array_equal(filled(IDS), model(IDS))


def test_fill_reports_every_fault_at_once():
    weights = Tied().parameters() | {"extra": np.ones(1), "blocks.0.weight": np.ones((3, 64))}
    del weights["blocks.0.bias"]
    weights["head.weight"] = np.ones((64, 5))
    with pytest.raises(ab.ShapeError) as caught:
        ab.fill(blank(), weights)
    assert str(caught.value).splitlines()[1:] == [
        "  missing: blocks.0.bias",
        "  unexpected: extra",
        "  unexpected: head.weight differs from embed.weight, to which it is tied",
        "  misshapen: blocks.0.weight is (3, 64), not (64, 64)",
    ]


def test_fill_takes_a_tied_array_under_either_name_and_in_either_layout():
    model = Tied()
    weights = {
        "head.weight": model.embed.weight,
        "blocks.0.weight": model.blocks[0].weight.T,
        "blocks.0.bias": model.blocks[0].bias,
    }
    np.testing.assert_array_equal(ab.fill(blank(), weights, layout="out_in")(IDS), model(IDS))


def test_a_blank_model_says_what_it_needs():
    for call in (lambda m: m(IDS), lambda m: ab.to(m, "numpy")):
        with pytest.raises(TypeError, match=r"blank.*fill"):
            call(blank())


@given(st.sampled_from([8, 4]), st.integers(1, 130), st.integers(1, 5), st.integers(-30, 30))
def test_each_weight_moves_by_at_most_a_step_of_its_group(bits, width, outputs, exponent):
    weight = np.random.default_rng(0).normal(size=(width, outputs)) * 10.0**exponent
    layer = ab.quantize(ab.Linear.from_weights(weight.astype("float32"), layout="in_out"), bits)
    restored, group = layer(np.eye(width)), {8: 64, 4: 32}[bits]
    for start in range(0, width, group):
        part = slice(start, start + group)
        step = abs(weight[part]).max(0) / (2 ** (bits - 1) - 1)
        assert (abs(restored - weight)[part] <= step).all()


def test_four_bits_take_under_a_third_of_sixteen():
    layer = ab.Linear(576, 1536, bias=False, dtype="float16")
    assert ab.summary(ab.quantize(layer, 4)).bytes < layer.weight.nbytes / 3


def test_quantize_leaves_an_untied_embedding_and_the_original():
    model = {"embed": ab.Embedding(4, 4), "head": ab.Linear(4, 4)}
    quantized = ab.quantize(model)
    assert [type(layer) for layer in quantized.values()] == [ab.Embedding, ab.QuantizedLinear]
    assert type(model["head"]) is ab.Linear


def test_quantize_names_a_weight_that_is_not_finite():
    model = Tied()
    model.blocks[0].weight[0, 0] = np.nan
    with pytest.raises(ValueError, match=r"blocks\.0\.weight holds NaN"):
        ab.quantize(model)


def test_an_adapter_on_a_quantized_base_merges():
    adapter = ab.LoRA(ab.quantize(ab.Linear(70, 3, 0), 4), 2, 0, alpha=8)
    adapter.up += 1
    x = np.random.default_rng(0).normal(size=(4, 70)).astype("float32")
    expected = adapter.base(x) + x @ adapter.down @ adapter.up * 4
    np.testing.assert_allclose(adapter(x), expected, atol=1e-5)
    np.testing.assert_allclose(adapter.merge()(x), expected, atol=1e-5)


def test_a_copy_keeps_what_training_did_to_a_transposed_weight():
    layer = ab.Linear.from_weights(ab.to(np.ones((2, 3)), "torch:cpu"), layout="out_in")
    layer.weight.requires_grad_()
    layer.weight.data = layer.weight.data * 2
    twin = copy.deepcopy(layer)
    assert twin.weight.requires_grad
    assert twin.weight.tolist() == [[2, 2]] * 3


@pytest.mark.parametrize("target", ["torch:cpu", "jax:cpu"])
def test_a_checkpoints_tie_holds_in_a_model_that_was_built_without_it(tmp_path, target):
    ab.save(tmp_path / "m.safetensors", Tied())
    untied = blank()
    untied.head = ab.Linear(64, 5, bias=False)
    assert list(ab.fill(untied, ab.load(tmp_path, target)).parameters()) == NAMES


def test_a_tie_follows_a_tensor_that_is_given_other_data():
    embed = ab.Embedding(3, 2, 0, target="torch:cpu")
    head = ab.Linear.from_weights(embed.weight, layout="out_in")
    before = head([1.0, 2.0])
    embed.weight.data = embed.weight * 2
    assert head([1.0, 2.0]).tolist() == (before * 2).tolist()
