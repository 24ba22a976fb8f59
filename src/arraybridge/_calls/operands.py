"""Bring a call's operands to one target and one dtype, or say why that cannot be."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends.library import Library
from .._backends.registry import constant, find_library, library_of, list_library
from .._base import dtypes as _dtypes
from .._base.blank import Blank
from .._base.dtypes import COMPLEXES, FLOATS, HALVES, INTEGERS, SIGNED
from .._base.quiet import quiet
from .._base.types import Array
from .shapes import ShapeError


class Role(NamedTuple):
    """What an operand is for."""

    described: str
    accepts: tuple[str, ...]
    """The dtypes that a caller may give."""
    ready: tuple[str, ...]
    """The dtypes that reach a kernel."""
    promotes: bool = False
    """Whether it shares in the result's dtype."""
    narrow: bool = False
    """Whether it stays in half precision beside wider operands."""
    optional: bool = False


_REAL = INTEGERS + FLOATS
FLOAT = Role("real numbers", _REAL, FLOATS, promotes=True)
OPTIONAL_FLOAT = FLOAT._replace(optional=True)
WEIGHT = FLOAT._replace(narrow=True)
NUMBER = Role("numbers", _REAL + COMPLEXES, _REAL + COMPLEXES, promotes=True)
MASK = Role("boolean, with True for visible", ("bool",), ("bool",), optional=True)
IDS = Role("integers", INTEGERS, INTEGERS)
POSITIONS = Role("real numbers", _REAL, _REAL)
CODES = Role("int8, or uint8 for pairs of 4-bit codes", ("int8", "uint8"), ("int8", "uint8"))
SCALES = Role("floating", FLOATS, FLOATS)


class _Operand(NamedTuple):
    name: str
    role: Role
    value: Any
    library: Library | None
    """None for a list or a number."""
    dtype: str


def reconcile(
    op: str, roles: dict[str, Role], values: Sequence[Any]
) -> tuple[Library, tuple[Array, ...]]:
    """The library of a call, and its operands as arrays on that library."""
    beside = [library_of(value) for value in values if find_library(value) is not None]
    given = [
        _inspect(op, name, role, value, beside)
        for (name, role), value in zip(roles.items(), values, strict=True)
        if value is not None or not role.optional
    ]
    library, device = _place(op, given)
    available = library.backend.dtypes(device)
    common = _common_dtype(op, given, list(available))

    arrays = {}
    for operand in given:
        name = _final_dtype(operand, common, list(available))
        if name not in available:
            raise TypeError(
                f"{op}: {operand.name} needs {name}, which {library.name} lacks on this device. "
                f"{library.backend.dtype_advice}".strip()
            )
        arguments = (library, operand, available[name], device)
        arrays[operand.name] = (
            quiet().run(_convert, *arguments) if library.backend.warns else _convert(*arguments)
        )
    if any(0 in array.shape for array in arrays.values()):
        library = library.without_kernels
    return library, tuple([arrays.get(name) for name in roles])


def _inspect(op: str, name: str, role: Role, value: Any, beside: list[Library]) -> _Operand:
    library = find_library(value)
    if library is not None:
        dtype = library.dtype_name(value.dtype)
    elif isinstance(value, list | tuple | int | float | complex | range | np.generic):
        known = beside[0].backend.stand_in(_plain(value)) if beside else _plain(value)
        dtype = _list_dtype(op, name, known) or role.ready[-1]
    elif isinstance(value, Blank):
        raise TypeError(f"{op}: {name} {Blank.ADVICE}")
    else:
        raise TypeError(f"{op}: {name} must be an array or a list, not {type(value).__name__}")
    if dtype not in role.accepts:
        raise TypeError(f"{op}: {name} must be {role.described}, but has dtype {dtype}")
    return _Operand(name, role, value, library, dtype)


def _plain(value: Any) -> Any:
    if isinstance(value, range):
        return list(value)
    return value.item() if isinstance(value, np.generic) else value


@constant
def _list_dtype(op: str, name: str, value: Any) -> str:
    """The dtype that a list has by itself, or ``""`` for an empty one, which suits any role."""
    library = list_library()
    try:
        array = library.xp.asarray(value)
    except OverflowError:
        return "int64"  # converting it raises in turn, unless the operation is a floating one
    except (ShapeError, TypeError) as error:
        raise type(error)(f"{op}: {name}: {error}") from None
    return library.dtype_name(array.dtype) if array.size else ""


def _place(op: str, given: list[_Operand]) -> tuple[Library, Any]:
    """The one library and device that hold every array of the call."""
    arrays = [(o, o.library, o.library.device_of(o.value)) for o in given if o.library is not None]
    if not arrays:
        # A full reduction in NumPy gives a scalar, whose result should be NumPy's as well.
        scalar = isinstance(given[0].value, np.generic)
        return (library_of(np.empty(0)) if scalar else list_library()), None
    first, library, label = ([a for a in arrays if a[2] is not None] or arrays)[0]
    for other, other_library, other_label in arrays:
        if other_library.name != library.name or other_label not in (None, label):
            there = other_library.target(other_label)
            raise TypeError(
                f"{op}: {first.name} is on {library.target(label)} and {other.name} is on {there}; "
                f'move one with arraybridge.to({first.name}, "{there}")'
            )
    return library, library.backend.device_like(first.value)


def _common_dtype(op: str, given: list[_Operand], available: list[str]) -> str:
    sharing = [operand for operand in given if operand.role.promotes]
    held = [operand.dtype for operand in sharing if operand.library is not None]
    loose = [operand.dtype for operand in sharing if operand.library is None]
    inexact = [name for name in held if name not in INTEGERS]
    if "complex128" in loose and inexact:
        inexact.append("complex64")
    elif "complex128" in loose:
        return _dtypes.widest(COMPLEXES, available)
    if not inexact and ("float64" in loose or "int64" not in sharing[0].role.ready):
        return _dtypes.widest(FLOATS, available)
    if loose and "uint64" not in held:
        held.append(_dtypes.widest(SIGNED, available))
    common, *others = inexact or held
    for other in others:
        if (wider := _dtypes.promote(common, other)) is None:
            raise TypeError(f"{op}: no integer dtype holds both {common} and {other}; cast one")
        common = wider
    return common


def _final_dtype(operand: _Operand, common: str, available: list[str]) -> str:
    if operand.role.promotes:
        stays = operand.role.narrow and operand.library is not None and operand.dtype in HALVES
        return operand.dtype if stays else common
    if operand.library is not None or operand.dtype == "bool" or operand.role is CODES:
        return operand.dtype
    return _dtypes.widest(SIGNED if operand.dtype in INTEGERS else FLOATS, available)


def _convert(library: Library, operand: _Operand, dtype: Any, device: Any) -> Array:
    if operand.library is None:
        return library.backend.from_list(_plain(operand.value), dtype, device)
    return library.cast(operand.value, dtype)
