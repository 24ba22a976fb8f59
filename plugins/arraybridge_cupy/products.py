"""Stacks of rows against one matrix, as one call of cuBLAS.

CuPy would copy a transposed weight and make a batched call.
"""

import arraybridge as ab

from .types import Array


def _flattened(op: str, x: Array, matrix: Array, *rest: Array | None) -> Array:
    if x.ndim <= 2 or matrix.ndim > 2:
        return NotImplemented
    with x.device:
        # The portable body takes half precision through float32.
        result: Array = ab.portable(op, x.reshape((-1, x.shape[-1])), matrix, *rest)
        return result.reshape(x.shape[:-1] + matrix.shape[1:])


def matmul(a: Array, b: Array) -> Array:
    return _flattened("matmul", a, b)


def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    return _flattened("linear", x, weight, bias)


KERNELS = {"matmul": ab.Kernel(matmul), "linear": ab.Kernel(linear)}
