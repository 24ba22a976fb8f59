"""The 13 dtypes: which Python numbers each holds, and how two of them promote."""

from __future__ import annotations

import builtins
import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["bool", "int", "real", "complex"]
Scalar = builtins.bool | int | float | complex
Data = list[Any]

PYTHON_TYPES: dict[Kind, type] = {
    "bool": builtins.bool,
    "int": int,
    "real": float,
    "complex": complex,
}


@dataclass(frozen=True, eq=False, slots=True)
class DType:
    """A set of Python numbers. Each dtype is one object, so dtypes compare by identity."""

    name: str
    kind: Kind
    bits: int  # of one component, for a complex dtype
    min: int = 0  # min and max describe integer dtypes only
    max: int = 0

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name  # pickled and copied by name, which keeps the identity

    def fit(self, values: Data) -> Data:
        """Bring numbers of this dtype's kind into its range: integers wrap and floats round."""
        if self.kind == "int":
            low, high = self.min, self.max
            if values and (min(values) < low or max(values) > high):
                return [((value - low) & (high - low)) + low for value in values]
        elif self is float32:
            return _single(values)
        elif self is complex64:
            parts = _single([z.real for z in values]), _single([z.imag for z in values])
            return list(map(complex, *parts))
        return values

    def cast(self, values: Data, kind: Kind) -> Data:
        """Convert numbers of ``kind`` to this dtype. The list itself may come back."""
        if kind == self.kind:
            return self.fit(values)
        if kind == "complex" and self.kind != "bool":
            raise TypeError(f"{self} cannot hold complex numbers; take real() or abs() first")
        if kind == "real" and self.kind == "int":
            return self.fit([int(value) if math.isfinite(value) else 0 for value in values])
        if kind == "int" and self in (float32, complex64):
            values = list(map(_round_to_odd, values))
        return self.fit(list(map(PYTHON_TYPES[self.kind], values)))

    def admit(self, values: Data, kind: Kind) -> Data:
        """Like `cast`, for numbers that the user wrote: one that does not fit is a mistake."""
        if self.kind == "int" and kind in ("int", "real") and values:
            ends = (min(values), max(values)) if kind == "int" else values
            for value in ends:
                if not self.min - 1 < value < self.max + 1:
                    raise OverflowError(
                        f"{value} does not fit {self}, which holds {self.min} to {self.max}; "
                        "use a wider or a floating dtype"
                    )
        return self.cast(values, kind)


def _single(values: Iterable[float]) -> Data:
    return array("f", values).tolist()


def _round_to_odd(value: int) -> int:
    """Cut to 53 bits, noting in the last whether any were lost, so float32 rounds only once."""
    excess = value.bit_length() - 53
    if excess <= 0 or value % (1 << excess) == 0:
        return value
    return (value >> excess | 1) << excess


def _signed(bits: int) -> DType:
    return DType(f"int{bits}", "int", bits, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _unsigned(bits: int) -> DType:
    return DType(f"uint{bits}", "int", bits, 0, 2**bits - 1)


bool = DType("bool", "bool", 8)
int8, int16, int32, int64 = SIGNED = _signed(8), _signed(16), _signed(32), _signed(64)
uint8, uint16, uint32, uint64 = UNSIGNED = _unsigned(8), _unsigned(16), _unsigned(32), _unsigned(64)
float32, float64 = REAL = DType("float32", "real", 32), DType("float64", "real", 64)
complex64 = DType("complex64", "complex", 32)
complex128 = DType("complex128", "complex", 64)
COMPLEX = complex64, complex128

DTYPES = {dtype.name: dtype for dtype in (bool, *SIGNED, *UNSIGNED, *REAL, *COMPLEX)}
DEFAULTS: dict[Kind, DType] = {"bool": bool, "int": int64, "real": float64, "complex": complex128}
GROUPS: dict[str, tuple[DType, ...]] = {
    "bool": (bool,),
    "signed integer": SIGNED,
    "unsigned integer": UNSIGNED,
    "integral": SIGNED + UNSIGNED,
    "real floating": REAL,
    "complex floating": COMPLEX,
    "numeric": SIGNED + UNSIGNED + REAL + COMPLEX,
}


def holds(wide: DType, narrow: DType) -> builtins.bool:
    """Whether ``narrow`` may promote to ``wide``. Integers and floats never mix unasked."""
    if wide.kind == narrow.kind == "int":
        return wide.min <= narrow.min and narrow.max <= wide.max
    related = wide.kind == narrow.kind or (wide.kind, narrow.kind) == ("complex", "real")
    return related and narrow.bits <= wide.bits


def promote(a: DType, b: DType) -> DType:
    """The smallest dtype that holds both."""
    if a is b:
        return a
    common = [dtype for dtype in DTYPES.values() if holds(dtype, a) and holds(dtype, b)]
    if not common:
        raise TypeError(f"{a} and {b} have no common dtype; convert one with astype")
    return min(common, key=lambda dtype: (dtype.kind == "complex", dtype.bits))


def promote_scalar(dtype: DType, scalar: Scalar) -> DType:
    """The dtype of an array combined with a Python number, which never adds precision."""
    kind = kind_of(scalar)
    if kind == dtype.kind or (kind != "bool" and dtype.kind == "complex"):
        return dtype
    if kind != "bool" and dtype.kind == "real":
        return promote(dtype, complex64) if kind == "complex" else dtype
    raise TypeError(
        f"a Python {type(scalar).__name__} does not combine with an array of {dtype}; "
        "convert the array with astype"
    )


def kind_of(scalar: object) -> Kind:
    for kind, python_type in PYTHON_TYPES.items():
        if isinstance(scalar, python_type):
            return kind
    raise TypeError(
        f"expected a pure-Python array or a number, not {type(scalar).__name__}; "
        'convert it with arraybridge.to(x, "python")'
    )


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def choose(dtype: object, default: DType) -> DType:
    """Check a ``dtype=`` argument."""
    if dtype is None:
        return default
    if not isinstance(dtype, DType):
        raise TypeError(f"{dtype!r} is not a dtype of this namespace; use xp.float32 or the like")
    return dtype
