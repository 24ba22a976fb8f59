"""Bring a call's operands to one target and one dtype, or say why that cannot be."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .._backends.library import Library
from .._backends.registry import find_library, library_named, list_library
from .._base import dtypes
from .._base.blank import Blank
from .._base.dtypes import COMPLEXES, FLOATS, HALVES, INTEGERS, SIGNED
from .._base.types import Array, Device
from .shapes import ShapeError

RoleName = Literal["any", "float", "weight", "number", "mask", "index", "real", "scales", "codes"]


class Role(NamedTuple):
    """What an operand is for."""

    name: RoleName
    described: str
    accepts: tuple[str, ...]
    """The dtypes that a caller may give."""
    promotes: bool = False
    """Whether it shares in the result's dtype."""
    optional: bool = False


_REAL = INTEGERS + FLOATS
FLOAT = Role("float", "real numbers", _REAL, promotes=True)
MASK = Role("mask", "boolean, with True for visible", ("bool",), optional=True)
ROLES = {
    role.name: role
    for role in (
        FLOAT,
        MASK,
        FLOAT._replace(name="weight"),  # it stays in half precision beside wider operands
        Role("any", "real numbers or booleans", ("bool", *_REAL), promotes=True),
        Role("number", "numbers", _REAL + COMPLEXES, promotes=True),  # integers stay integers
        Role("index", "integers", INTEGERS),
        Role("real", "real numbers", _REAL),
        Role("scales", "floating", FLOATS),
        Role("codes", "int8, or uint8 for pairs of 4-bit codes", ("int8", "uint8")),
    )
}


class _Operand(NamedTuple):
    name: str
    role: Role
    value: Any
    library: Library | None
    """None for a list or a number."""
    dtype: str
    parsed: Array | None = None
    """A list as an array of the library for lists."""


def reconcile(
    op: str, roles: Mapping[str, Role], values: Sequence[Any]
) -> tuple[Library, tuple[Any, ...]]:
    """The library of a call, and its operands as arrays of that library or None."""
    libraries = [find_library(value) for value in values]
    tracing = any(library.backend.tracing() for library in libraries if library)
    given = [
        _inspect(op, name, role, value, library, tracing)
        for (name, role), value, library in zip(roles.items(), values, libraries, strict=True)
        if value is not None or not role.optional
    ]
    library, device = _place(op, given)
    available = library.backend.dtypes(device)
    sharing = _sharing(given)
    common = _common_dtype(op, sharing, available) if sharing else ""
    shared = [operand.name for operand in sharing]

    arrays = {}
    for operand in given:
        name = _final_dtype(operand, common if operand.name in shared else "", available)
        if name not in available:
            raise TypeError(
                f"{op}: {operand.name} needs {name}, which {library.name} lacks on this device. "
                f"{library.backend.dtype_advice}".strip()
            )
        ready = operand.library is not None and operand.value.dtype == available[name]
        arrays[operand.name] = (
            operand.value
            if ready
            else library.quietly(_convert, library, operand, available[name], device)
        )
    return library, tuple([arrays.get(name) for name in roles])


def _inspect(
    op: str, name: str, role: Role, value: Any, library: Library | None, tracing: bool
) -> _Operand:
    parsed = None
    if library is not None:
        dtype = library.dtype_name(value.dtype)
    elif isinstance(value, list | tuple | int | float | complex | range | np.generic):
        # A compiler may hold a list's numbers as symbols, of which only the types are known.
        parsed, dtype = (None, _kind(value)) if tracing else _parse(op, name, _plain(value))
        dtype = dtype or ("int64" if role.name == "index" else role.accepts[-1])
    elif isinstance(value, Blank):
        raise TypeError(f"{op}: {name} {Blank.ADVICE}")
    else:
        raise TypeError(f"{op}: {name} must be an array or a list, not {type(value).__name__}")
    if dtype not in role.accepts:
        raise TypeError(f"{op}: {name} must be {role.described}, but has dtype {dtype}")
    return _Operand(name, role, value, library, dtype, parsed)


def _plain(value: Any) -> Any:
    if isinstance(value, range):
        return list(value)
    return value.item() if isinstance(value, np.generic) else value


