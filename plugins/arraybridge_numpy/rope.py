"""rope from a table of angles, which the layers of a model share."""

from functools import lru_cache
from typing import Any

import numpy as np

import arraybridge as ab

from .kernel import in_full_precision

_LARGEST_KEPT = 1 << 16


def _tables(
    positions: np.ndarray, width: int, base: float, interleaved: bool, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The factors of each value and of its partner."""
    angles = positions[..., None].astype(np.float64) * base ** (np.arange(0, width, 2) / -width)
    cos, sin = np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)
    axis = -1 if interleaved else -2
    return np.stack([cos, cos], axis), np.stack([-sin, sin], axis)


@lru_cache(maxsize=4)
def _kept(data: bytes, shape: Any, dtype: np.dtype, *settings: Any) -> tuple[Any, Any]:
    return _tables(np.frombuffer(data, dtype).reshape(shape), *settings)


@in_full_precision
def rope(x: np.ndarray, positions: np.ndarray, *, base: float, interleaved: bool) -> np.ndarray:
    settings = (x.shape[-1], base, interleaved, x.dtype)
    if positions.size * x.shape[-1] <= _LARGEST_KEPT:
        cos, sin = _kept(positions.tobytes(), positions.shape, positions.dtype, *settings)
    else:
        cos, sin = _tables(positions, *settings)
    pairs = x.reshape(x.shape[:-1] + cos.shape[-2:])
    result = pairs * cos
    result += (pairs[..., ::-1] if interleaved else pairs[..., ::-1, :]) * sin
    return result.reshape(x.shape)


KERNELS = {"rope": ab.Kernel(rope, thresholds=[_LARGEST_KEPT])}
