"""Planted faults: NumPy kernels that are each wrong in one way that real kernels have been."""

from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import arraybridge as ab
from arraybridge._backends.loading import _changing_plugins, plugins


class Fault(NamedTuple):
    name: str
    op: str
    kernel: ab.Kernel
    needs: str = ""
    """What a call must have for the fault to show. Empty if any float32 call of a model does."""

    def plugin(self):
        return plugin(self.op, self.kernel)


def plugin(op, kernel, library="numpy"):
    """One kernel as a plugin for `ab.use_plugin`."""
    hook = ab.hookimpl(lambda backend: {op: kernel} if backend == library else {})
    return SimpleNamespace(__name__="faulty", arraybridge_kernels=hook)


FAULTS: list[Fault] = []


def fault(op, needs="", *, warns=False, **fields):
    def plant(function):
        def kernel(*args, **kwargs):
            with np.errstate(all="warn" if warns else "ignore"):
                return function(*args, **kwargs)

        name = function.__name__.replace("_", " ")
        FAULTS.append(Fault(name, op, ab.Kernel(kernel, **fields), needs))
        return function

    return plant


@contextmanager
def without_numba():
    """Its thresholds would double the cases, and its kernels take time to compile."""
    with _changing_plugins():
        numba = plugins().manager.unregister(name="numba")
    try:
        yield
    finally:
        if numba:
            with _changing_plugins():
                plugins().register(numba, "numba")


def tf32(x):
    """float32 rounded to ten bits of mantissa."""
    if x.dtype != np.float32:
        return x
    bits = (np.ascontiguousarray(x).view(np.uint32) + 0x1000) & 0xFFFFE000
    return np.where(np.isnan(x), x, bits.view(np.float32))


def slightly_off(result):
    return np.asarray(result * np.float32(1.0001)) if result.dtype == np.float32 else result


@fault("softmax", "scores beyond 88 either way")
def softmax_without_the_shift(x, axis, *, where):
    if where is not None or x.dtype != np.float32:
        return NotImplemented
    powers = np.exp(x)
    return powers / powers.sum(axis, keepdims=True)


@fault("softmax", "two or more axes")
def softmax_over_the_wrong_axis(x, axis, *, where):
    return ab.portable("softmax", x, -2 if x.ndim > 1 and axis == -1 else axis, where=where)


@fault("softmax")
def softmax_off_by_a_ten_thousandth(x, axis, *, where):
    return slightly_off(ab.portable("softmax", x, axis, where=where))


@fault("softmax", "a row with everything hidden")
def mask_as_a_large_negative_number(x, axis, *, where):
    if where is None:
        return NotImplemented
    return ab.portable("softmax", np.where(where, x, x.dtype.type(-6e4)), axis, where=None)


@fault("log_softmax", "scores more than 88 apart")
def log_of_softmax(x, axis, *, where):
    if x.dtype != np.float32:
        return NotImplemented
    return np.log(ab.portable("softmax", x, axis, where=where))


@fault("matmul", "integers above 2**53")
def integers_through_floats(a, b):
    if a.dtype != np.int64:
        return NotImplemented
    return np.asarray(a.astype(float) @ b.astype(float)).astype(a.dtype)


@fault("matmul")
def tf32_matmul(a, b):
    return ab.portable("matmul", tf32(a), tf32(b))


@fault("linear")
def tf32_linear(x, weight, bias):
    return ab.portable("linear", tf32(x), tf32(weight), bias)


@fault("linear")
def linear_off_by_a_ten_thousandth(x, weight, bias):
    return slightly_off(ab.portable("linear", x, weight, bias))


@fault("linear")
def partial_sums_in_half_precision(x, weight, bias):
    total = np.zeros((*x.shape[:-1], weight.shape[1]), np.float16)
    for i in range(0, len(weight), 32):
        total += ab.portable("linear", x[..., i : i + 32], weight[i : i + 32], None).astype("e")
    return total.astype(x.dtype) if bias is None else total.astype(x.dtype) + bias


@fault("linear", "a square weight")
def transposed_weight(x, weight, bias):
    return ab.portable("linear", x, weight.T if len(set(weight.shape)) == 1 else weight, bias)


@fault("linear", "half precision and a bias")
def bias_added_after_rounding(x, weight, bias):
    product = ab.portable("linear", x, weight, None)
    return product if bias is None else product + bias


