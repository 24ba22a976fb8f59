"""Matrix products, arranged so that BLAS gets one large call."""

from typing import Any

import numpy as np

import arraybridge as ab

from .kernel import Function, in_full_precision, is_half

_SCORES_AT_ONCE = 1 << 22
_TINY = 1 << 19
"""Multiplications below which the time that NumPy takes to start a product shows."""


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.ndim > 2 and b.ndim <= 2 and a.size > a.shape[-2] * a.shape[-1]:
        # NumPy would make one small call for each leading index.
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(a.shape[:-1] + b.shape[1:])
    return np.asarray(a @ b)


def _prepare_product(a: np.ndarray, b: np.ndarray, bias: np.ndarray | None = None) -> Function:
    # dot takes half the time of matmul to start. But it treats a lone value as a scalar, and BLAS
    # skips a product with a zero scalar even where it should be NaN.
    plain = a.ndim <= 2 == b.ndim and len(b) > 1 and a.dtype.kind == "f"
    multiply: Function = np.ndarray.dot if plain and a.size * b.shape[1] < _TINY else _product

    def affine(a: np.ndarray, b: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        result = multiply(a, b)
        if bias is not None:
            result += bias
        return result

    if is_half(a):
        return in_full_precision(affine)
    quiet = ab.quiet
    if bias is None:
        return lambda a, b, bias=None: quiet().run(multiply, a, b)
    return lambda a, b, bias: quiet().run(affine, a, b, bias)


@in_full_precision
def attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, *, mask: Any, causal: bool, scale: float,
    bias: np.ndarray | None = None,
) -> Any:  # fmt: skip
    queries, keys = q.shape[-2], k.shape[-2]
    if q.size // q.shape[-1] * keys > _SCORES_AT_ONCE:
        return NotImplemented
    scores = (q * scale).reshape(*k.shape[:-2], -1, q.shape[-1]) @ k.mT
    rows = scores.reshape(*q.shape[:-1], keys)
    if bias is not None:
        rows += bias
    if mask is not None:
        np.copyto(rows, -np.inf, where=~mask)
    if causal and queries > 1:
        np.copyto(rows, -np.inf, where=~np.tri(queries, keys, keys - queries, dtype=bool))
    rows -= np.maximum.reduce(rows, -1, keepdims=True)
    np.exp(rows, out=rows)
    result = (rows.reshape(scores.shape) @ v).reshape(*q.shape[:-1], -1)
    result /= np.add.reduce(rows, -1, keepdims=True)
    # A query that sees nothing, and a hidden NaN, both show as a result that is not finite.
    if np.isfinite(result).all():
        return result
    return ab.portable("attention", q, k, v, mask=mask, causal=causal, scale=scale, bias=bias)


_PRODUCT = ab.Kernel(prepare=_prepare_product)

KERNELS = {"matmul": _PRODUCT, "linear": _PRODUCT, "attention": attention}
