"""Parameters and bytes, layer by layer."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass

from rich.filesize import decimal

from .._backends.transfer import dtype_of
from .._base.dtypes import host_dtype
from .._base.tables import text_table
from .._base.types import Shaped
from .._layers.checkpoint import contents
from .._layers.holders import children
from .._layers.quantized import QuantizedEmbedding, QuantizedExpertLinear, QuantizedLinear
from .._layers.tree import inventory, refuse_unreachable, walk
from .._ops.quantized import BITS


@dataclass
class LayerSize:
    """The arrays that one layer holds itself, apart from those of the layers inside it."""

    name: str
    dtypes: list[str]
    parameters: int = 0
    bytes: int = 0


@dataclass(repr=False)
class Summary:
    """The size of a model. Tied arrays count once."""

    layers: list[LayerSize]

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    @property
    def bytes(self) -> int:
        """As it is stored now."""
        return sum(layer.bytes for layer in self.layers)

    @property
    def bytes_at(self) -> dict[int, int]:
        """By bits for each parameter: 32, 16, 8 and 4. The scales of `quantize` come on top."""
        return {bits: -(-self.parameters * bits // 8) for bits in (32, 16, 8, 4)}

    def __repr__(self) -> str:
        layers = [*self.layers, LayerSize("total", [], self.parameters, self.bytes)]
        table = text_table(
            ["layer", "dtype", "parameters", "bytes"],
            [
                (x.name or "-", " ".join(x.dtypes), f"{x.parameters:,}", f"{x.bytes:,}")
                for x in layers
            ],
            words=2,
        )
        widths = ", ".join(f"{decimal(n)} at {bits} bits" for bits, n in self.bytes_at.items())
        return f"{table}\n{widths}"


def summary(model_or_path: object) -> Summary:
    """The parameters and bytes of a model, a dict of arrays or a checkpoint.

    Of a checkpoint it reads only the headers.

    >>> from arraybridge import Embedding, blank
    >>> with blank():
    ...     summary(Embedding(151936, 4096)).parameters
    622329856
    """
    widths = {}
    arrays: Mapping[str, Shaped]
    if isinstance(model_or_path, str | os.PathLike):
        arrays = contents(model_or_path)
    elif children(model_or_path) is not None:
        refuse_unreachable("summary", model_or_path, copying=False)
        arrays = inventory(model_or_path).arrays
        quantized = QuantizedLinear | QuantizedExpertLinear | QuantizedEmbedding
        widths = {name: x.width for name, x in walk(model_or_path) if isinstance(x, quantized)}
    else:
        raise TypeError(f"summary: expected a model or a path, not {type(model_or_path).__name__}")

    layers: dict[str, LayerSize] = {}
    for name, array in arrays.items():
        owner, _, attribute = name.rpartition(".")
        dtype, count = dtype_of(array), math.prod(array.shape)
        layer = layers.setdefault(owner, LayerSize(owner, []))
        layer.bytes += count * host_dtype(dtype).itemsize
        if count and dtype not in layer.dtypes:
            layer.dtypes.append(dtype)
        codes = arrays.get(name.removesuffix(attribute) + "codes")
        if codes is not None and dtype_of(codes) in BITS and len(codes.shape) >= 2:
            padded = codes.shape[-1] * 8 // BITS[dtype_of(codes)]
            weights = math.prod(codes.shape[:-1]) * widths.get(owner, padded)
            count = {"codes": weights, "scales": 0}.get(attribute, count)
        layer.parameters += count
    return Summary(list(layers.values()))
