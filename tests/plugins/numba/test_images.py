"""Each way through the kernels on images, between guard pages, against the reference."""

import numpy as np
import pytest

pytest.importorskip("numba")

from arraybridge_numba import _frame
from arraybridge_numba._layout import dense
from arraybridge_numba._ops.conv import plan_conv
from arraybridge_numba._plan import Plan
from arraybridge_numba._simd import Machine
from plugins.numba.guarded import check
from plugins.numba.test_kernels import drawer

draw = drawer(7)


def settings(axes, stride=1, padding=0, dilation=1, groups=1):
    each = {"stride": stride, "padding": padding, "dilation": dilation}
    return {name: (value,) * axes for name, value in each.items()} | {"groups": groups}


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


FORMS = {
    "several blocks of channels": ((1, 400, 7, 7), (19, 400, 3, 3), {"padding": 1}),
    "small images side by side": ((9, 40, 3, 5), (17, 40, 3, 3), {"padding": 1}),
    "one pixel": ((1, 300, 1, 1), (33, 300, 1, 1), {}),
    "one column": ((1, 3, 40, 1), (9, 3, 3, 3), {"padding": 1}),
    "bands of rows": ((1, 5, 61, 45), (9, 5, 3, 3), {"padding": 1}),
    "parts of wide rows": ((1, 2, 3, 2500), (9, 2, 3, 3), {"padding": 2, "dilation": 2}),
    "a stem": ((1, 3, 45, 61), (9, 3, 7, 7), {"stride": 2, "padding": 3}),
    "patches": ((2, 3, 48, 80), (9, 3, 16, 16), {"stride": 16}),
    "a stride and a dilation": ((2, 3, 999), (9, 3, 5), {"stride": 2, "dilation": 3}),
    "three axes": ((2, 4, 5, 6, 7), (18, 2, 3, 2, 3), {"padding": 1, "groups": 2}),
    "depthwise": ((2, 70, 14, 14), (70, 1, 3, 3), {"padding": 1, "groups": 70}),
    "depthwise, far apart": ((1, 2, 90, 99), (2, 1, 3, 3), {"dilation": 40, "groups": 2}),
    "depthwise with a stride": ((1, 9, 57, 57), (9, 1, 5, 5), {"stride": 2, "groups": 9}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
def test_convolutions(form, arrange):
    shape, filters, options = FORMS[form]
    x, weight = arrange(draw(*shape)), arrange(draw(*filters))
    check("conv", x, weight, draw(filters[0]), **settings(len(shape) - 2, **options))


@pytest.mark.parametrize("outputs", [1, 9])
def test_a_long_window_of_equal_terms_stays_accurate(outputs):
    x, weight = np.full((1, 1, 40_020), 1.1, "f4"), np.ones((outputs, 1, 40_000), "f4")
    check("conv", x, weight, draw(outputs), **settings(1))


@pytest.mark.parametrize("op", ["max_pool", "avg_pool"])
@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(3, 2, 1), (2, 2, 0), (45, 45, 0), (17, 20, 0)]
)
def test_nan_reaches_its_own_windows_only(op, size, stride, padding):
    x = draw(2, 9, 45, 45) - 5
    x[0, ::2, ::7, ::5] = np.nan
    check(op, x, (size, size), stride=(stride, stride), padding=(padding, padding))


@pytest.mark.parametrize(
    ("shape", "size"), [((1, 1, 40_000), (40_000,)), ((1, 1, 40_000, 2), (40_000, 1))]
)
def test_a_large_mean_of_equal_terms_stays_accurate(shape, size):
    check("avg_pool", np.full(shape, 1.1, "f4"), size, stride=size, padding=(0,) * len(size))


@pytest.mark.parametrize("shape", [(3, 2100), (2, 18, 5, 7), (1, 6, 150, 151)])
@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
def test_norms_give_each_channel_its_own_factors(shape, arrange):
    x, (mean, spread, weight, bias) = arrange(draw(*shape)), draw(4, shape[1])
    check("batch_norm", x, mean, spread**2, weight, bias, eps=1e-5)
    check("group_norm", x, 3, weight, bias, eps=1e-5)


def test_a_large_convolution_needs_no_memory_that_grows_with_its_input():
    plan = Plan(Machine("x86", 64, 32, True), 2, 3)
    x, weight = dense(0, (4, 256, 1024, 1024), "float32"), dense(1, (256, 256, 3, 3), "float32")
    plan_conv(plan, x, weight, None, **settings(2, padding=1))
    assert plan.buffers == plan.results
    assert plan.steps[0].frames[0][_frame.SCRATCH] < 2 << 20