@fault("linear", "a weight in out_in layout")
def strides_ignored(x, weight, bias):
    return ab.portable("linear", x, weight.ravel("K").reshape(weight.shape), bias)


@fault("linear", "a weight of over 100,000 values", thresholds=(100_000,))
def last_column_lost_when_threaded(x, weight, bias):
    result = ab.portable("linear", x, weight, bias)
    if weight.size > 100_000:
        result[..., -1] = 0
    return result


@fault("quantized_linear", "4-bit weights")
def nibbles_swapped(x, codes, scales, bias):
    swapped = codes << 4 | codes >> 4 if codes.dtype == np.uint8 else codes
    return ab.portable("quantized_linear", x, swapped, scales, bias)


@fault("layer_norm", "a mean far above the spread")
def variance_as_a_difference_of_squares(x, weight, bias, *, eps):
    if x.dtype != np.float32 or weight is not None or bias is not None or not eps:
        return NotImplemented
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt(np.abs((x * x).mean(-1, keepdims=True) - mean * mean) + eps)


@fault("layer_norm")
def layer_norm_with_the_wrong_epsilon(x, weight, bias, *, eps):
    return ab.portable("layer_norm", x, weight, bias, eps=eps / 10)


@fault("rms_norm")
def rms_norm_with_the_wrong_epsilon(x, weight, *, eps):
    return ab.portable("rms_norm", x, weight, eps=eps * 10)


@fault("rms_norm")
def squares_summed_in_half_precision(x, weight, *, eps):
    square = np.square(x.astype(np.float16)).mean(-1, keepdims=True).astype(x.dtype)
    result = (x / np.sqrt(square + eps)).astype(x.dtype)
    return result if weight is None else result * weight


@fault("rms_norm")
def input_written_to(x, weight, *, eps):
    result = ab.portable("rms_norm", x, weight, eps=eps)
    if x.flags.writeable:
        x[...] = result
    return result


@fault("gelu")
def the_other_gelu(x, *, approximate):
    return ab.portable("gelu", x, approximate=not approximate)


@fault("gelu")
def result_left_in_float64(x, *, approximate):
    return ab.portable("gelu", x.astype(np.float64), approximate=approximate)


@fault("gelu", "a NaN")
def nan_swallowed(x, *, approximate):
    return ab.portable("gelu", np.where(x != x, x.dtype.type(0), x), approximate=approximate)


@fault("silu")
def silu_off_by_a_ten_thousandth(x):
    return slightly_off(ab.portable("silu", x))


@fault("silu", "values below -88; only a warning shows", warns=True)
def overflow_warning_escapes(x):
    return np.asarray(x / (1 + np.exp(-x))) if x.dtype == np.float32 else NotImplemented


_scratch = {}


@fault("silu", "an earlier result that is still in use")
def one_buffer_for_every_result(x):
    result = _scratch.setdefault((x.shape, x.dtype), np.empty(x.shape, x.dtype))
    result[...] = ab.portable("silu", x)
    return result


@fault("silu", "nothing shows it: it never runs")
def declines_everything(x):
    return NotImplemented


@fault("embedding")
def ids_off_by_one(ids, table):
    return ab.portable("embedding", np.asarray(np.maximum(ids, 1) - 1), table)


@fault("embedding", "a single id; only the shared memory shows")
def a_view_of_the_table(ids, table):
    return table[int(ids)] if ids.ndim == 0 else NotImplemented


@fault("rope")
def the_other_pairing(x, positions, *, base, interleaved):
    return ab.portable("rope", x, positions, base=base, interleaved=not interleaved)


@fault("rope", "positions above 2,048")
def positions_in_half_precision(x, positions, *, base, interleaved):
    rounded = positions.astype(np.float16).astype(np.float32)
    return ab.portable("rope", x, rounded, base=base, interleaved=interleaved)


@fault("attention", "more keys than queries, as with a cache")
def causal_from_the_first_key(q, k, v, *, mask, causal, scale):
    if not causal or mask is not None:
        return NotImplemented
    mask = np.tri(q.shape[-2], k.shape[-2], dtype=bool)[(None,) * (q.ndim - 2)]
    return ab.portable("attention", q, k, v, mask=mask, causal=False, scale=scale)


