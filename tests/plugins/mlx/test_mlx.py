"""What the conformance suite does not see of MLX: compiling, and whose kernels take a call."""

import numpy as np
import pytest

import arraybridge as ab
from arraybridge.testing import Draw, assert_close

pytestmark = pytest.mark.usefixtures("mlx")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_its_kernels_take_a_language_models_calls(dtype):
    d = Draw("calls", dtype)
    q, k, mask = ab.to([d(2, 9, 5, 64), d(2, 3, 7, 64), d.mask(2, 1, 1, 7)], "mlx")
    for options in ({}, {"causal": True}, {"mask": mask}, {"causal": True, "mask": mask}):
        assert ab.explain(ab.attention, q, k, k, **options).endswith(": mlx")
    assert ab.explain(ab.attention, q, k, k, causal=True, window=3).endswith(": mlx")
    for norm in (ab.rms_norm, ab.layer_norm):
        assert ab.explain(norm, q, q[0, 0, 0]).endswith(": mlx")


def test_a_compiled_step_sees_new_weights_and_keeps_old_caches():
    def step(layer, cache, x):
        return cache.attend(x, x, layer(x))

    def run(step, target):
        layer, d = ab.Linear(4, 4, 0, target=target), Draw("steps", "float32")
        _, first = step(layer, ab.KVCache(4), ab.to(d(1, 1, 1, 4), target))
        _, second = step(layer, first, ab.to(d(1, 1, 1, 4), target))
        layer.weight = layer.weight * 2
        return [step(layer, old, ab.to(d(1, 1, 1, 4), target))[0] for old in (second, first)]

    assert_close(run(ab.compile(step), "mlx"), run(step, "numpy"))


def test_reading_a_value_names_the_line_and_other_errors_stay_as_they_are():
    x = ab.to([1.0], "mlx")
    with pytest.raises(ab.TraceError, match=r"test_mlx\.py"):
        ab.compile(lambda x: x * float(x.sum()))(x)
    with pytest.raises(ab.ShapeError):
        ab.compile(lambda x: ab.linear(x, x))(x)


def test_a_running_sum_in_half_precision_does_not_stall():
    x = ab.to(np.ones(1024), "mlx", dtype="bfloat16")
    assert float(ab.namespace(x).cumulative_sum(x)[-1]) == 1024


def test_float64_is_refused(mlx):
    with pytest.raises(TypeError, match="float64"):
        ab.silu(mlx.ones(2, mlx.float64, stream=mlx.cpu))
