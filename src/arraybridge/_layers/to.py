"""Move a model, or whatever holds arrays, to a target."""

from typing import Any, TypeVar, overload

import numpy as np

from .._backends.registry import is_array, list_library
from .._backends.targets import Placement, resolve
from .._backends.transfer import dtype_of, move
from .._base import dtypes as _dtypes
from .._base.blank import Blank
from .._base.types import Array, DType
from .holders import children
from .layouts import is_flipped, is_ours, mark_as_ours
from .module import Module
from .narrowing import at_least, refuse_overflow
from .quantized import quantized_tables
from .tree import map_arrays, refuse_unreachable, state_names

ModuleT = TypeVar("ModuleT", bound=Module)


@overload
def to(thing: ModuleT, target: str, *, dtype: DType = None) -> ModuleT: ...
@overload
def to(thing: Any, target: str, *, dtype: DType = None) -> Any: ...
def to(thing: Any, target: str, *, dtype: DType = None) -> Any:
    """Put an array, a nested list, a layer, or a dict, tuple or list of them on a target.

    The argument is not changed, and what comes from another library shares no memory with it.
    ``dtype`` converts a lone array or list whatever it holds; elsewhere, floating arrays only.
    A finite value that the dtype cannot hold raises `OverflowError`.

    >>> to([[1, 2]], "numpy", dtype="float32")
    array([[1., 2.]], dtype=float32)
    """
    place = resolve(target)
    name = None if dtype is None else place.dtype_name(dtype)
    if is_array(thing) or holds_numbers(thing) or isinstance(thing, _NUMBERS):
        return _move("the array", thing, place, name)
    if children(thing) is None:
        raise TypeError(
            "to: expected an array, a list, a layer, or a dict or tuple of them, "
            f"not {type(thing).__name__}"
        )
    if name is not None and name not in _dtypes.FLOATS:
        raise TypeError(f"to: dtype converts floating arrays here, so it cannot be {name}")

    refuse_unreachable("to", thing)
    state = state_names(thing)

    def convert(path: str, x: Any) -> Array:
        if isinstance(x, Blank):
            raise TypeError(f"to: {path} {Blank.ADVICE}")
        held = dtype_of(x if is_array(x) else list_library().xp.asarray(x))
        if held not in _dtypes.FLOATS:
            return _move(path, x, place, None)
        return _move(path, x, place, at_least(held, name, place) if path in state else name)

    moved = map_arrays(thing, convert, also=holds_numbers)
    for table in quantized_tables(moved).values():
        table.dtype = place.dtype_name(name or table.dtype)
    return moved


def _move(name: str, x: object, place: Placement, dtype: str | None) -> Array:
    moved = move(x, place, dtype)
    if moved is not x:
        refuse_overflow(f"to: {name}", x, moved)
        if not place.library.backend.tracing() and is_ours(x):
            mark_as_ours([moved], flipped=is_flipped(x))
    return moved


_NUMBERS = (int, float, complex, np.generic)


def holds_numbers(thing: object) -> bool:
    """Whether a list stands for an array, as opposed to holding arrays or layers."""
    if not isinstance(thing, list):
        return False
    for _ in range(65):  # deeper than any array; a list may contain itself
        if not isinstance(thing, list | tuple):
            return isinstance(thing, _NUMBERS)
        if not thing:
            break
        thing = thing[0]
    return True
