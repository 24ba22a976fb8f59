"""Low-rank adaptation."""

import numpy as np

from .._backends.registry import library_of
from .._base.types import Array
from .._calls.body import as_body
from .._calls.settings import number
from .._ops.linear import linear, matmul
from .basic import Linear, folded, home_of, widened
from .initial import Seed, new_array, uniform
from .module import Module
from .quantized import QuantizedLinear


class LoRA(Module):
    """``base(x) + x @ down @ up * alpha / rank``, where ``alpha`` defaults to ``rank``.

    ``down`` is ``(in, rank)`` and drawn like a `Linear`'s weight. ``up`` is ``(rank, out)`` and
    starts as zeros, so a new adapter changes nothing. ``base`` may be quantized.
    """

    def __init__(
        self,
        base: Linear | QuantizedLinear,
        rank: int,
        rng: Seed = None,
        *,
        alpha: float | None = None,
    ) -> None:
        if not isinstance(base, Linear | QuantizedLinear):
            raise TypeError(f"LoRA: base must be a Linear, not {type(base).__name__}")
        if rank < 1:
            raise ValueError(f"LoRA: rank must be at least 1, not {rank}")
        plain = isinstance(base, Linear)
        target, dtype = home_of(base.weight if isinstance(base, Linear) else base.scales)
        home = target, dtype if plain or dtype == "float64" else "float32"
        draw = uniform(np.random.default_rng(rng), base.in_features)
        self.base = base
        self.down = new_array(draw, {"in": base.in_features, "rank": rank}, *home)
        self.up = new_array(np.zeros, {"rank": rank, "out": base.out_features}, *home)
        self.scale = 1.0 if alpha is None else number("LoRA", "alpha", alpha) / rank

    def __call__(self, x: Array) -> Array:
        return self._add(self.base(x), linear(linear(x, self.down), self.up))

    def merge(self) -> Linear:
        """A plain `Linear` with the adapter added to its weight, in float32 at least."""
        base = self.base if isinstance(self.base, Linear) else self.base.dequantize()
        weight, down, up = widened(base.weight, self.down, self.up)
        sources = base.weight if base is self.base else None, base.bias, self.down, self.up
        return folded(self._add(weight, matmul(down, up)), base.bias, sources)

    def _add(self, base: Array, change: Array) -> Array:
        return _adapted(base, change, scale=self.scale)


@as_body
def _adapted(base: Array, change: Array, *, scale: float) -> Array:
    # NumPy widens bfloat16 beside a Python float.
    return base + library_of(change).cast(change * scale, change.dtype)
