"""Stacks of rows against one matrix, as one call of cuBLAS.

CuPy would copy a transposed weight and make a batched call.
"""

from typing import Any

import arraybridge as ab

from .namespace import on_own_device


def _flattened(op: str, x: Any, matrix: Any, *rest: Any) -> Any:
    if x.ndim <= 2 or matrix.ndim > 2:
        return NotImplemented
    # The portable body takes half precision through float32.
    result = ab.portable(op, x.reshape(-1, x.shape[-1]), matrix, *rest)
    return result.reshape(x.shape[:-1] + matrix.shape[1:])


@on_own_device
def matmul(a: Any, b: Any) -> Any:
    return _flattened("matmul", a, b)


@on_own_device
def linear(x: Any, weight: Any, bias: Any) -> Any:
    return _flattened("linear", x, weight, bias)


KERNELS = {"matmul": matmul, "linear": linear}
