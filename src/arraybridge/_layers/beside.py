"""Make an array where another one lives."""

from typing import Any, cast

import numpy as np

from .._backends.registry import is_array, library_of
from .._backends.targets import placement_of
from .._backends.transfer import dtype_of, from_host, to_host
from .._base.dtypes import FLOATS, SIGNED, widest
from .._base.types import Array, ArrayT, DType


def beside(x: ArrayT, values: object, *, dtype: DType = None) -> ArrayT:
    """A new array on the target of ``x``. Unlike ``x.device``, this works under a compiler.

    ``values`` is a range, a number, a nested list or a NumPy array. Without ``dtype``, floats take
    the dtype of ``x``, or float32 if it is not floating, and integers the target's widest.

    >>> x = np.zeros(2, np.float32)
    >>> beside(x, range(3)), beside(x, [0.5])
    (array([0, 1, 2]), array([0.5], dtype=float32))
    """
    if not is_array(x):
        raise TypeError(f"beside: x must be an array, not {type(x).__name__}")
    if is_array(values) and not isinstance(values, np.ndarray):
        raise TypeError("beside: values must be on the host; move an array with arraybridge.to")
    library, place = library_of(x), placement_of(x)
    if dtype is not None:
        name = place.dtype_name(dtype)
    elif (kind := _kind(values)) == "f":
        name = held if (held := dtype_of(cast(Array, x))) in FLOATS else "float32"
    else:
        name = {"b": "bool", "c": "complex64"}.get(kind) or widest(SIGNED, place.dtypes)
    with library.backend.device_scope(x):
        made: Any
        if isinstance(values, range) and dtype is None and len(values):
            # Counted on the device, since a copy from the host would stall it.
            ends = values.start, values.stop, values.step
            made = library.xp.arange(*ends, dtype=place.dtypes[name], device=place.device)
        elif isinstance(values, (np.ndarray, np.generic)):
            made = from_host(to_host(values), place, name, copy=True)
        else:
            listed = list(values) if isinstance(values, range) else values
            made = library.backend.from_list(listed, place.dtypes[name], place.device)
        return made


def _kind(values: object) -> str:
    """NumPy's letter for the widest kind of number in ``values``."""
    if isinstance(values, (np.ndarray, np.generic)):
        return {"u": "i", "V": "f"}.get(values.dtype.kind, values.dtype.kind)
    if isinstance(values, (list, tuple)):
        kinds = [_kind(x) for x in values] or ["f"]
        return "bifc"[max("bifc".find(kind) for kind in kinds)]
    for letter, kind in ("b", bool), ("i", (int, range)), ("f", float), ("c", complex):
        if isinstance(values, kind):
            return letter
    raise TypeError(f"beside: values must be numbers, not {type(values).__name__}")
