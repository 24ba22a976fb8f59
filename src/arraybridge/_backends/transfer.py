"""Move an array between targets."""

from typing import Any

import numpy as np

from .._base import dtypes as _dtypes
from .._base.blank import Blank
from .._base.quiet import quiet
from .._base.types import Array, Shaped
from .registry import find_library, is_array, library_of, list_library
from .targets import Placement


def dtype_of(x: Shaped) -> str:
    """The name of an array's dtype."""
    return x.dtype if isinstance(x, Blank) else library_of(x).dtype_name(x.dtype)


def to_host(x: object) -> np.ndarray:
    """An array or a nested list as a NumPy array, which may share its memory."""
    if isinstance(x, np.generic):
        return np.asarray(x)
    if not is_array(x):
        x = list_library().xp.asarray(x)
    return library_of(x).backend.to_numpy(x)


def move(x: Any, place: Placement, dtype: str | None = None) -> Array:
    """Put one array or nested list in a place."""
    library = find_library(x)
    if library is not None and library.name == place.library.name:
        held = library.dtype_name(x.dtype)
        # Integers that may not fit are checked on the host.
        if held in place.dtypes and (dtype in (None, held) or {dtype, held} <= {*_dtypes.FLOATS}):
            if library.device_of(x) != place.label:
                x = library.backend.to_device(x, place.device)
            return library.quietly(library.cast, x, place.dtypes[dtype or held])
    host = to_host(x)
    if (
        dtype is None
        and library is None
        and not isinstance(x, np.generic)
        and host.dtype.kind in "fc"
    ):
        kind = _dtypes.FLOATS if host.dtype.kind == "f" else _dtypes.COMPLEXES
        dtype = _dtypes.widest(kind, place.dtypes)
    return from_host(host, place, dtype, copy=True)


def from_host(host: np.ndarray, place: Placement, dtype: str | None = None, *, copy: bool) -> Array:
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
                f"{place.library.backend.dtype_advice}".strip()
            )
    dense = quiet().run(np.array, host, dtype=_dtypes.host_dtype(name), copy=copy or None)
    return place.library.backend.from_numpy(dense, place.device)
