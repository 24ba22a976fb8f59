"""Comparing a result with the right answer."""

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Verdict:
    """How a result stands against its bound, told by its worst element."""

    ok: bool
    ratio: float = 0.0  # error over bound; infinite for a wrong shape, dtype, NaN or exact value
    index: tuple[int, ...] | None = None  # None where no element is to blame
    got: Any = None
    expected: Any = None
    bound: float = 0.0
    reason: str = ""  # one line that says what is wrong; empty when nothing is


@dataclass(frozen=True)
class Expected:
    """The right answer before rounding, and how far each element may be from it.

    An infinite bound leaves that element unjudged.
    """

    value: NDArray[Any]
    bound: NDArray[Any]
    dtype: np.dtype[Any]

    def judge(self, result: Any) -> Verdict:
        """Check shape, then dtype, then every element."""
        result = np.asarray(result)
        if result.shape != self.value.shape:
            reason = f"the result has shape {result.shape}, not {self.value.shape}"
            return Verdict(False, math.inf, reason=reason)
        if result.dtype.name != self.dtype.name:
            reason = f"the result has dtype {result.dtype.name}, not {self.dtype.name}"
            return Verdict(False, math.inf, reason=reason)
        if result.size == 0:
            return Verdict(True)
        with np.errstate(all="ignore"):
            ratios = self._ratios(result.astype(self.value.dtype))
            index = tuple(int(i) for i in np.unravel_index(np.argmax(ratios), result.shape))
            ratio = float(ratios[index])
            got, expected = _number(result[index]), _number(self.value[index])
        bound = float(np.broadcast_to(self.bound, result.shape)[index])
        reason = "" if ratio <= 1 else _describe(index, got, expected, ratio, bound)
        return Verdict(ratio <= 1, ratio, index, got, expected, bound, reason)

    def _ratios(self, got: NDArray[Any]) -> NDArray[Any]:
        value, bound = self.value, self.bound
        if self.dtype.kind in "biu":
            return np.where(got == value, 0.0, np.inf)
        ratios = np.asarray(np.abs(got - value) / bound)
        if np.isfinite(ratios).all():
            return ratios
        nan_due = np.isnan(value)
        right = np.where(nan_due, np.isnan(got), (got == value) | np.isinf(bound))
        if self.dtype.kind != "c":
            too_large = np.abs(value) + bound > float(ml_dtypes.finfo(self.dtype).max)
            right |= too_large & np.isinf(got) & (np.sign(got) == np.sign(value))
        return np.where(right, 0.0, np.where(np.isnan(ratios), np.inf, ratios))


def _number(x: Any) -> Any:
    kind = x.dtype.kind
    return x.item() if kind in "biu" else complex(x) if kind == "c" else float(x)


def _describe(index: tuple[int, ...], got: Any, expected: Any, ratio: float, bound: float) -> str:
    text = f"element {list(index)} is {got!r}, not {expected!r}"
    if math.isinf(ratio):
        return text
    return f"{text}: off by {ratio * bound:.3g}, {ratio:.3g} times the bound of {bound:.3g}"
