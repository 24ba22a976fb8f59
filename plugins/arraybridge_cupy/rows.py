"""Launch the fused softmax and norm kernels, which work along the last axis."""

import math
from collections.abc import Callable
from functools import cache

import cupy
import numpy as np

import arraybridge as ab

from .source import Shape, source
from .types import Array

_WIDEST = 1 << 20
"""One block takes a whole row. For longer rows that is slow, and each thread's sum too long."""


@cache
def _kernel(op: str, dtype: np.dtype, shape: Shape) -> Callable[..., None]:
    return cupy.RawKernel(source(op, dtype.name, shape), "rows")


def _launch(
    op: str, x: Array, weight: Array | None = None, bias: Array | None = None, eps: float = 0.0
) -> Array:
    width = x.shape[-1]
    if width > _WIDEST or cupy.cuda.runtime.is_hip:  # the source assumes NVIDIA's warps of 32
        return NotImplemented
    count, shape = x.size // width, Shape.for_width(width)
    blocks = -(-count * shape.team // shape.block)
    with x.device:
        inputs = [None if a is None else cupy.ascontiguousarray(a) for a in (x, weight, bias)]
        result = cupy.empty(x.shape, x.dtype)
        numbers = (np.int64(count), np.int64(width), np.float64(math.sqrt(eps)))
        _kernel(op, x.dtype, shape)((blocks,), (shape.block,), (*inputs, result, *numbers))
    return result


def softmax(x: Array) -> Array:
    return _launch("softmax", x)


def log_softmax(x: Array) -> Array:
    return _launch("log_softmax", x)


def layer_norm(x: Array, weight: Array | None, bias: Array | None, *, eps: float) -> Array:
    return _launch("layer_norm", x, weight, bias, eps)


def rms_norm(x: Array, weight: Array | None, *, eps: float) -> Array:
    return _launch("rms_norm", x, weight, None, eps)


KERNELS = {f.__name__: ab.Kernel(f) for f in (softmax, log_softmax, layer_norm, rms_norm)}
