"""Kernels as a vendor writes them pass the suite, once they say that they take ordinary input."""

import numpy as np
import pytest

import arraybridge as ab
from arraybridge.testing import check
from faults import plugin, without_numba


def wide(x):
    return x.astype(np.promote_types(x.dtype, np.float32))


def attention(q, k, v, *, mask, causal, scale, bias=None):
    assert mask is None or not causal
    k, v = (np.repeat(wide(x), q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = wide(q) @ k.mT * scale
    scores = scores if bias is None else scores + bias.astype(scores.dtype)
    if causal:
        mask = np.tri(*scores.shape[-2:], k.shape[-2] - q.shape[-2], bool)
    scores = scores if mask is None else scores + np.where(mask, 0, -np.inf).astype(scores.dtype)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (wide(weights.astype(q.dtype)) @ v / weights.sum(-1, keepdims=True)).astype(q.dtype)


def rms_norm(x, weight, *, eps, centre=False):
    rows = np.ascontiguousarray(wide(x))
    rows = rows - rows.mean(-1, keepdims=True) * centre if centre else rows
    rows = (rows / np.sqrt(np.square(rows).mean(-1, keepdims=True) + eps)).astype(x.dtype)
    return rows if weight is None else rows * weight


def layer_norm(x, weight, bias, *, eps):
    rows = rms_norm(x, weight, eps=eps, centre=True)
    return rows if bias is None else rows + bias


def checked(kernel, **options):
    with without_numba(), ab.use_plugin(plugin(kernel.function.__name__, kernel)):
        return check("numpy", ops=[kernel.function.__name__], large=False, **options)


@pytest.mark.parametrize("function", [attention, rms_norm, layer_norm])
def test_shared_code_keeps_the_conventions(function):
    report = checked(ab.Kernel(function, ordinary=True))
    report.raise_for_failures()
    op = function.__name__
    assert report.accepted[op, "faulty"] > 0.8 * report.accepted[op, "portable"]


@pytest.mark.parametrize("function", [attention, rms_norm, layer_norm])
def test_the_strict_bounds_allow_one_rounding(function):
    report = checked(ab.Kernel(function, ordinary=True), select="typical/bfloat16", strict=True)
    assert "times the bound" in report.details()


def test_an_ordinary_kernel_cannot_be_prepared():
    with pytest.raises(TypeError, match="ordinary"):
        ab.Kernel(prepare=rms_norm, ordinary=True)
