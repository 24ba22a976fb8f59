"""Rows of a table, by id."""

import math
from typing import Any

from .._backends.library import Library
from .._backends.registry import backend_name, shortcuts
from .._base.dtypes import SIGNED
from .._base.types import Array, ArrayT, Checked
from .._calls.operands import FLOAT, IDS
from .._calls.operation import Operation, watching
from .._calls.shapes import ShapeError, tidy, unknown


def embedding(ids: Any, table: ArrayT) -> ArrayT:
    """Look up a row of the table for each id.

    Shapes: ids ``(...)``, table ``(rows, d)`` -> ``(..., d)``. An id outside the table raises
    `IndexError`. Where ids cannot be read without a stall, its row is NaN instead.

    >>> embedding([1, 0], [[0.5, 1.5], [2.5, 3.5]])
    [[2.5, 3.5], [0.5, 1.5]]
    """
    if not watching and (name := backend_name(type(table))) in shortcuts:
        result = shortcuts[name].small_embedding(ids, table)
        if result is not NotImplemented:
            return result

    # The ids' values are checked, so no call can stand for a later one.
    library, operands = EMBEDDING.gather(ids, table)
    (ids, rows), _ = _check(library, *operands)
    count = rows.shape[0]
    if 0 not in ids.shape:
        if count == 0:
            raise IndexError("embedding: the table has no rows")
        if library.backend.readable(ids):
            low, high = library.backend.extremes(_signed(library, ids))
            if low < 0 or high >= count:
                raise IndexError(
                    f"embedding: id {low if low < 0 else high} is outside the table, "
                    f"whose ids run from 0 to {count - 1}"
                )
    return EMBEDDING.run(library, ids, rows)


def _check(library: Library, ids: Array, table: Array) -> Checked:
    if len(table.shape) != 2 or unknown(table.shape[0]):
        raise ShapeError(
            f"embedding: table has shape {tidy(table.shape)}, but must be (rows, width) "
            "with a known number of rows"
        )
    return (ids, table), {}


def _signed(library: Library, ids: Array) -> Array:
    """Ids that can index, and be compared with the length of any table."""
    if library.dtype_name(ids.dtype) == "int64":
        return ids
    return library.cast(ids, library.widest(SIGNED, ids))


def take_rows(library: Library, ids: Array, table: Array) -> tuple[Array, Array]:
    """The rows of a table of any dtype, with row 0 for a bad id, and which ids were good."""
    xp = library.xp
    ids = _signed(library, ids)
    good = (ids >= 0) & (ids < table.shape[0])
    flat = xp.reshape(xp.where(good, ids, 0), (math.prod(ids.shape),))
    return xp.reshape(xp.take(table, flat, axis=0), (*ids.shape, table.shape[1])), good


def _embedding(library: Library, ids: Array, table: Array) -> Array:
    xp = library.xp
    if 0 in ids.shape:
        device = library.backend.device_like(table)
        return xp.zeros((*ids.shape, table.shape[1]), dtype=table.dtype, device=device)
    rows, good = take_rows(library, ids, table)
    return xp.where(good[..., None], rows, xp.full_like(rows, math.nan))


EMBEDDING = Operation("embedding", _check, _embedding, widens=False, ids=IDS, table=FLOAT)