@fault("attention", "fewer key heads than query heads")
def key_heads_tiled_not_repeated(q, k, v, **options):
    k, v = (np.concatenate([x] * (q.shape[-3] // k.shape[-3]), -3) for x in (k, v))
    return ab.portable("attention", q, k, v, **options)


@fault("attention")
def tf32_scores(q, k, v, **options):
    return ab.portable("attention", tf32(q), tf32(k), v, **options)


@fault("attention", "a NaN in a hidden value")
def hidden_values_leak(q, k, v, **options):
    leak = np.repeat((v * 0).sum(-2, keepdims=True), q.shape[-3] // k.shape[-3], -3)
    return (ab.portable("attention", q, k, v, **options) + leak).astype(q.dtype)


EVERYDAY = list(FAULTS)
"""The faults that a model shows. Those below need inputs that only the suite makes up."""


@fault("quantized_linear", "one half-precision row that holds an infinity")
def repaired_in_the_wrong_dtype(x, codes, scales, bias):
    result = ab.portable("quantized_linear", x, codes, scales, bias)
    if x.itemsize == 2 and x.size == x.shape[-1] and np.isinf(x).any():
        result[...] = 1
    return result


@fault("softmax", "over 4,096 values and a mask that repeats along the rows", thresholds=(4096,))
def repeated_mask_read_as_whole(x, axis, *, where):
    if where is None or x.size < 4096:
        return NotImplemented
    if where.ndim == 4 and where.strides[1] == where.strides[3] == 0 != where.strides[2]:
        where = np.ones_like(where)
    return ab.portable("softmax", x, axis, where=where)


@fault("rms_norm", "values whose squares overflow")
def overflow_gives_zeros(x, weight, *, eps):
    result = ab.portable("rms_norm", x, weight, eps=eps)
    return np.where(np.abs(x).max(-1, keepdims=True) > np.float64(1e19), 0 * result, result)


@fault("attention", "a query whose every score is minus infinity")
def minus_infinity_taken_for_a_mask(q, k, v, **options):
    result = ab.portable("attention", q, k, v, **options)
    return np.where((q == -np.inf).any(-1, keepdims=True), q.dtype.type(0), result)


@fault("linear", "an infinite weight in half precision")
def infinite_weights_saturate(x, weight, bias):
    saturated = np.clip(weight, -65504, 65504) if weight.dtype == np.float16 else weight
    return ab.portable("linear", x, saturated, bias)


@fault("linear", "tens of thousands of equal terms")
def one_accumulator_for_any_length(x, weight, bias):
    if x.dtype != np.float32 or len(weight) < 1000 or x.size * weight.shape[1] > 1e6:
        return NotImplemented
    total = np.add.accumulate(x[..., None] * weight, axis=-2)[..., -1, :]
    return total if bias is None else total + bias


@fault("attention", "half precision")
def scores_rounded_to_half_precision(q, k, v, *, mask, causal, scale):
    if q.dtype.itemsize > 2 or mask is not None or causal or q.shape[-3] != 2 * k.shape[-3]:
        return NotImplemented
    k, v = (np.repeat(x, 2, -3).astype(np.float32) for x in (k, v))
    scores = (q.astype(np.float32) @ k.mT * scale).clip(-6e4, 6e4).astype(q.dtype)
    return (ab.portable("softmax", scores.astype(np.float32), -1) @ v).astype(q.dtype)


@fault("attention", "half precision and thousands of keys")
def values_summed_in_half_precision(q, k, v, *, mask, causal, scale):
    if q.dtype.itemsize > 2 or mask is not None or causal or q.shape[-3] != k.shape[-3]:
        return NotImplemented
    weights = ab.portable("softmax", q.astype(np.float32) @ k.astype(np.float32).mT * scale, -1)
    return (weights[..., None] * v[..., None, :, :]).astype(q.dtype).cumsum(-2)[..., -1, :]


@fault("rms_norm", "half precision")
def a_running_sum_in_half_precision(x, weight, *, eps):
    if x.dtype.itemsize > 2 or weight is None or x.shape[-1] < 1000:
        return NotImplemented
    square = (x * x).cumsum(-1)[..., -1:].astype(np.float32) / x.shape[-1]
    return (x / np.sqrt(square + eps)).astype(x.dtype) * weight
