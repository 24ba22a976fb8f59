"""Operations that the standard library does more directly than the portable body can."""

from __future__ import annotations

import math
from typing import Any

from .xp import Array


def gelu(x: Array, *, approximate: bool) -> Any:
    """The exact form. erfc keeps the digits of the negative tail, which ``1 + erf`` would lose."""
    if approximate:
        return NotImplemented
    scale = -math.sqrt(0.5)
    values = [0.5 * value * math.erfc(scale * value) for value in x.data]
    return Array(x.dtype.fit(values), x.shape, x.dtype)
