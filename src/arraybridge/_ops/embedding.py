"""Rows of a table, by id."""

import math

from .._backends.registry import library_of
from .._base.types import Array, Shaped
from .._calls.definition import Work
from .._calls.operation import operation
from .._calls.shapes import ShapeError, count, tidy, unknown
from .indices import check_indices, safe_indices


def _check(ids: Shaped, table: Shaped) -> None:
    if len(table.shape) != 2 or unknown(table.shape[0]):
        raise ShapeError(
            f"embedding: table has shape {tidy(table.shape)}, but must be (rows, width) "
            "with a known number of rows"
        )
    if table.shape[0] == 0 and 0 not in ids.shape:
        raise IndexError("embedding: the table has no rows")


def _check_ids(ids: Array, table: Array) -> None:
    fault = "embedding: id {} is outside the table, whose ids run from 0 to {}"
    check_indices(fault, ids, table.shape[0])


@operation(
    operands={"ids": "index", "table": "float"},
    widens=False,
    check=_check,
    check_values=_check_ids,
    shape=lambda ids, table: (*ids.shape, table.shape[1]),
    cost=lambda ids, table: Work(0, read={"table": count((*ids.shape, table.shape[1]))}),
    proof=f"{__name__}_proof:EMBEDDING",
)
def embedding(ids: Array, table: Array) -> Array:
    """Look up a row of the table for each id.

    Shapes: ids ``(...)``, table ``(rows, d)`` -> ``(..., d)``. An id outside the table raises
    `IndexError`. Where ids cannot be read without a stall, its row is NaN instead.

    >>> embedding([1, 0], [[0.5, 1.5], [2.5, 3.5]])
    [[2.5, 3.5], [0.5, 1.5]]
    """
    library = library_of(table)
    xp = library.xp
    if 0 in ids.shape:
        device = library.backend.device_like(table)
        return xp.zeros((*ids.shape, table.shape[1]), dtype=table.dtype, device=device)
    rows, good = take_rows(ids, table)
    return xp.where(good[..., None], rows, xp.full_like(rows, math.nan))


def take_rows(ids: Array, table: Array) -> tuple[Array, Array]:
    """The rows of a table of any dtype, with row 0 for a bad id, and which ids were good."""
    xp, (ids, good) = library_of(table).xp, safe_indices(ids, table.shape[0])
    flat = xp.reshape(ids, (math.prod(ids.shape),))
    return xp.reshape(xp.take(table, flat, axis=0), (*ids.shape, table.shape[1])), good
