"""MLX's dtypes, transfers and transformations. Its arrays belong to no device."""

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import mlx.core as mx
import numpy as np

import arraybridge as ab


def _matmul(a: mx.array, b: mx.array, /) -> mx.array:
    """MLX multiplies only floating matrices, and on Linux with one accumulator for each sum."""
    if a.dtype == b.dtype == mx.float32 and b.ndim > 1 and (half := a.shape[-1] // 2) > 4096:
        return _matmul(a[..., :half], b[..., :half, :]) + _matmul(a[..., half:], b[..., half:, :])
    if mx.issubdtype(dtype := mx.result_type(a, b), mx.inexact):
        return a @ b
    if a.ndim > 1 and b.ndim > 1:
        a, b = a[..., None, :], b[..., None, :, :]
    return (a * (b.mT if b.ndim > 1 else b)).sum(-1).astype(dtype)


def _cumulative_sum(x: mx.array, /, *, axis: int) -> mx.array:
    """MLX keeps the running sum in half precision, where 256 + 1 is 256."""
    half = x.dtype in (mx.float16, mx.bfloat16)
    return x.astype(mx.float32).cumsum(axis).astype(x.dtype) if half else x.cumsum(axis)


def _argsort(x: mx.array, /, *, axis: int) -> mx.array:
    """MLX's own gives unsigned indices, and tries to differentiate them."""
    return mx.argsort(mx.stop_gradient(x), axis).astype(mx.int32)


class MlxBackend(ab.Backend):
    dtype_advice = "MLX has no float64 on a GPU, and computes much of it in float32 on the CPU."

    def __init__(self) -> None:
        own = {"matmul": _matmul, "cumulative_sum": _cumulative_sum, "argsort": _argsort}
        super().__init__(ab.adapt_namespace(mx, bool=mx.bool_, **own), [mx.array])

    def dtypes(self, device: None) -> dict[str, mx.Dtype]:
        return {name: x for name, x in super().dtypes(None).items() if name != "float64"}

    def to_numpy(self, x: mx.array) -> np.ndarray:
        if x.dtype == mx.bfloat16:
            return self.to_numpy(x.view(mx.uint16)).view(ml_dtypes.bfloat16)
        return np.asarray(self.finish(x))

    def from_numpy(self, array: np.ndarray, device: None) -> Any:
        if array.dtype == ml_dtypes.bfloat16:
            return self.finish(mx.array(array.view(np.uint16)).view(mx.bfloat16))
        return mx.array(array)

    def synchronize(self, device: None) -> None:
        mx.synchronize()

    def finish(self, x: mx.array) -> Any:
        mx.eval(x)
        return x

    def readable(self, x: mx.array) -> bool:
        return False

    def jit(self, program: "ab.Program") -> Callable[..., Any]:
        return mx.compile(program.flat("eval an array during function transformations"))

    def write_at(self, buffer: mx.array, new: mx.array, start: mx.array, *, axis: int) -> Any:
        return mx.slice_update(buffer, new, start[None], [axis % buffer.ndim])

    def value_and_grad(self, function: Callable[..., Any], arrays: Sequence[mx.array]) -> Any:
        return mx.value_and_grad(function)(list(arrays))
