"""Row operations as the plain formula, worked in place. The portable body takes the hard rows."""

import math
from functools import cache, partial
from typing import Any

import numpy as np

import arraybridge as ab

from .kernel import in_full_precision

_LEAST_EPS = 1e-30
"""With a smaller eps, squares that underflow could matter."""
_SHORT_SUM = 512
_CACHED = 1 << 15
"""A formula of many passes works on this many values at a time, which stay in the cache."""
_STEPS = 512
_FIRST_STEP, _LAST_STEP = -15 * _STEPS, 6 * _STEPS
"""GELU's table has this many steps to the unit. Beyond its ends float32 holds just 0 and 1."""


def _shifted(x: np.ndarray, axis: Any) -> np.ndarray:
    return x - np.maximum.reduce(x, axis, keepdims=True)


def _sum(x: np.ndarray, axis: Any) -> np.ndarray:
    # NumPy sums pairwise only along contiguous memory; elsewhere its error grows with the length.
    if type(axis) is int and (x.strides[axis] == x.itemsize or x.shape[axis] <= _SHORT_SUM):
        return np.add.reduce(x, axis, keepdims=True)
    return np.add.reduce(x, axis, np.float64, keepdims=True).astype(x.dtype)


@in_full_precision
def softmax(x: np.ndarray, axis: Any, *, where: Any) -> Any:
    result = _shifted(x if where is None else np.where(where, x, -np.inf), axis)
    np.exp(result, out=result)
    result /= _sum(result, axis)
    if where is not None:
        np.copyto(result, 0, where=~where)
    return result


@in_full_precision
def log_softmax(x: np.ndarray, axis: Any, *, where: Any) -> Any:
    result = _shifted(x if where is None else np.where(where, x, -np.inf), axis)
    result -= np.log(_sum(np.exp(result), axis))
    if where is not None:
        np.copyto(result, -np.inf, where=~where)
    return result


@in_full_precision
def cross_entropy(logits: np.ndarray, labels: np.ndarray, *, where: np.ndarray | None) -> Any:
    shifted = _shifted(logits.reshape(labels.size, -1), 1)
    chosen = labels if where is None else np.where(where, labels, 0)
    try:  # unlike indexing, this refuses a negative label
        places = np.ravel_multi_index((np.arange(labels.size), chosen.ravel()), shifted.shape)
    except (TypeError, ValueError):
        return NotImplemented
    picked = shifted.take(places)
    losses = np.log(_sum(np.exp(shifted, out=shifted), 1).ravel()) - picked
    losses = losses.reshape(labels.shape)
    return losses if where is None else np.where(where, losses, 0)


def _normalised(x: np.ndarray, weight: Any, eps: float, out: Any = None) -> np.ndarray | None:
    """Rows over their root mean square, or None if a square overflowed."""
    width = x.shape[-1]
    dot = x.strides[-1] == x.itemsize and width <= 16 * _SHORT_SUM
    if dot and x.size == width:  # Python's own arithmetic is quicker on one number
        largest = root = math.sqrt(float(np.vdot(x, x)) / width + eps)
    else:
        squares = np.vecdot(x, x)[..., None] if dot else _sum(x * x, -1)
        largest, root = np.maximum.reduce(squares, None), np.sqrt(squares / width + eps)
    if not largest < math.inf:
        return None
    result = np.divide(x, root, out=out)
    if weight is not None:
        result *= weight
    return result


@in_full_precision
def layer_norm(x: np.ndarray, weight: Any, bias: Any, *, eps: float) -> Any:
    if eps < _LEAST_EPS:
        return NotImplemented
    centred = x - x[..., :1]  # exact where the row lies far from zero
    centred -= _sum(centred, -1) / x.shape[-1]
    result = _normalised(centred, weight, eps, out=centred)
    if result is None:
        return ab.portable("layer_norm", x, weight, bias, eps=eps)
    if bias is not None:
        result += bias
    return result


@in_full_precision
def rms_norm(x: np.ndarray, weight: Any, *, eps: float) -> Any:
    if eps < _LEAST_EPS:
        return NotImplemented
    result = _normalised(x, weight, eps)
    return ab.portable("rms_norm", x, weight, eps=eps) if result is None else result


@in_full_precision
def group_norm(x: np.ndarray, groups: int, weight: Any, bias: Any, *, eps: float) -> Any:
    rows = layer_norm(x.reshape(len(x), groups, -1), None, None, eps=eps)
    if rows is NotImplemented:
        return rows
    channels = rows.reshape(*x.shape[:2], -1)
    if weight is not None:
        channels *= weight[:, None]
    if bias is not None:
        channels += bias[:, None]
    return channels.reshape(x.shape)


def _gated(x: np.ndarray | float, negated: np.ndarray) -> np.ndarray:
    """``x * sigmoid(-negated)``, in the memory of ``negated``."""
    np.exp(negated, out=negated)
    negated += 1
    return np.divide(x, negated, out=negated)


@in_full_precision
def silu(x: np.ndarray) -> Any:
    return _gated(x, -x) if x.ndim else NotImplemented


@in_full_precision
def sigmoid(x: np.ndarray) -> Any:
    return _gated(1.0, -x) if x.ndim else NotImplemented


@in_full_precision
def relu(x: np.ndarray) -> Any:
    return np.maximum(x, 0) if x.ndim else NotImplemented


@in_full_precision
def gelu(x: np.ndarray, *, approximate: bool) -> Any:
    if approximate and x.ndim:
        inner = x * x
        inner *= -math.sqrt(8 / math.pi) * 0.044715
        inner -= math.sqrt(8 / math.pi)
        inner *= x
        return _gated(x, inner)
    exact = _looked_up if x.dtype == np.float32 else partial(ab.portable, "gelu", approximate=False)
    if x.size <= _CACHED:
        return exact(x) if x.ndim else NotImplemented
    flat, result = x.reshape(-1), np.empty(x.size, x.dtype)
    for start in range(0, x.size, _CACHED):
        part = slice(start, start + _CACHED)
        result[part] = exact(flat[part])
    return result.reshape(x.shape)


@cache
def _normal_table() -> tuple[np.ndarray, np.ndarray]:
    """The normal distribution function at each step, and its rise to the next."""
    steps = range(_FIRST_STEP, _LAST_STEP + 2)
    values = np.array([math.erfc(-step / _STEPS / math.sqrt(2)) / 2 for step in steps])
    return values[:-1].astype(np.float32), np.diff(values).astype(np.float32)


def _looked_up(x: np.ndarray) -> np.ndarray:
    """GELU in float32. NumPy has no erf, and a polynomial would take four times the passes."""
    values, rises = _normal_table()
    place = x * _STEPS
    np.fmax(np.minimum(place, _LAST_STEP, out=place), _FIRST_STEP, out=place)
    step = np.floor(place)
    place -= step
    step -= _FIRST_STEP
    index = step.astype(np.intp)
    place *= rises.take(index)
    place += values.take(index)
    place *= x
    return place


def embedding(ids: np.ndarray, table: np.ndarray) -> np.ndarray:
    return table[ids]


KERNELS = {
    "softmax": softmax,
    "log_softmax": log_softmax,
    "cross_entropy": ab.Kernel(cross_entropy, checks_indices=True),  # by declining
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "gelu": ab.Kernel(gelu, thresholds=[_CACHED]),
    "silu": silu,
    "sigmoid": sigmoid,
    "relu": relu,
    "group_norm": group_norm,
    "embedding": embedding,
}
