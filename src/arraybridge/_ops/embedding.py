"""Rows of a table, by id."""

import math
from typing import Any

from .._dispatch import Operation, watching
from .._dtypes import SIGNED
from .._operands import FLOAT, IDS
from .._registry import backend_name, shortcuts
from .._route import Route
from .._shapes import ShapeError, tidy, unknown
from .._types import Array, ArrayT, Checked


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
    route, operands = EMBEDDING.gather(ids, table)
    (ids, rows), _ = _check(route, *operands)
    count = rows.shape[0]
    if 0 not in ids.shape:
        if count == 0:
            raise IndexError("embedding: the table has no rows")
        if route.backend.readable(ids):
            low, high = route.backend.extremes(_signed(route, ids))
            if low < 0 or high >= count:
                raise IndexError(
                    f"embedding: id {low if low < 0 else high} is outside the table, "
                    f"whose ids run from 0 to {count - 1}"
                )
    return EMBEDDING.run(route, ids, rows)


def _check(route: Route, ids: Array, table: Array) -> Checked:
    if len(table.shape) != 2 or unknown(table.shape[0]):
        raise ShapeError(
            f"embedding: table has shape {tidy(table.shape)}, but must be (rows, width) "
            "with a known number of rows"
        )
    return (ids, table), {}


def _signed(route: Route, ids: Array) -> Array:
    """Ids that can index, and be compared with the length of any table."""
    if route.dtype_name(ids.dtype) == "int64":
        return ids
    return route.cast(ids, route.widest(SIGNED, ids))


def take_rows(route: Route, ids: Array, table: Array) -> tuple[Array, Array]:
    """The rows of a table of any dtype, with row 0 for a bad id, and which ids were good."""
    xp = route.xp
    ids = _signed(route, ids)
    good = (ids >= 0) & (ids < table.shape[0])
    flat = xp.reshape(xp.where(good, ids, 0), (math.prod(ids.shape),))
    return xp.reshape(xp.take(table, flat, axis=0), (*ids.shape, table.shape[1])), good


def _embedding(route: Route, ids: Array, table: Array) -> Array:
    xp = route.xp
    if 0 in ids.shape:
        device = route.backend.device_like(table)
        return xp.zeros((*ids.shape, table.shape[1]), dtype=table.dtype, device=device)
    rows, good = take_rows(route, ids, table)
    return xp.where(good[..., None], rows, xp.full_like(rows, math.nan))


EMBEDDING = Operation("embedding", _check, _embedding, widens=False, ids=IDS, table=FLOAT)
