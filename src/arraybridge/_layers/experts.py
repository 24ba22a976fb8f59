"""The layer of a mixture of experts."""

import numpy as np

from .._base.types import Array, DType
from .._ops.experts import expert_linear
from .initial import Seed, new_array, uniform
from .module import Module


class ExpertLinear(Module):
    """`expert_linear` with a ``weight`` of shape ``(count, in, out)``, drawn like a `Linear`'s.

    In torch's layout the weight is ``(count, out, in)`` and has the name of the layer itself,
    since transformers holds it as a bare parameter.
    """

    def __init__(
        self,
        count: int,
        in_features: int,
        out_features: int,
        rng: Seed = None,
        *,
        target: str = "numpy",
        dtype: DType = "float32",
    ) -> None:
        sizes = {"count": count, "in_features": in_features, "out_features": out_features}
        draw = uniform(np.random.default_rng(rng), in_features)
        self.weight = new_array(draw, sizes, target, dtype)

    def __call__(self, x: Array, experts: Array) -> Array:
        return expert_linear(x, self.weight, experts)
