"""The standard's data type functions, and bringing operands to one dtype."""

from __future__ import annotations

import sys
from functools import reduce
from typing import NamedTuple

from ._array import Array, check_device
from ._dtypes import (
    GROUPS,
    DType,
    Scalar,
    choose,
    float32,
    float64,
    holds,
    kind_of,
    promote,
    promote_scalar,
    real_dtype,
)
from ._host import python_number


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


_MAX32, _MAX64 = 2.0**128 - 2.0**104, sys.float_info.max
_FLOAT_INFO = {
    float32: FloatInfo(32, 2.0**-23, _MAX32, -_MAX32, 2.0**-126, float32),
    float64: FloatInfo(64, 2.0**-52, _MAX64, -_MAX64, 2.0**-1022, float64),
}


def _dtype_of(thing: Array | DType) -> DType:
    if thing is None:
        raise TypeError("expected a dtype or an array, not None")
    return thing.dtype if isinstance(thing, Array) else choose(thing, float64)


def finfo(type: Array | DType, /) -> FloatInfo:
    """The limits of a floating dtype, or of each part of a complex one."""
    dtype = real_dtype(_dtype_of(type))
    if dtype.kind != "real":
        raise TypeError(f"finfo takes a floating dtype, not {dtype}; see iinfo")
    return _FLOAT_INFO[dtype]


def iinfo(type: Array | DType, /) -> IntInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of(type)
    if dtype.kind != "int":
        raise TypeError(f"iinfo takes an integer dtype, not {dtype}; see finfo")
    return IntInfo(dtype.bits, dtype.max, dtype.min, dtype)


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether ``dtype`` is the given dtype, is in the named group, or is any of several."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str) and kind not in GROUPS:
        raise ValueError(f"{kind!r} is not a kind of dtype; use one of {list(GROUPS)}")
    return _dtype_of(dtype) in (GROUPS[kind] if isinstance(kind, str) else [_dtype_of(kind)])


def can_cast(from_: Array | DType, to: DType, /) -> bool:
    """Whether promotion alone takes ``from_`` to ``to``."""
    return holds(_dtype_of(to), _dtype_of(from_))


def result_type(*arrays_and_dtypes: Array | DType | Scalar) -> DType:
    """The dtype that the arguments promote to."""
    dtypes, scalars = [], []
    for one in arrays_and_dtypes:
        if isinstance(one, Array):
            dtypes.append(one.dtype)
        elif isinstance(one, DType):
            dtypes.append(one)
        else:
            scalars.append(_plain(one))
    if not dtypes:
        raise TypeError("at least one argument must be a pure-Python array or dtype; use asarray")
    return reduce(promote_scalar, scalars, reduce(promote, dtypes))


def astype(x: Array, dtype: DType, /, *, copy: bool = True, device: str | None = None) -> Array:
    """Convert to ``dtype``: floats truncate to integers, integers wrap, floats round."""
    check_device(device)
    if dtype is x.dtype:
        return Array(x.data.copy(), x.shape, dtype) if copy else x
    data = _dtype_of(dtype).cast(x.data, x.dtype.kind)
    return Array(data.copy() if data is x.data else data, x.shape, dtype)


def _plain(scalar: Scalar) -> Scalar:
    number = scalar if type(scalar) in (float, int) else python_number(scalar)
    return scalar if number is None else number  # kind_of explains what is no number


def as_operand(x: Array | Scalar, dtype: DType) -> Array:
    """An array or a Python number, as an array of a dtype that it promotes to."""
    if isinstance(x, Array):
        return x if x.dtype is dtype else astype(x, dtype)
    x = _plain(x)
    return Array(dtype.admit([x], kind_of(x)), (), dtype)


def promoted(*operands: Array | Scalar) -> list[Array]:
    """The operands as arrays of their common dtype."""
    dtype = result_type(*operands)
    return [as_operand(x, dtype) for x in operands]
