"""What a conversion to a narrower dtype may not do."""

from typing import Any

import numpy as np

from .._backends.registry import find_library, library_of
from .._backends.targets import Placement
from .._backends.transfer import dtype_of, to_host
from .._base.dtypes import COMPLEXES, FLOATS, HALVES, host_dtype, promote
from .._base.types import Array

_BY_RANGE = ("float16", "bfloat16", "float32", "complex64", "float64", "complex128")


def at_least(held: str, wanted: str | None, place: Placement) -> str | None:
    """The dtype for a layer's state where ``wanted`` was asked for: it keeps its precision."""
    if wanted is None:
        return "float32" if held in HALVES and held not in place.dtypes else None
    wide = promote(held, wanted)
    return wide if wide and wide in place.dtypes else wanted


def refuse_overflow(what: str, before: Any, after: Array) -> None:
    """Raise if a conversion made a finite value infinite, wherever either side can be read."""
    source, library, dtype = find_library(before), library_of(after), dtype_of(after)
    held = dtype_of(before) if source else "float64"
    # No integer is beyond bfloat16.
    if dtype not in (*FLOATS, *COMPLEXES) or (
        _BY_RANGE.index(held if held in _BY_RANGE else "bfloat16") <= _BY_RANGE.index(dtype)
    ):
        return
    if library.backend.readable(after):
        if not library.xp.any(library.xp.isinf(after)):
            return
    elif source and not source.backend.readable(before):
        return
    host = to_host(before)
    with np.errstate(all="ignore"):
        lost = host[np.isfinite(host) & np.isinf(host.astype(host_dtype(dtype)))]
    if lost.size:
        raise OverflowError(f"{what} holds {lost[0]}, which is beyond {dtype}; use a wider dtype")
