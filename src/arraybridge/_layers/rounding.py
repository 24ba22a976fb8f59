"""Round a weight to the codes and scales that `quantized_linear` reads."""

import math
from typing import Any

import numpy as np

from .._backends.targets import placement_of
from .._backends.transfer import from_host, to_host
from .._base.blank import Blank
from .._base.dtypes import host_dtype
from .._base.types import Array
from .._ops.quantized import GROUP, stored_shapes

_WEIGHTS_AT_ONCE = 1 << 18
_DTYPES = {8: ("int8", "float32"), 4: ("uint8", "bfloat16")}
"""Of codes and scales. bfloat16 saves a tenth of the size, and has the range of float32."""
_SPANS = (8.0, 7.0, 7.5, 8.5)
"""The steps from zero to a group's largest weight that are tried at 4 bits."""


def pack(name: str, weight: Array, bits: int) -> tuple[Any, Any]:
    """The codes and scales of a weight ``(..., in, out)``, on its target."""
    *stack, width, outputs = weight.shape
    shapes = [(*stack, *shape) for shape in stored_shapes(width, outputs, bits)]
    dtypes = _DTYPES[bits]
    if isinstance(weight, Blank):
        return Blank(shapes[0], dtypes[0]), Blank(shapes[1], dtypes[1])
    host = to_host(weight).mT
    codes, scales = np.empty(shapes[0], dtypes[0]), np.empty(shapes[1], host_dtype(dtypes[1]))
    step = max(_WEIGHTS_AT_ONCE // max(width, 1), 1)
    for matrix in np.ndindex(*stack):
        for start in range(0, outputs if width else 0, step):
            part = (*matrix, slice(start, start + step))
            padded = np.zeros((len(host[part]), scales.shape[-1] * GROUP[bits]), np.float32)
            with np.errstate(over="ignore"):
                padded[:, :width] = host[part]
            if not math.isfinite(np.abs(padded).max()):
                raise ValueError(f"quantize: {name} holds NaN, or values beyond float32")
            rounded, scale = _round(padded.reshape(-1, GROUP[bits]), bits)
            codes[part], scales[part] = (x.reshape(len(padded), -1) for x in (rounded, scale))
    place = placement_of(weight)
    wide = None if dtypes[1] in place.dtypes else "float32"
    return from_host(codes, place, copy=False), from_host(scales, place, wide, copy=False)


def _round(groups: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Each group's largest weight gets a negative code, since those reach one further."""
    peak = np.take_along_axis(groups, np.abs(groups).argmax(-1, keepdims=True), -1)
    unit = np.divide(groups, -peak, out=np.zeros_like(groups), where=peak != 0)
    if bits == 8:
        return np.rint(unit * 127), peak / -127
    codes, step = _best_nibbles(unit)
    low, high = np.split((codes + 8).astype(np.uint8), 2, axis=-1)
    return low | high << 4, -peak * step


def _best_nibbles(unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes that point most nearly as each group does, and their step. Groups reach -1.

    The step keeps a group's product with itself, which a least-squares fit would shrink. No
    weight moves by more than 1/8.
    """

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", a, b)[:, None]

    length, highest = dot(unit, unit), unit.max(-1, keepdims=True)
    best = spans = steps = np.zeros_like(length)
    for span in _SPANS:
        codes = np.rint(unit * span).clip(-8, 7)
        along = np.maximum(dot(codes, unit), 1)
        step = (length / along).clip(0.96 / span, 1.04 / span)
        fit = along**2 / np.maximum(dot(codes, codes), 1)
        better = (fit > best * 1.00001) & (highest - 7 * step < 0.12)
        best, spans = np.where(better, fit, best), np.where(better, span, spans)
        steps = np.where(better, step, steps)
    return np.rint(unit * spans).clip(-8, 7), steps
