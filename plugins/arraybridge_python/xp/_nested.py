"""Reading nested lists, a whole level at a time."""

from __future__ import annotations

import reprlib
from typing import Any

from arraybridge import ShapeError

from ._array import Array
from ._dtypes import DEFAULTS, PYTHON_TYPES, Data, DType, Kind, Scalar, choose
from ._host import python_number
from ._layout import MAX_DIMENSIONS, Shape, as_shape

ROWS = (list, tuple, range)
_KINDS = {python_type: kind for kind, python_type in PYTHON_TYPES.items()}


def from_nested(nested: Any, dtype: DType | None) -> Array:
    shape = _first_shape(nested)
    items = [nested]
    for depth, size in enumerate(shape):
        rows, items = items, []
        for position, row in enumerate(rows):
            if not isinstance(row, ROWS) or len(row) != size:
                raise _misfit(row, position, shape[:depth], size)
            items += row

    types = set(map(type, items))
    if not types <= _KINDS.keys():
        items = [_number(item, position, shape) for position, item in enumerate(items)]
        types = set(map(type, items))
    kind = _widest(types)
    dtype = choose(dtype, DEFAULTS[kind])
    if len(types) > 1 and dtype.kind != "int":  # an integer dtype takes large integers exactly
        items = list(map(PYTHON_TYPES[kind], items))
    elif len(types) > 1 and kind == "int":
        items = list(map(int, items))
    return Array(dtype.admit(items, kind), shape, dtype)


def _first_shape(nested: Any) -> Shape:
    """The shape that the first row of each level promises; this bounds all later work."""
    shape: Data = []
    while isinstance(nested, ROWS):
        if len(shape) == MAX_DIMENSIONS:
            raise ShapeError(
                f"the list is nested more than {MAX_DIMENSIONS} levels deep, or contains itself"
            )
        shape.append(len(nested))
        nested = nested[0] if nested else None
    return as_shape(shape)


def _widest(types: set[type]) -> Kind:
    for python_type in (complex, float, int, bool):
        if python_type in types:
            return _KINDS[python_type]
    return "real"


def _number(item: Any, position: int, shape: Shape) -> Scalar:
    number = item.tolist() if isinstance(item, Array) and not item.shape else python_number(item)
    if number is None:
        raise _misfit(item, position, shape, None)
    return number


def _misfit(item: Any, position: int, shape: Shape, size: int | None) -> Exception:
    """Explain why ``item`` is unlike the first of its level: a row of ``size``, or a number."""
    here, first = _path(position, shape), _path(0, shape)
    expected = f"item {first} is a number" if size is None else f"row {first} has {size}"
    if isinstance(item, ROWS):
        count = f"{len(item)} item{'' if len(item) == 1 else 's'}"
        return ShapeError(f"ragged list: row {here} has {count}, but {expected}")
    if python_number(item) is not None:
        return ShapeError(f"ragged list: item {here} is a number, but row {first} is a list")
    hint = "; join arrays with stack" if hasattr(item, "shape") else ""
    return TypeError(
        f"{f'item {here}' if shape else 'the input'} is {reprlib.repr(item)} "
        f"({type(item).__name__}), not a number or a list of numbers{hint}"
    )


def _path(position: int, shape: Shape) -> str:
    path = ""
    for size in reversed(shape):
        position, index = divmod(position, size)
        path = f"[{index}]{path}"
    return path
