"""``matmul`` of plainly right lists, without making arrays of them."""

from __future__ import annotations

from itertools import chain
from typing import Any

from .xp import int64
from .xp._products import Matrix, multiply

# A short sum of products of small integers stays within int64, so it needs no wrapping.
_SMALL = 2**26
_SHORT = 2**10


def small_matmul(a: Any, b: Any) -> Any:
    """The product of two lists of lists, or NotImplemented to leave it to the checked path."""
    if type(a) is not list or not a or not b or type(b[0]) is not list or not b[0]:
        return NotImplemented
    inner, width = len(b), len(b[0])
    if _all_floats(b, width) and _all_floats(a, inner):
        return multiply(a, b)
    if inner <= _SHORT and _all_ints(b, width, _SMALL) and _all_ints(a, inner, _SMALL):
        return multiply(a, b)
    if _all_ints(b, width, int64.max) and _all_ints(a, inner, int64.max):
        return list(map(int64.fit, multiply(a, b)))
    # Integers beside floats become floats.
    floats_a, floats_b = _as_floats(a, inner), _as_floats(b, width)
    if floats_a and floats_b and float in map(type, chain(*a, *b)):
        return multiply(floats_a, floats_b)
    return NotImplemented


def _all_floats(matrix: Matrix, width: int) -> bool:
    for row in matrix:
        if type(row) is not list or len(row) != width:
            return False
        for item in row:
            if type(item) is not float:
                return False
    return True


def _all_ints(matrix: Matrix, width: int, high: int) -> bool:
    low = -high
    for row in matrix:
        if type(row) is not list or len(row) != width:
            return False
        for item in row:
            if type(item) is not int or item < low or item > high:
                return False
    return True


def _as_floats(matrix: Matrix, width: int) -> Matrix | None:
    result = []
    for row in matrix:
        if type(row) is not list or len(row) != width:
            return None
        floats = []
        for item in row:
            if type(item) is float:
                floats.append(item)
            elif type(item) is int and abs(item) <= int64.max:
                floats.append(item + 0.0)
            else:
                return None
        result.append(floats)
    return result
