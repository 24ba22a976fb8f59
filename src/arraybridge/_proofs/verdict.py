"""Comparing a result with the right answer."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Host = NDArray[Any]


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

    An infinite bound accepts any value for that element.
    """

    value: Host
    bound: Host
    dtype: np.dtype[Any]
    outside: Host | bool = False
    """Elements that may be NaN or infinite instead of right, unless NaN is due."""
    any_width: bool = False
    """Whether integers may have any dtype, as indices do from one library to the next."""

    @property
    def parts(self) -> tuple["Expected"]:
        return (self,)

    def viewed(self, view: Callable[[Host], Host]) -> "Expected":
        """The answer for a view of the result."""
        value, bound, outside = map(view, np.broadcast_arrays(self.value, self.bound, self.outside))
        return replace(self, value=value, bound=bound, outside=outside)

    def judge(self, result: object) -> Verdict:
        """Check shape, then dtype, then every element."""
        if isinstance(result, tuple):
            return Verdict(False, math.inf, reason="the result is a tuple, not an array")
        result = np.asarray(result)
        if result.shape != self.value.shape:
            reason = f"the result has shape {result.shape}, not {self.value.shape}"
            return Verdict(False, math.inf, reason=reason)
        integers = self.any_width and {result.dtype.kind, self.dtype.kind} <= {"i", "u"}
        if result.dtype.name != self.dtype.name and not integers:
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

    def _ratios(self, got: Host) -> Host:
        value, bound = self.value, self.bound
        if self.dtype.kind in "biu":
            return np.where((got == value) | np.isinf(bound), 0.0, np.inf)
        ratios = np.asarray(np.abs(got - value) / bound)
        if np.isfinite(ratios).all():
            return ratios
        excused = np.isinf(bound) | (self.outside & ~np.isfinite(got))
        right = np.where(np.isnan(value), np.isnan(got), (got == value) | excused)
        if self.dtype.kind != "c":
            too_large = np.abs(value) + bound > float(ml_dtypes.finfo(self.dtype).max)
            right |= too_large & np.isinf(got) & (np.sign(got) == np.sign(value))
        return np.where(right, 0.0, np.where(np.isnan(ratios), np.inf, ratios))


@dataclass(frozen=True)
class ExpectedTuple:
    """The right answer of an operation that returns several arrays."""

    parts: tuple[Expected, ...]

    def viewed(self, view: Callable[[Any], Any]) -> "ExpectedTuple":
        """The answer for a view of the results."""
        whole = [np.broadcast_arrays(x.value, x.bound, x.outside) for x in self.parts]
        fields = zip(self.parts, *map(view, zip(*whole, strict=True)), strict=True)
        return ExpectedTuple(
            tuple(replace(x, value=v, bound=b, outside=o) for x, v, b, o in fields)
        )

    def judge(self, result: object) -> Verdict:
        """The verdict on the worst of the arrays."""
        if not isinstance(result, tuple) or len(result) != len(self.parts):
            return Verdict(False, math.inf, reason=f"the result is no tuple of {len(self.parts)}")
        verdicts = [part.judge(x) for part, x in zip(self.parts, result, strict=True)]
        at, worst = max(enumerate(verdicts), key=lambda pair: pair[1].ratio)
        return worst if worst.ok else replace(worst, reason=f"array {at}: {worst.reason}")


def parts(result: object) -> tuple[Any, ...]:
    """The arrays of a result, which is one array or a tuple of them."""
    return result if isinstance(result, tuple) else (result,)


def _number(x: Any) -> Any:
    kind = x.dtype.kind
    return x.item() if kind in "biu" else complex(x) if kind == "c" else float(x)


def _describe(index: tuple[int, ...], got: Any, expected: Any, ratio: float, bound: float) -> str:
    text = f"element {list(index)} is {got!r}, not {expected!r}"
    if math.isinf(ratio):
        return text
    return f"{text}: off by {ratio * bound:.3g}, {ratio:.3g} times the bound of {bound:.3g}"
