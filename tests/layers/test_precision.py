"""Folding, quantizing and converting lose only the precision that was asked for."""

import numpy as np
import pytest

import arraybridge as ab

TARGETS = ["numpy", "torch:cpu", "jax:cpu"]


def host(x):
    return ab.to(x, "numpy", dtype="float64")


def dtype(x):
    return ab.to(x, "numpy").dtype.name


def linear(values, target, dtype, bias=None):
    return ab.Linear.from_weights(ab.to(values, target, dtype=dtype), bias, layout="in_out")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("half", "step"), [("bfloat16", 2.0**-9), ("float16", 2.0**-12)])
def test_folding_half_precision_weights(target, half, step):
    adapter = ab.LoRA(linear(np.ones((64, 4)), target, half), 1)
    adapter.down, adapter.up = ab.to((np.ones((64, 1)), np.full((1, 4), step)), target, dtype=half)
    first = linear(np.ones((64, 2)), target, half, [1, 1])
    second = linear([[1], [step]], target, half)
    x = ab.to(np.ones(64), target, dtype="float32")
    for layer, expected in [(adapter.merge(), 64), (first.then(second), 65)]:
        assert host(layer(x))[0] == expected * (1 + step)
        assert dtype(layer(ab.to(x, target, dtype=half))) == half


def tied(target, dtype):
    embed = ab.Embedding(5, 64, 0, target=target, dtype=dtype)
    return {"embed": embed, "head": ab.Linear.from_weights(embed.weight, layout="out_in")}


@pytest.mark.parametrize("target", TARGETS)
def test_a_quantized_model_keeps_its_activations_dtype(target, tmp_path):
    model = ab.quantize(tied(target, "bfloat16"))
    ab.save(tmp_path / "m.safetensors", model)
    for twin in (
        model,
        ab.fill(tied("numpy", "float32"), ab.load(tmp_path, target)),
        ab.to(ab.quantize(tied(target, "float32")), target, dtype="bfloat16"),
    ):
        rows = twin["embed"]([1, 2])
        assert dtype(twin["head"](rows)) == dtype(twin["head"].dequantize()(rows)) == "bfloat16"


@pytest.mark.parametrize("target", TARGETS)
def test_state_is_never_narrowed(target, tmp_path):
    class Table(ab.Module):
        __state__ = ("steps",)

    table = Table()
    table.steps, table.weight = [np.float32([1e-9])], np.ones(1)
    layer = ab.quantize(linear(np.full((64, 2), 1e-4), "numpy", "float32"))
    ab.save(tmp_path / "m.safetensors", model := {"table": table, "layer": layer})
    loaded = ab.fill(model, ab.load(tmp_path, target, dtype="float16"))
    for twin in (ab.to(model, target, dtype="float16"), loaded):
        np.testing.assert_array_equal(host(twin["layer"].scales), layer.scales)
        assert (dtype(twin["table"].steps[0]), dtype(twin["table"].weight)) == (
            "float32",
            "float16",
        )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("value", "narrow"), [(1e6, "float16"), (-3.4e38, "bfloat16")])
def test_narrowing_that_overflows_is_refused(target, value, narrow, tmp_path):
    arrays = {"w": np.float32([np.nan, np.inf, 1, value])}
    ab.save(tmp_path / "m.safetensors", arrays)
    for call in [
        lambda: ab.load(tmp_path, target, dtype=narrow),
        lambda: ab.to(arrays, target, dtype=narrow),
        lambda: ab.to(ab.to(arrays, target), target, dtype=narrow),
        lambda: ab.to({"w": [value]}, target, dtype=narrow),
    ]:
        with pytest.raises(OverflowError, match=f"w holds .* beyond {narrow}"):
            call()
    kept = ab.to(arrays["w"][:3], target, dtype=narrow)
    np.testing.assert_array_equal(host(kept), [np.nan, np.inf, 1])
