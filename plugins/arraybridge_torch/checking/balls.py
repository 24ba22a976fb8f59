"""Values that carry a bound on their error, and how the kinds of step carry it on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from arraybridge.testing import growth

from .tensors import Host, is_float

_LONGEST_RUN = 8192
"""How many equal terms may pass through one accumulator, as in our own bounds."""


class Ball(NamedTuple):
    """Exact values, and how far a correct kernel may be from each. A boolean in doubt has 1."""

    value: Host
    radius: Host | None = None

    @property
    def error(self) -> Host:
        return np.broadcast_to(0.0 if self.radius is None else self.radius, self.value.shape)

    def moved(self, move: Callable[[Host], Any]) -> "Ball":
        """After a step that only rearranges values."""
        radius = None if self.radius is None else np.asarray(move(self.error))
        return Ball(np.asarray(move(self.value)), radius)

    def rounded(self, u: float) -> "Ball":
        if not (u and is_float(self.value)):
            return self
        error = u * size(self.value)
        return Ball(self.value, error if self.radius is None else error + self.radius)

    @property
    def sure(self) -> Host:
        """The values, for use as indices."""
        if self.radius is not None and self.radius.any():
            raise NotImplementedError("rounding may change an index")
        return self.value


class Roundings(NamedTuple):
    """The arithmetic of the call that is being judged."""

    u: float
    """One rounding of a step, in float32 or wider."""
    half: float
    """One rounding to half precision, if the call is in that; else 0."""
    dtype: np.dtype[Any]
    """What numbers and integers are converted to."""


def size(x: Host) -> Host:
    """Magnitudes, with 0 for NaN and infinity, which are exact or nothing."""
    magnitude = np.asarray(np.abs(x))
    return magnitude if np.isfinite(magnitude).all() else np.nan_to_num(magnitude, posinf=0)


def pointwise(function: Callable[..., Any], operands: list[Any]) -> Ball:
    """The function at each end of each operand's range shows how far that can move its value."""
    values = [x.value if isinstance(x, Ball) else x for x in operands]
    value, radius = np.asarray(function(*values)), None
    for i, x in enumerate(operands):
        if isinstance(x, Ball) and x.radius is not None:
            if x.value.dtype == bool:
                ends = [x.value ^ (x.radius > 0)]
            else:
                ends = [
                    (x.value + r).astype(x.value.dtype, copy=False) for r in (x.radius, -x.radius)
                ]
            others = [function(*values[:i], end, *values[i + 1 :]) for end in ends]
            moves = [np.abs(np.subtract(other, value, dtype=float)) for other in others]
            moved = np.fmax(moves[0], moves[-1])
            radius = moved if radius is None else radius + moved
    if radius is not None and not np.isfinite(radius).all():
        radius = np.where(np.isfinite(value), np.nan_to_num(radius, nan=np.inf, posinf=np.inf), 0)
    return Ball(value, None if radius is None else np.asarray(radius))


def _repeats(x: Host) -> bool:
    """Whether the values that are not zero are only a few different ones."""
    spots = np.arange(min(x.size, 64)) * 0.6180339887498949 % 1
    sample = x.flat[(spots * x.size).astype(np.intp)]
    return 2 * len(set(sample[sample != 0])) < len(sample[sample != 0])


def sum_error(value: Host, total: Host, terms: int, equal: bool, u: float) -> Host:
    """Roundings mostly cancel, but those of equal terms do not. ``total`` adds the magnitudes."""
    drift = 3 * min(terms, _LONGEST_RUN) / 8 if equal else 0
    return u * ((2 + terms**0.5 + drift) * size(total) + growth(terms) * size(value))


def summed(add_up: Callable[[Host], Any], x: Ball, u: float) -> Ball:
    """After a step that adds up some of the values for each result."""
    total = x.moved(add_up)
    if not is_float(x.value):
        return total
    terms = int(np.max(add_up(x.value != 0), initial=0))
    error = sum_error(total.value, add_up(np.abs(x.value)), terms, _repeats(x.value), u)
    return Ball(total.value, error + total.error)


def bilinear(product: Callable[[Host, Host], Any], a: Ball, b: Ball, terms: int, u: float) -> Ball:
    """After a step that adds up ``terms`` products for each result."""
    value = np.asarray(product(a.value, b.value))
    if not is_float(value):
        return Ball(value)
    a_size, b_size = size(a.value), size(b.value)
    equal = _repeats(a.value) and _repeats(b.value)
    radius = sum_error(value, product(a_size, b_size), terms, equal, u)
    if a.radius is not None:
        radius = radius + product(np.ascontiguousarray(a.error), b_size + b.error)
    if b.radius is not None:
        radius = radius + product(a_size, np.ascontiguousarray(b.error))
    return Ball(value, np.nan_to_num(radius, nan=np.inf, posinf=np.inf))
