"""Random calls of every kernel, between guard pages, against the reference.

``ARRAYBRIDGE_FUZZ_CASES=2000`` makes a long run of it. With ``-s`` it prints each case before it
runs, so the last line tells which one crashed. A new kernel needs a method of `Draw`.
"""

import math
import os

import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("numba")

from arraybridge._proofs import expect
from arraybridge_numba._kernels import ENTRIES
from plugins.numba.guarded import LAYOUTS, laid_out, run

CASES = int(os.environ.get("ARRAYBRIDGE_FUZZ_CASES", "8"))
HALVES = [np.float16, ml_dtypes.bfloat16]
SIZES = [1, 1, 2, 3, 5, 8, 15, 16, 17, 33, 64, 65, 100, 129, 257, 700, 4097]


class Draw:
    """Each method that is named after an operation returns its kernel's arguments."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = self.pick(np.float32, np.float64, *HALVES)
        self.special = self.pick(False, True)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self, rank, most=60_000):
        while math.prod(shape := [self.pick(*SIZES) for _ in range(rank)]) > most:
            pass
        return shape

    def arranged(self, x):
        """Any layout, with the axes in any order in memory, and any of them broadcast."""
        order = self.pick(np.arange(x.ndim), self.rng.permutation(x.ndim))
        layout = self.pick("plain", "plain", *LAYOUTS)
        x = laid_out(x.transpose(order), layout).transpose(np.argsort(order))
        if self.pick(False, False, False, True):
            x = np.broadcast_to(
                x[tuple(self.pick(slice(1), slice(None)) for _ in x.shape)], x.shape
            )
        return x

    def floats(self, *shape, dtype=None):
        dtype = dtype or self.dtype
        x = self.rng.standard_normal(shape) * self.pick(1, 1, 0.01, 8)
        if self.special and self.pick(False, True):
            info = ml_dtypes.finfo(dtype)
            top, tiny = float(info.max), float(info.tiny)
            value = self.pick(np.nan, np.inf, np.inf, top, top**0.5 * 4, tiny, 0)
            places = self.pick(self.rng.integers(x.size, size=2), slice(shape[-1]))
            x.reshape(-1)[places] = value * self.pick(1, -1)
        return self.arranged(x.astype(dtype))

    def maybe(self, *shape):
        return self.floats(*shape) if self.pick(False, True) else None

    def mask(self, *shape):
        if self.pick(False, True):
            return None
        mask = self.arranged(
            self.rng.random([self.pick(n, 1) for n in shape]) < self.pick(0.1, 0.8)
        )
        return np.broadcast_to(mask, shape) if self.pick(False, True) else mask

    def softmax(self):
        shape = self.shape(rank := self.pick(1, 2, 3, 4))
        axes = sorted({self.pick(*range(-rank, 0)) for _ in range(self.pick(1, 1, 2, 3))})
        axis = tuple(axes) if axes[1:] else axes[0]
        return (self.floats(*shape), axis), {"where": self.mask(*shape)}

    log_softmax = softmax

    def rms_norm(self):
        shape = self.shape(self.pick(1, 2, 3))
        return (self.floats(*shape), self.maybe(shape[-1])), {"eps": self.pick(0.0, 1e-5)}

    def layer_norm(self):
        (x, weight), settings = self.rms_norm()
        return (x, weight, self.maybe(x.shape[-1])), settings

    def silu(self):
        return (self.floats(*self.shape(self.pick(1, 2, 3))),), {}

    def gelu(self):
        return self.silu()[0], {"approximate": self.pick(False, True)}

    relu = sigmoid = silu

    def batch_norm(self):
        x = self.floats(*self.shape(self.pick(2, 3, 4, 5)))
        channels, dtype = x.shape[1], self.pick(self.dtype, np.float32)
        mean, variance = self.floats(channels, dtype=dtype), abs(self.floats(channels, dtype=dtype))
        return (x, mean, variance, self.maybe(channels), self.maybe(channels)), {"eps": 1e-5}

    def group_norm(self):
        batch, groups, each, *size = self.shape(self.pick(3, 4, 5))
        channels = groups * each
        x, settings = self.floats(batch, channels, *size), {"eps": self.pick(0.0, 1e-5)}
        return (x, groups, self.maybe(channels), self.maybe(channels)), settings

    def each_axis(self, axes, *choices):
        return tuple(self.pick(*choices) for _ in range(axes))

    def max_pool(self):
        x = self.floats(*self.shape(2 + (axes := self.pick(1, 2, 2, 3)), 20_000))
        if self.pick(False, False, False, True):
            return (x, x.shape[2:]), {"stride": x.shape[2:], "padding": (0,) * axes}
        size = tuple(min(self.pick(1, 2, 3, 3, 7, 17), n) for n in x.shape[2:])
        stride = self.pick(size, self.each_axis(axes, 1, 1, 2, 2, 3, 4))
        return (x, size), {"stride": stride, "padding": tuple(self.pick(0, n // 2) for n in size)}

    avg_pool = max_pool

    def conv(self):
        while True:
            axes, (inputs, outputs) = self.pick(1, 2, 2, 3), self.pick((1, 1), *[self.shape(2)] * 3)
            batch, groups, size = self.pick(1, 1, 2, 9), self.pick(1, 1, 3, 16), self.shape(axes)
            kernel = self.pick((1,) * axes, (3,) * axes, self.each_axis(axes, 1, 2, 3, 7, 16))
            stride = self.pick((1,) * axes, (2,) * axes, self.each_axis(axes, 1, 2, 3, 4, 16))
            padding = self.pick(tuple(n // 2 for n in kernel), self.each_axis(axes, 0, 0, 1, 5))
            dilation = self.pick((1,) * axes, self.each_axis(axes, 1, 2, 9, 20))
            spare = np.add(size, 2 * np.array(padding)) - np.subtract(kernel, 1) * dilation
            reads = batch * groups * math.prod(kernel) * math.prod(np.maximum(spare, size))
            if min(spare) > 0 and reads * inputs * (outputs + 30) < 30_000_000:
                break
        stored = self.dtype if self.dtype in HALVES else self.pick(self.dtype, self.dtype, *HALVES)
        x = self.floats(batch, groups * inputs, *size)
        weight = self.floats(groups * outputs, inputs, *kernel, dtype=stored)
        settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return (x, weight, self.maybe(groups * outputs)), settings

    def rope(self):
        *lead, pairs = self.shape(self.pick(2, 3, 4), 30_000)
        shape = [self.pick(n, 1) for n in lead[:-1]] + lead[-1:]
        positions = self.rng.integers(0, 9999, shape).astype(self.pick(np.int64, np.float32))
        arguments = self.floats(*lead, 2 * pairs), self.arranged(positions)
        settings = {"base": 1e4, "interleaved": self.pick(False, True)}
        if self.pick(False, True):
            rates = self.rng.random(self.pick(pairs, -(-pairs // 3)))
            settings["frequencies"] = self.arranged(rates.astype(self.pick(self.dtype, "f4", "f8")))
        return arguments, settings

    def attention(self):
        queries, keys, width, value_width = self.shape(4, 1_000_000)
        batch, key_heads = self.pick(1, 2), self.pick(1, 2)
        heads = key_heads * self.pick(1, 3)
        q, mask = self.floats(batch, heads, queries, width), self.mask(batch, heads, queries, keys)
        k, v = (self.floats(batch, key_heads, keys, n) for n in (width, value_width))
        scale = self.pick(width**-0.5, -0.3, 2.0)
        settings = {"mask": mask, "causal": self.pick(False, True), "scale": scale}
        if settings["causal"]:
            settings["window"] = self.pick(None, 1, *[self.pick(*SIZES)] * 3)
        if self.pick(False, True):
            shape = [self.pick(n, n, 1) for n in (batch, heads, queries, keys)]
            bias = self.floats(*shape, dtype=self.pick(self.dtype, np.float32))
            hiding = np.where(self.rng.random(shape) < 0.5, bias, -np.inf).astype(bias.dtype)
            settings["bias"] = self.pick(bias, hiding)
        return (q, k, v), settings | {"softcap": self.pick(None, None, 0.5, 50.0)}

    def cached_attention(self):
        (q, k, v), settings = self.attention()
        stop = np.array(self.rng.integers(k.shape[-2] + 2), self.pick(np.int32, np.int64))
        del settings["causal"]
        return (q, k, v, stop), {"bias": None, "window": None} | settings

    def indices(self, count, *shape):
        few = self.pick(count, count, min(count, 2))
        dtype = self.pick(np.int64, np.int32, np.uint16)
        indices = self.rng.integers(count - few, count, shape).astype(dtype)
        return np.flip(np.flip(indices).copy()) if shape and self.pick(False, True) else indices

    def top_k(self):
        x = self.floats(*self.shape(self.pick(1, 2, 3)))
        return (self.pick(x, x, np.rint(x)), min(self.pick(*SIZES), x.shape[-1])), {}

    def cross_entropy(self):
        *lead, classes = self.shape(self.pick(2, 3))
        arguments = self.floats(*lead, classes), self.indices(classes, *lead)
        return arguments, {"where": self.mask(*lead)}

    def expert_linear(self):
        (x, k, n), count = self.rows(), self.pick(1, 3, 20)
        stored = self.dtype if self.dtype in HALVES else self.pick(self.dtype, *HALVES)
        weights = np.array(self.floats(count, k, min(n, 257), dtype=stored), order="C")
        weights = self.pick(weights, weights[::-1], weights.mT.copy().mT)
        return (x, weights, self.indices(count, *x.shape[:-1])), {}

    def embedding(self):
        rows, width = self.shape(2)
        ids = self.rng.integers(0, min(rows, 128), self.shape(self.pick(1, 2), 300))
        ids = ids.astype(self.pick(np.int64, np.int32, np.uint8))
        return (self.arranged(ids), self.floats(rows, width)), {}

    def rows(self):
        rows, k, n = self.shape(3, 1_000_000)
        return self.floats(*self.pick([], [1], [rows], [rows], [2, rows]), k), k, n

    def linear(self):
        x, k, n = self.rows()
        stored = self.dtype if self.dtype in HALVES else self.pick(self.dtype, self.dtype, *HALVES)
        return (x, self.floats(k, n, dtype=stored), self.maybe(n)), {}

    def matmul(self):
        a, k, n = self.rows()
        return (a, self.floats(*self.pick([k], [k, n], [2, k, n], [3, 1, k, n]))), {}

    def quantized_linear(self):
        (x, k, n), (dtype, group, size) = self.rows(), self.pick(("i1", 64, 64), ("u1", 32, 16))
        groups = -(-k // group)
        codes = self.rng.integers(0, 256, (n, groups * size), np.uint8).view(dtype)
        scales = self.floats(n, groups, dtype=self.pick(np.float32, np.float16))
        return (x, self.arranged(codes), scales, self.maybe(n)), {}


def expected(op, args, kwargs):
    if op == "cached_attention":  # it is attention over the keys in use
        q, k, v, stop = args
        op, args = "attention", (q, k[..., :stop, :], v[..., :stop, :])
        used = {name: x[..., : max(stop, 1)] for name, x in kwargs.items() if hasattr(x, "shape")}
        kwargs = kwargs | used | {"causal": True}
    return expect(op, args, kwargs, strict=True)


@pytest.mark.parametrize("op", ENTRIES)
def test_random_calls_agree_with_the_reference(op):
    faults, judged = [], 0
    for seed in range(CASES):
        args, kwargs = getattr(Draw([seed, *op.encode()]), op)()
        given = [*args, *kwargs.values()]
        case = [(x.dtype.name, x.shape, x.strides) if hasattr(x, "shape") else x for x in given]
        print(op, seed, case)
        if (result := run(op, *args, **kwargs)) is not None:
            judged += 1
            if not (verdict := expected(op, args, kwargs).judge(result)).ok:
                faults.append(f"seed {seed}, {case}: {verdict.reason}")
    assert not faults, "\n".join(faults)
    assert judged > CASES / 2
