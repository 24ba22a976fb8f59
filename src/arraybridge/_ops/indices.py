"""Indices that choose a row, an expert or a class, and what happens to a bad one.

It raises where it can be read without a stall. Elsewhere the result that depends on it is NaN.
"""

from .._backends.registry import library_of
from .._base.dtypes import SIGNED
from .._base.types import Array


def check_indices(fault: str, ids: Array, count: int, where: Array | None = None) -> None:
    """Raise for an index outside ``range(count)``. ``fault`` gets that index and the last one."""
    library = library_of(ids)
    if 0 not in ids.shape and library.backend.readable(ids):
        ids = _signed(ids)
        if where is not None:
            with library.backend.device_scope(ids):
                ids = library.xp.where(where, ids, 0)
            if not library.backend.readable(ids):
                return
        low, high = library.backend.extremes(ids)
        if low < 0 or high >= count:
            raise IndexError(fault.format(low if low < 0 else high, count - 1))


def safe_indices(ids: Array, count: int) -> tuple[Array, Array]:
    """The indices with 0 for each bad one, and which were good."""
    ids = _signed(ids)
    good = (ids >= 0) & (ids < count)
    return library_of(ids).xp.where(good, ids, 0), good


def _signed(ids: Array) -> Array:
    """Integers that can index, and be compared with any length."""
    library = library_of(ids)
    if library.dtype_name(ids.dtype) == "int64":
        return ids
    return library.cast(ids, library.widest(SIGNED, ids))
