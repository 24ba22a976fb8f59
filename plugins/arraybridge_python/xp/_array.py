"""The array type. Its operators are the namespace's functions under other names."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from types import ModuleType
from typing import Any

from arraybridge import ShapeError
from arraybridge_python import xp

from ._dtypes import Data, DType, Kind, Scalar
from ._layout import Shape, split

DEVICE = "cpu"
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DLPACK_CPU = 1
_OPERANDS = (float, int, complex, list, tuple)
_SHOWN = 200  # the most items that repr prints

Operator = Callable[["Array", Any], "Array"]


def _operator(name: str, *, reflected: bool = False) -> Operator:
    def method(self: Array, other: Any, /) -> Array:
        # Lists and foreign arrays go on to be refused: declining would make == quietly False.
        if not isinstance(other, _OPERANDS) and not hasattr(other, "shape"):
            return NotImplemented
        return getattr(xp, name)(*((other, self) if reflected else (self, other)))

    return method


def _operators(name: str) -> tuple[Operator, Operator, Operator]:
    """``x + y``, ``y + x`` and ``x += y``, say."""
    forward = _operator(name)

    def in_place(self: Array, other: Any, /) -> Array:
        result = forward(self, other)
        if result is NotImplemented:
            return result
        if result.dtype is not self.dtype:
            raise TypeError(f"{name} in place would turn {self.dtype} into {result.dtype}")
        if result.shape != self.shape:
            raise ShapeError(f"{name} in place would turn shape {self.shape} into {result.shape}")
        self.data[:] = result.data
        return self

    return forward, _operator(name, reflected=True), in_place


class Array:
    """A flat, row-major list of Python numbers, with a shape and a dtype.

    Make one with ``xp.asarray``: the constructor trusts that ``data`` fits ``shape`` and ``dtype``.

    >>> xp.asarray([[1, 2], [3, 4]])[:, 0] * 10
    Array([10, 30], dtype=int64)
    """

    __slots__ = ("__weakref__", "data", "dtype", "shape")
    __array_ufunc__ = None  # keeps NumPy from taking over mixed arithmetic
    device = DEVICE

    def __init__(self, data: Data, shape: Shape, dtype: DType) -> None:
        self.data = data
        self.shape = shape
        self.dtype = dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return len(self.data)

    @property
    def mT(self) -> Array:
        return xp.matrix_transpose(self)

    @property
    def T(self) -> Array:
        if self.ndim != 2:
            raise ShapeError(f".T takes a matrix, not shape {self.shape}; use .mT or permute_dims")
        return self.mT

    def tolist(self) -> Any:
        """Nested lists of Python numbers, or one number if there are no axes."""
        if self.ndim <= 1:
            return self.data.copy() if self.shape else self.data[0]
        nested = self.data
        for axis in range(self.ndim - 1, 0, -1):
            nested = split(nested, prod(self.shape[:axis]))
        return nested

    def to_device(self, device: str, /, *, stream: None = None) -> Array:
        check_device(device)
        return self

    def __copy__(self) -> Array:
        return Array(self.data.copy(), self.shape, self.dtype)

    def __repr__(self) -> str:
        if 0 < self.size <= _SHOWN:
            return f"Array({self.tolist()}, dtype={self.dtype})"
        return f"Array(shape={self.shape}, dtype={self.dtype})"

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"api_version is {api_version!r}; use one of {API_VERSIONS}")
        return xp

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("a list of Python numbers cannot become a NumPy array without a copy")
        host = xp._host.to_numpy(self)
        return host if dtype is None else host.astype(dtype, copy=False)

    def __dlpack__(
        self,
        /,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Export a snapshot: a list has no buffer to share, whatever ``copy`` asks for."""
        return xp._host.to_numpy(self).__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    def __getitem__(self, key: Any, /) -> Array:
        return xp._indexing.get_items(self, key)

    def __setitem__(self, key: Any, value: Array | Scalar, /) -> None:
        xp._indexing.set_items(self, key, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (Array(row, self.shape[1:], self.dtype) for row in split(self.data, len(self)))

    def _item(self) -> Any:
        if self.shape:
            raise TypeError(f"only an array with no axes is a number; this has shape {self.shape}")
        return self.data[0]

    def __bool__(self, /) -> bool:
        return bool(self._item())

    def __int__(self, /) -> int:
        return int(self._item())

    def __float__(self, /) -> float:
        return float(self._item())

    def __complex__(self, /) -> complex:
        return complex(self._item())

    def __index__(self, /) -> int:
        require("an index", self, "int")
        return self._item()

    def __abs__(self, /) -> Array:
        return xp.abs(self)

    def __neg__(self, /) -> Array:
        return xp.negative(self)

    def __pos__(self, /) -> Array:
        return xp.positive(self)

    def __invert__(self, /) -> Array:
        return xp.bitwise_invert(self)

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]


def check_device(device: object) -> None:
    if device is not None and device != DEVICE:
        raise ValueError(f"pure-Python arrays live on device {DEVICE!r}, not {device!r}")


def require(name: str, x: Array, *kinds: Kind) -> None:
    """Refuse anything but an array with a dtype of one of ``kinds``."""
    if not isinstance(x, Array):
        raise TypeError(f"{name} takes a pure-Python array, not {type(x).__name__}; use asarray")
    if x.dtype.kind not in kinds:
        words = {"int": "integer", "real": "real floating"}
        wanted = " or ".join(words.get(kind, kind) for kind in kinds)
        raise TypeError(f"{name} takes {wanted} dtypes, not {x.dtype}; convert with astype")
