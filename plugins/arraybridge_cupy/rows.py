"""Launch the fused softmax and norm kernels, which work along the last axis."""

import math
from functools import cache
from typing import Any

import cupy
import numpy as np

from .source import Shape, source

_WIDEST = 1 << 20
"""One block takes a whole row. For longer rows that is slow, and each thread's sum too long."""


@cache
def _kernel(op: str, dtype: np.dtype, shape: Shape) -> Any:
    return cupy.RawKernel(source(op, dtype.name, shape), "rows")


def _launch(op: str, x: Any, weight: Any = None, bias: Any = None, eps: float = 0.0) -> Any:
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


def softmax(x: Any, axis: Any, *, where: Any) -> Any:
    return _launch("softmax", x) if axis == -1 and where is None else NotImplemented


def log_softmax(x: Any, axis: Any, *, where: Any) -> Any:
    return _launch("log_softmax", x) if axis == -1 and where is None else NotImplemented


def layer_norm(x: Any, weight: Any, bias: Any, *, eps: float) -> Any:
    return _launch("layer_norm", x, weight, bias, eps)


def rms_norm(x: Any, weight: Any, *, eps: float) -> Any:
    return _launch("rms_norm", x, weight, None, eps)


KERNELS = {kernel.__name__: kernel for kernel in (softmax, log_softmax, layer_norm, rms_norm)}