def _parse(op: str, name: str, value: object) -> tuple[Array | None, str]:
    """A list as an array, and its dtype. That of an empty one is ``""``, which suits any role."""
    library = list_library()
    try:
        array = library.xp.asarray(value)
    except OverflowError:
        return None, "int64"  # converting it raises in turn, unless the operation is a floating one
    except (ShapeError, TypeError) as error:
        raise type(error)(f"{op}: {name}: {error}") from None
    return array, "" if 0 in array.shape else library.dtype_name(array.dtype)


def _kind(value: object) -> str:
    """The dtype that `_parse` gives, from the items' types alone."""
    kinds = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
    if isinstance(value, list | tuple | range):
        found = [_kind(item) for item in value]
        return ["", *[kind for kind in kinds.values() if kind in found]][-1]
    return [*[kind for cls, kind in kinds.items() if isinstance(value, cls)], "float64"][0]


def _place(op: str, given: list[_Operand]) -> tuple[Library, Device]:
    """The one library and device that hold every array of the call."""
    arrays = [(o, o.library, o.library.device_of(o.value)) for o in given if o.library is not None]
    if not given:
        raise TypeError(f"{op}: give at least one array")
    if not arrays:
        # A full reduction in NumPy gives a scalar, whose result should be NumPy's as well.
        scalar = isinstance(given[0].value, np.generic)
        return (library_named("numpy") if scalar else list_library()), None
    if any(library.record for _, library, _ in arrays):  # stand-ins decide beside real arrays
        arrays.sort(key=lambda array: array[1].record is None)
    first, library, label = ([a for a in arrays if a[2] is not None] or arrays)[0]
    for other, other_library, other_label in arrays:
        if other_library.name != library.name or other_label not in (None, label):
            there = other_library.target(other_label)
            raise TypeError(
                f"{op}: {first.name} is on {library.target(label)} and {other.name} is on {there}; "
                f'move one with arraybridge.to({first.name}, "{there}")'
            )
    return library, library.backend.device_like(first.value)


def _sharing(given: list[_Operand]) -> list[_Operand]:
    """The operands that take the result's dtype.

    Where no role was declared, booleans may be masks, and integer arrays beside floats indices.
    """
    floats = any(o.role.promotes and o.dtype in FLOATS for o in given)

    def stays(o: _Operand) -> bool:
        return o.dtype == "bool" or (floats and o.library is not None and o.dtype in INTEGERS)

    return [o for o in given if o.role.promotes and not (o.role.name == "any" and stays(o))]


def _common_dtype(op: str, sharing: list[_Operand], available: Collection[str]) -> str:
    held = [operand.dtype for operand in sharing if operand.library is not None]
    loose = [operand.dtype for operand in sharing if operand.library is None]
    inexact = [name for name in held if name not in INTEGERS]
    if "complex128" in loose and inexact:
        inexact.append("complex64")
    elif "complex128" in loose:
        return dtypes.widest(COMPLEXES, available)
    if not inexact and ("float64" in loose or sharing[0].role.name != "number"):
        return dtypes.widest(FLOATS, available)
    if loose and "uint64" not in held:
        held.append(dtypes.widest(SIGNED, available))
    common, *others = inexact or held
    for other in others:
        if (wider := dtypes.promote(common, other)) is None:
            raise TypeError(f"{op}: no integer dtype holds both {common} and {other}; cast one")
        common = wider
    return common


def _final_dtype(operand: _Operand, common: str, available: Collection[str]) -> str:
    is_list, role = operand.library is None, operand.role.name
    if common:
        stays = role == "weight" and not is_list and operand.dtype in HALVES
        return operand.dtype if stays else common
    if not is_list or operand.dtype == "bool" or role == "codes":
        return operand.dtype
    return dtypes.widest(SIGNED if operand.dtype in INTEGERS else FLOATS, available)


def _convert(library: Library, operand: _Operand, dtype: Any, device: Device) -> Array:
    if operand.library is not None:
        return library.cast(operand.value, dtype)
    parsed = operand.parsed
    if parsed is not None and library is list_library() and parsed.dtype == dtype:
        return parsed
    return library.backend.from_list(_plain(operand.value), dtype, device)
