"""Which layers `quantize` takes, at what width, and how near it stays."""

import numpy as np
import pytest

import arraybridge as ab


@pytest.mark.parametrize("tied", [True, False])
def test_an_output_layer_keeps_eight_bits(tied):
    table, positions = ab.Embedding(100, 64, 0), ab.Embedding(80, 64, 1)
    head = ab.Linear.from_weights(table.weight, layout="out_in") if tied else ab.Linear(64, 100)
    model = [head, ab.Linear(64, 80), ab.Linear(100, 64), table, positions]
    assert [layer.bits for layer in ab.quantize(model, 4)[:3]] == [8, 4, 4]
    narrowest = ab.quantize(model, 4, output_bits=4)
    assert narrowest[0].bits == 4
    assert narrowest[3]([1]).dtype == np.float32


def test_four_bits_are_nearer_than_q4_0_at_its_size():
    rows = np.random.default_rng(0).standard_t(8, (64, 512)).astype(np.float32)
    layer = ab.quantize(ab.Linear.from_weights(rows, layout="out_in"), 4)
    groups = rows.reshape(-1, 32)  # Q4_0 gives each group's largest weight the code -8
    scales = groups[np.arange(len(groups)), np.abs(groups).argmax(-1), None] / -8
    their_error = np.rint(groups / scales).clip(-8, 7) * scales - groups
    assert ab.summary(layer).bytes == 18 * len(groups)
    assert np.sum((layer.dequantize().weight.T - rows) ** 2) < 0.95 * np.sum(their_error**2)


def test_no_weight_moves_by_more_than_an_eighth_of_its_groups_largest():
    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (3000, 32)) * rng.choice([0.07, 0.2, 1], (3000, 1))
    rows[:, 0], rows[::3, 1], rows[0] = 1, -1, 0
    layer = ab.quantize(ab.Linear.from_weights(rows, layout="out_in"), 4)
    assert np.abs(layer(np.eye(32)).T - rows).max() <= 1 / 8


def test_a_target_without_bfloat16_gets_the_same_scales(tmp_path):
    plain = ab.Linear(40, 3, 0)
    ab.save(tmp_path / "m.safetensors", layer := ab.quantize(plain, 4))
    for twin in (
        ab.to(layer, "python"),
        ab.fill(plain, ab.load(tmp_path, "python")),
        ab.quantize(ab.to(plain, "python"), 4),
    ):
        np.testing.assert_array_equal(ab.to(twin.scales, "numpy"), layer.scales.astype("float32"))
    assert ab.LoRA(layer, 1).down.dtype == np.float32


@pytest.mark.parametrize(("target", "bits"), [("numpy", 8), ("numpy", 4), ("torch:cpu", 4)])
@pytest.mark.parametrize("chosen", [[[3, 0]], [[3, 0], [1, 1], [2, 3]]], ids=["few", "many"])
def test_experts_are_quantized_as_linear_layers_are(target, bits, chosen, tmp_path):
    plain, chosen = ab.ExpertLinear(4, 70, 5, 0), np.array(chosen)
    x = np.random.default_rng(1).standard_normal((*chosen.shape, 70), np.float32)
    each = ab.quantize([ab.Linear.from_weights(w, layout="in_out") for w in plain.weight], bits)
    expected = [each[chosen[at]](x[at]) for at in np.ndindex(chosen.shape)]
    ab.save(tmp_path / "m.safetensors", ab.quantize(plain, bits))
    layer = ab.fill(plain, ab.load(tmp_path, target))
    assert ab.summary(layer).parameters == plain.weight.size
    assert ab.summary(layer).bytes == ab.summary(each).bytes
    got = ab.to(layer(*ab.to((x, chosen), target)), "numpy")
    np.testing.assert_allclose(got, np.reshape(expected, (-1, 2, 5)), atol=1e-5, strict=True)
    with pytest.raises(IndexError, match="expert 4"):
        layer(*ab.to((x, chosen + 1), target))
    with pytest.raises(ab.ShapeError, match="width 70"):
        layer(*ab.to((x[..., 1:], chosen), target))


def test_quantized_experts_give_nan_for_a_bad_index_under_a_compiler():
    import jax

    layer = ab.quantize(ab.ExpertLinear(4, 8, 3, 0), 4)
    x = np.ones((2, 8), np.float32)
    got = jax.jit(lambda f, *args: f(*args))(*ab.to((layer, x, np.array([2, 4])), "jax:cpu"))
    np.testing.assert_allclose(got[0], layer(x[:1], [2])[0], atol=1e-5)
    assert np.isnan(got[1]).all()


def test_crosscheck_takes_four_bits_to_a_target_without_bfloat16():
    layer = ab.quantize(ab.Linear(40, 3, 0), 4)
    report = ab.crosscheck(layer, np.ones((1, 40), np.float32), targets=["numpy", "python"])
    assert report.ok
    assert "not checked" not in str(report)
