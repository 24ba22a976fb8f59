"""Layers whose weights are stored in 8 or 4 bits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends.registry import library_of
from .._backends.targets import placement_of
from .._backends.transfer import dtype_of, from_host, to_host
from .._base.blank import Blank
from .._base.types import Array, ArrayT, T
from .._calls.body import as_body
from .._calls.shapes import ShapeError, shape_of, tidy
from .._ops.embedding import embedding, take_rows
from .._ops.quantized import BITS, GROUP, dequantize, quantized_linear, stored_shapes
from .basic import Embedding, Linear, folded, widened
from .holders import attributes, children, set_attributes
from .module import Module
from .transposed import transpose
from .tree import KEEP, inventory, join, rebuild, refuse_unreachable, walk

_WEIGHTS_AT_ONCE = 1 << 18
_dequantize, _take_rows = as_body(dequantize), as_body(take_rows)


class _Quantized(Module):
    __state__ = ("scales",)

    def __init__(self, codes: Array, scales: Array, width: int) -> None:
        self.codes = codes
        self.scales = scales
        self.width = width

    @property
    def bits(self) -> int:
        return BITS[dtype_of(self.codes)]

    def _expand(self, codes: Array, scales: Array) -> Array:
        return _dequantize(codes, scales, self.width, scales.dtype)


class QuantizedLinear(_Quantized):
    """What `quantize` makes of a `Linear`: ``codes``, ``scales`` and ``bias``."""

    def __init__(self, codes: Array, scales: Array, width: int, bias: Array | None = None) -> None:
        super().__init__(codes, scales, width)
        self.bias = bias

    @property
    def in_features(self) -> int:
        return self.width

    @property
    def out_features(self) -> int:
        return self.codes.shape[0]

    def __call__(self, x: ArrayT) -> ArrayT:
        # The operation knows the width only to the nearest group.
        shape = x.shape if hasattr(x, "shape") else shape_of(x)
        if not shape or shape[-1] != self.width:
            raise ShapeError(
                f"linear: x has shape {shape_of(x)}, but the layer takes rows of width {self.width}"
            )
        return quantized_linear(x, self.codes, self.scales, self.bias)

    def dequantize(self) -> Linear:
        """The plain layer that computes the same."""
        scales, _ = widened(self.scales, self.bias)
        return folded(transpose(self._expand(self.codes, scales)), self.bias, [self.bias])


class QuantizedEmbedding(_Quantized):
    """What `quantize` makes of an `Embedding` that is tied to a `Linear`."""

    def __init__(self, codes: Array, scales: Array, width: int, dtype: str = "float32") -> None:
        super().__init__(codes, scales, width)
        self.dtype = dtype
        """The dtype of the rows, which was the table's."""

    def __call__(self, ids: Any) -> Array:
        scales = embedding(ids, self.scales)  # checks the ids, or makes a bad one's row NaN
        library = library_of(scales)
        ids = library.xp.asarray(ids, device=library.backend.device_like(scales))
        with library.backend.device_scope(scales):
            rows = self._expand(_take_rows(ids, self.codes)[0], scales)
            return library.cast(rows, library.dtypes[self.dtype])


def quantized_tables(model: object) -> dict[str, QuantizedEmbedding]:
    """Each by the name of the empty array in which a checkpoint keeps its ``dtype``."""
    return {join(p, "empty"): x for p, x in walk(model) if isinstance(x, QuantizedEmbedding)}


def quantize(model: T, bits: int = 8) -> T:
    """A copy of a model with the weights of each `Linear` stored in 8 or 4 bits.

    An `Embedding` that is tied to a `Linear` is quantized with it and stays tied. Activations
    keep their dtype. Subclasses of these layers are left alone, since they may compute
    something else.
    """
    if bits not in GROUP:
        raise ValueError(f"quantize: bits must be 8 or 4, not {bits!r}")
    if children(model) is None:
        raise TypeError(f"quantize: expected a layer or a model, not {type(model).__name__}")
    refuse_unreachable("quantize", model)
    return quantize_layers(model, lambda _: bits)


def quantize_layers(model: T, bits_for: Callable[[str], int | None], *, blank: bool = False) -> T:
    """Quantize each `Linear` for which ``bits_for(name of its weight)`` gives a width."""
    ties = inventory(model).ties

    def identity(path: str, layer: Module) -> tuple[str, bool]:
        """The same for layers whose rows of weights are the same."""
        name = join(path, "weight")
        source, transposed = ties.get(name, (name, False))
        return source, transposed != isinstance(layer, Linear)

    packed = {}
    for path, layer in walk(model):
        key = identity(path, layer)
        if type(layer) is Linear and key not in packed and (bits := bits_for(key[0])):
            hollow: Any = Blank(tidy(layer.weight.shape), "float32")
            packed[key] = _pack(key[0], hollow if blank else layer.weight, bits)

    copied = rebuild(model, lambda *_: KEEP)
    for path, layer in list(walk(copied)):
        if type(layer) in (Linear, Embedding) and (key := identity(path, layer)) in packed:
            weight, linear = layer.weight, type(layer) is Linear
            width = weight.shape[0 if linear else 1]
            extra: Any = layer.bias if linear else dtype_of(weight)
            new = (QuantizedLinear if linear else QuantizedEmbedding)(*packed[key], width, extra)
            # The copy changes in place, so whatever else it holds or is held by stays.
            others = {name: x for name, x in attributes(layer).items() if name != "weight"}
            layer.__class__, layer.__dict__ = type(new), {}
            set_attributes(layer, attributes(new) | others)
    return copied


def _pack(name: str, weight: Array, bits: int) -> tuple[Any, Any]:
    """The codes and scales of an ``(in, out)`` weight, on its target."""
    width, outputs = weight.shape
    shapes = stored_shapes(width, outputs, bits)
    dtypes = ("int8" if bits == 8 else "uint8", "float32")
    if isinstance(weight, Blank):
        return Blank(shapes[0], dtypes[0]), Blank(shapes[1], dtypes[1])
    rows = to_host(weight).T
    codes, scales = np.empty(shapes[0], dtypes[0]), np.empty(shapes[1], dtypes[1])
    step = max(_WEIGHTS_AT_ONCE // max(width, 1), 1)
    for start in range(0, outputs if width else 0, step):
        part = slice(start, start + step)
        padded = np.zeros((len(rows[part]), scales.shape[1] * GROUP[bits]), np.float32)
        with np.errstate(over="ignore"):
            padded[:, :width] = rows[part]
        if not math.isfinite(np.abs(padded).max()):
            raise ValueError(f"quantize: {name} holds NaN, or values beyond float32")
        rounded, scale = _round(padded.reshape(len(padded), -1, GROUP[bits]), bits)
        codes[part], scales[part] = rounded.reshape(len(padded), -1), scale[..., 0]
    place = placement_of(weight)
    return from_host(codes, place, copy=False), from_host(scales, place, copy=False)


def _round(groups: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Give each group's largest weight the code furthest from zero, whatever its sign."""
    levels = 1 << (bits - 1)
    peak = np.take_along_axis(groups, np.abs(groups).argmax(-1, keepdims=True), -1)
    scale = peak / (-127 if bits == 8 else -8)
    steps = np.divide(groups, scale, out=np.zeros_like(groups), where=scale != 0)
    codes = np.rint(steps).clip(-levels, levels - 1)
    if bits == 8:
        return codes, scale
    low, high = np.split((codes + 8).astype(np.uint8), 2, axis=-1)
    return low | high << 4, scale
