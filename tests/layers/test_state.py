"""Bare parameters, state, arrays made beside others, and filling by other names or in part."""

import numpy as np
import pytest

import arraybridge as ab

TARGETS = ["numpy", "torch:cpu", "jax:cpu"]


class Normed(ab.Module):
    __state__ = ("mean",)

    def __init__(self):
        self.mean = ab.parameter(3, value=1 + 2**-20)


class Model(Normed):
    __computed__ = ("table",)
    __state__ = ("seen",)

    def __init__(self, seed=0):
        super().__init__()
        self.token = ab.parameter(1, 3, std=0.5, rng=seed)
        self.table = np.array([1 + 2**-20, 0.5])
        self.seen, self.order = ab.parameter(), np.arange(3)
        self.out = ab.LoRA(ab.Linear(3, 2, seed), 1, seed)


def blank():
    with ab.blank():
        return Model()


def stored(seed=1):
    return {name: x for name, x in Model(seed).parameters().items() if name != "table"}


def test_a_parameter_is_drawn_on_the_host_and_can_be_blank():
    expected = np.random.default_rng(3).normal(1.0, 0.5, (2, 3)).astype(np.float32)
    made = ab.parameter(2, 3, value=1.0, std=0.5, rng=3, target="torch:cpu")
    np.testing.assert_array_equal(made.numpy(), expected)
    with ab.blank():
        assert ab.parameter(10**6, 10**6).shape == (10**6, 10**6)
    with pytest.raises(TypeError, match=r"axis 0 must be an integer, not \(2, 3\)"):
        ab.parameter((2, 3))
    with pytest.raises(ValueError, match="std"):
        ab.parameter(2, std=-1.0)


def test_state_is_inherited_and_neither_trained_nor_narrowed():
    model = Model()
    weights = {"token", "out.base.weight", "out.base.bias", "out.down", "out.up"}
    assert set(model.parameters(trainable=True)) == weights
    narrow = ab.to(model, "numpy", dtype="float16").parameters()
    assert {name for name, x in narrow.items() if x.dtype == np.float16} == weights
    assert narrow["mean"][0] == narrow["table"][0] == 1 + 2**-20
    assert set(ab.quantize(model.out.base).parameters(trainable=True)) == {"bias"}
    with pytest.raises(TypeError, match="tuples of names"):
        type("Slip", (ab.Module,), {"__state__": "mean"})


@pytest.mark.parametrize("target", TARGETS)
def test_a_computed_table_follows_the_weights(target):
    filled = ab.fill(blank(), ab.to(stored(), target, dtype="float16"))
    assert ab.target_of(filled.table) == ab.target_of(filled.token)
    assert ab.to(filled.table, "numpy").tolist() == [1 + 2**-20, 0.5]


def test_other_state_must_be_in_the_checkpoint():
    with pytest.raises(ab.ShapeError, match="missing: mean"):
        ab.fill(Model(), stored(), rename={"mean": None})


def test_a_partial_fill_keeps_the_rest_and_still_checks():
    model, up = Model(), np.ones((1, 2), np.float32)
    filled = ab.fill(model, {"out.up": up}, partial=True)
    assert filled.out.up is up
    assert not model.out.up.any()
    assert filled.out.base.weight is model.out.base.weight
    with pytest.raises(ab.ShapeError, match=r"(?s)unexpected: other.*misshapen: out.down"):
        ab.fill(model, {"other": up, "out.down": up}, partial=True)
    codes = {"out.base.codes": ab.quantize(model).out.base.codes}
    with pytest.raises(ab.ShapeError, match=r"missing: out\.base\.scales"):
        ab.fill(model, codes, partial=True)


def test_a_partial_fill_keeps_ties_and_a_quantized_tables_dtype():
    table = ab.Embedding(5, 64, 0, dtype="float16")
    head = ab.LoRA(ab.Linear.from_weights(table.weight, layout="out_in"), 2)
    adapter = {"1.up": np.ones((2, 5), np.float32)}
    for model in [table, head], ab.quantize([table, head]):
        filled = ab.fill(model, adapter, partial=True)
        assert ab.summary(filled).parameters == ab.summary(model).parameters
        assert filled[0]([1]).dtype == np.float16


def test_a_dict_renames_whole_parts_once():
    weights = stored()
    theirs = {f"net.{name}": x for name, x in weights.items()} | {"net.pool.0": weights["mean"]}
    theirs["net.out.up"], theirs["net.out.down"] = weights["out.down"], weights["out.up"]
    table = {"net.": "", "pool": None, "out.up": "out.down", "out.down": "out.up", "ea": "x"}
    filled = ab.fill(blank(), theirs, rename=table).parameters()
    assert all(filled[name] is x for name, x in weights.items())


def test_a_function_renames_and_a_collision_is_refused():
    weights = stored()
    filled = ab.fill(blank(), {n.upper(): x for n, x in weights.items()}, rename=str.lower)
    assert filled.token is weights["token"]
    with pytest.raises(ValueError, match="'mean' and 'seen' one name"):
        ab.fill(blank(), weights, rename={"seen": "mean"})


@pytest.mark.parametrize("target", [*TARGETS, "python", "dask"])
def test_an_array_is_made_beside_another(target):
    x = ab.to([1.0], target, dtype="float64" if target == "python" else "float32")
    for values, kind in [
        (range(5, 0, -2), "i"), (range(0), "i"), ([[1, 2.5]], "f"), (True, "b"), (np.ones(2), "f"),
    ]:  # fmt: skip
        made = ab.beside(x, values)
        assert ab.target_of(made) == ab.target_of(x)
        assert ab.to(made, "numpy").tolist() == np.array(values).tolist()
        assert ab.to(made, "numpy").dtype.kind == kind
        assert kind != "f" or made.dtype == x.dtype
    with pytest.raises(TypeError, match="numbers, not str"):
        ab.beside(x, ["1"])


def test_beside_works_under_a_compiler():
    import jax
    import torch

    def shifted(x):
        return x + ab.beside(x, range(2)) + ab.beside(x, [0.5, 1.0])

    assert jax.jit(shifted)(ab.to([1.0, 1.0], "jax:cpu")).tolist() == [1.5, 3.0]
    assert torch.compile(shifted, backend="eager", fullgraph=True)(torch.ones(2))[1] == 3.0
    assert ab.beside(torch.ones(2, device="meta"), range(2)).device.type == "meta"
