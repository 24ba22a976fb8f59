"""Move arrays, and whatever holds them, between targets."""

from typing import Any, TypeVar, overload

import numpy as np

from . import _dtypes
from ._quiet import quiet
from ._registry import find_route, is_array, list_route, route_of
from ._targets import Place, resolve
from ._tree import Blank, Module, map_arrays
from ._types import Array, DType

ModuleT = TypeVar("ModuleT", bound=Module)


@overload
def to(thing: ModuleT, target: str, *, dtype: DType = None) -> ModuleT: ...
@overload
def to(thing: Any, target: str, *, dtype: DType = None) -> Any: ...
def to(thing: Any, target: str, *, dtype: DType = None) -> Any:
    """Put an array, a nested list, a layer, or a dict, tuple or list of them on a target.

    The argument is not changed, and what comes from another library shares no memory with it.
    ``dtype`` converts a lone array or list whatever it holds; elsewhere, floating arrays only.

    >>> to([[1, 2]], "numpy", dtype="float32")
    array([[1., 2.]], dtype=float32)
    """
    place = resolve(target)
    name = None if dtype is None else place.dtype_name(dtype)
    if is_array(thing) or holds_numbers(thing) or isinstance(thing, _NUMBERS):
        return move(thing, place, name)
    if not isinstance(thing, Module | dict | tuple | list):
        raise TypeError(
            "to: expected an array, a list, a layer, or a dict or tuple of them, "
            f"not {type(thing).__name__}"
        )
    if name is not None and name not in _dtypes.FLOATS:
        raise TypeError(f"to: dtype converts floating arrays here, so it cannot be {name}")

    def convert(path: str, x: Any) -> Array:
        if isinstance(x, Blank):
            raise TypeError(f"to: {path} {Blank.ADVICE}")
        probe = x if is_array(x) else list_route().xp.asarray(x)
        return move(x, place, name if dtype_of(probe) in _dtypes.FLOATS else None)

    return map_arrays(thing, convert, also=holds_numbers)


_NUMBERS = (int, float, complex, np.generic)


def holds_numbers(thing: Any) -> bool:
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


def dtype_of(x: Array) -> str:
    """The name of an array's dtype."""
    return x.dtype if isinstance(x, Blank) else route_of(x).dtype_name(x.dtype)


def to_host(x: Array) -> np.ndarray:
    """An array or a nested list as a NumPy array, which may share its memory."""
    if isinstance(x, np.generic):
        return np.asarray(x)
    if not is_array(x):
        x = list_route().xp.asarray(x)
    return route_of(x).backend.to_numpy(x)


def move(x: Any, place: Place, dtype: str | None = None) -> Array:
    """Put one array or nested list in a place."""
    route = find_route(x)
    if route is not None and route.name == place.route.name:
        held = route.dtype_name(x.dtype)
        # Integers that may not fit are checked on the host.
        if held in place.dtypes and (dtype in (None, held) or {dtype, held} <= {*_dtypes.FLOATS}):
            if route.device_of(x) != place.label:
                x = route.backend.to_device(x, place.device)
            if route.backend.warns:
                return quiet().run(route.cast, x, place.dtypes[dtype or held])
            return route.cast(x, place.dtypes[dtype or held])
    host = to_host(x)
    if (
        dtype is None
        and route is None
        and not isinstance(x, np.generic)
        and host.dtype.kind in "fc"
    ):
        kind = _dtypes.FLOATS if host.dtype.kind == "f" else _dtypes.COMPLEXES
        dtype = _dtypes.widest(kind, place.dtypes)
    return from_host(host, place, dtype, copy=True)


def from_host(host: np.ndarray, place: Place, dtype: str | None = None, *, copy: bool) -> Array:
    """Put a NumPy array in a place. Without ``copy``, the array must be dense and unshared."""
    held = host.dtype.name
    if held not in _dtypes.NAMES:
        raise TypeError(
            f"an array of dtype {held} cannot be moved; {place.target} has no such type"
        )
    if dtype is None and held in _dtypes.INTEGERS and held not in place.dtypes:
        kind = _dtypes.UNSIGNED if held == "uint64" else _dtypes.SIGNED
        dtype = _dtypes.widest(kind, place.dtypes)
    name = place.dtype_name(dtype or held)
    if held in _dtypes.COMPLEXES and name not in _dtypes.COMPLEXES:
        raise TypeError(f"converting {held} to {name} would drop the imaginary parts")
    if name in _dtypes.INTEGERS and name != held and host.size:
        low, high = quiet().run(lambda: (host.min().item(), host.max().item()))
        if not np.iinfo(name).min <= low <= high <= np.iinfo(name).max:
            raise OverflowError(
                f"values from {low} to {high} do not fit {name} on {place.target}. "
                f"{place.route.backend.dtype_advice}".strip()
            )
    dense = quiet().run(np.array, host, dtype=_dtypes.host_dtype(name), copy=copy or None)
    return place.route.backend.from_numpy(dense, place.device)
