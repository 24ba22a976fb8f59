"""Matrix products, arranged so that BLAS gets one large call."""

from typing import Any

import numpy as np

import arraybridge as ab

from .kernel import in_full_precision

_SCORES_AT_ONCE = 1 << 22


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.ndim > 2 and b.ndim <= 2 and a.size > a.shape[-2] * a.shape[-1]:
        # NumPy would make one small call for each leading index.
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(a.shape[:-1] + b.shape[1:])
    return np.asarray(a @ b)


def _affine(x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    result = product(x, weight)
    if bias is not None:
        result += bias
    return result


def _prepare_linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None) -> Any:
    quiet = ab.quiet
    return None if x.itemsize == 2 else lambda x, w, b, _: quiet().run(_affine, x, w, b)


linear = in_full_precision(_affine)
linear.prepare = _prepare_linear  # type: ignore[attr-defined]


@in_full_precision
def attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, *, mask: Any, causal: bool, scale: float
) -> Any:
    queries, keys = q.shape[-2], k.shape[-2]
    if q.size // q.shape[-1] * keys > _SCORES_AT_ONCE:
        return NotImplemented
    scores = (q * scale).reshape(*k.shape[:-2], -1, q.shape[-1]) @ k.mT
    rows = scores.reshape(*q.shape[:-1], keys)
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
    return ab.portable("attention", q, k, v, mask=mask, causal=causal, scale=scale)


KERNELS = {"matmul": in_full_precision(product), "linear": linear, "attention": attention}
