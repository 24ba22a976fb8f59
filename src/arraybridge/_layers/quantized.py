"""Layers whose weights are stored in 8 or 4 bits."""

import math
from collections.abc import Callable
from typing import Any

from .._backends.registry import library_of
from .._backends.transfer import dtype_of
from .._base.blank import Blank
from .._base.types import Array, ArrayT, Shape, T
from .._calls.body import as_body
from .._calls.operands import ROLES, reconcile
from .._calls.shapes import ShapeError, shape_of, tidy
from .._ops.embedding import embedding, take_rows
from .._ops.experts import expert_linear
from .._ops.indices import check_indices
from .._ops.quantized import BITS, GROUP, dequantize, quantized_linear
from .basic import Embedding, Linear, folded, widened
from .experts import ExpertLinear
from .holders import attributes, children, set_attributes
from .module import Module
from .rounding import pack
from .transposed import transpose
from .tree import KEEP, inventory, join, rebuild, refuse_unreachable, walk

_ROLES = {"x": ROLES["float"], "scales": ROLES["scales"], "experts": ROLES["index"]}
_dequantize, _take_rows = as_body(dequantize), as_body(take_rows)


class Quantized(Module):
    __state__ = ("scales",)

    def __init__(self, codes: Array, scales: Array, width: int) -> None:
        self.codes = codes
        self.scales = scales
        self.width = width

    @property
    def bits(self) -> int:
        return BITS[dtype_of(self.codes)]

    def _expand(self, codes: Array, scales: Array) -> Array:
        (scales,) = widened(scales)
        return _dequantize(codes, scales, self.width, scales.dtype)


class QuantizedLinear(Quantized):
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


class QuantizedExpertLinear(Quantized):
    """What `quantize` makes of an `ExpertLinear`: ``codes`` and ``scales`` for each expert."""

    def __call__(self, x: Array, experts: Array) -> Array:
        library, (x, _, experts) = reconcile("expert_linear", _ROLES, (x, self.scales, experts))
        (count, outputs, groups), rows = self.scales.shape, math.prod(experts.shape)
        if tuple(x.shape) != (*experts.shape, self.width):
            raise ShapeError(
                f"expert_linear: x has shape {tidy(x.shape)}, but experts of shape "
                f"{tidy(experts.shape)} take one row of width {self.width} each"
            )
        xp = library.xp
        with library.backend.device_scope(x):
            if not 0 < rows < count:
                weights = library.cast(self._expand(self.codes, self.scales), x.dtype)
                return expert_linear(x, transpose(weights), experts)
            # A decode step reads only the experts that it chose.
            x, ids = xp.reshape(x, (rows, self.width)), xp.reshape(experts, (rows,))
            check_indices("expert_linear: expert {} is not one of 0 to {}", ids, count)
            codes, good = _take_rows(ids, xp.reshape(self.codes, (count, -1)))
            scales, _ = _take_rows(ids, xp.reshape(self.scales, (count, -1)))
            codes = xp.reshape(codes, (rows, *self.codes.shape[1:]))
            scales = xp.reshape(scales, (rows, outputs, groups))
            parts = [quantized_linear(x[i, :], codes[i, ...], scales[i, ...]) for i in range(rows)]
            result = xp.stack(parts)
            result = xp.where(good[:, None], result, xp.full_like(result, math.nan))
            return xp.reshape(result, (*experts.shape, outputs))


class QuantizedEmbedding(Quantized):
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


def quantize(model: T, bits: int = 8, *, output_bits: int = 8) -> T:
    """A copy of a model with the weights of each `Linear` and `ExpertLinear` in 8 or 4 bits.

    A language model's output layer gets ``output_bits``, since its errors reach the logits
    undamped. It is the `Linear` that has the shape of the largest `Embedding`, transposed. An
    `Embedding` that is tied to a `Linear` is quantized with it and stays tied. Activations keep
    their dtype. Subclasses of these layers are left alone, since they may compute something else.
    """
    for name, value in ("bits", bits), ("output_bits", output_bits):
        if value not in GROUP:
            raise ValueError(f"quantize: {name} must be 8 or 4, not {value!r}")
    if children(model) is None:
        raise TypeError(f"quantize: expected a layer or a model, not {type(model).__name__}")
    refuse_unreachable("quantize", model)
    tables = [tidy(x.weight.shape) for _, x in walk(model) if isinstance(x, Embedding)]
    output = max(tables, default=())[::-1]
    return quantize_layers(model, lambda _, shape: output_bits if shape == output else bits)


def quantize_layers(
    model: T, bits_for: Callable[[str, Shape], int | None], *, blank: bool = False
) -> T:
    """Quantize each layer for whose weight ``bits_for(name, shape)`` gives a width."""
    ties = inventory(model).ties

    def identity(path: str, layer: Module) -> tuple[str, bool]:
        """The same for layers whose rows of weights are the same."""
        name = join(path, "weight")
        source, transposed = ties.get(name, (name, False))
        return source, transposed != isinstance(layer, Linear)

    packed = {}
    for path, layer in walk(model):
        if type(layer) in (Linear, ExpertLinear) and (key := identity(path, layer)) not in packed:
            hollow: Any = Blank(tidy(layer.weight.shape), "float32")
            if bits := bits_for(key[0], hollow.shape):
                packed[key] = pack(key[0], hollow if blank else layer.weight, bits)

    copied = rebuild(model, lambda *_: KEEP)
    for path, layer in walk(copied):
        kind = type(layer)
        if kind in (Linear, ExpertLinear, Embedding) and (key := identity(path, layer)) in packed:
            weight = layer.weight
            new: Module
            if kind is Linear:
                new = QuantizedLinear(*packed[key], weight.shape[0], layer.bias)
            elif kind is Embedding:
                new = QuantizedEmbedding(*packed[key], weight.shape[1], dtype_of(weight))
            else:
                new = QuantizedExpertLinear(*packed[key], weight.shape[1])
            # The copy changes in place, so whatever else it holds or is held by stays.
            others = {name: x for name, x in attributes(layer).items() if name != "weight"}
            layer.__class__, layer.__dict__ = type(new), {}
            set_attributes(layer, attributes(new) | others)
    return copied
