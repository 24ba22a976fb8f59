"""The matrix product of lists of Python numbers.

An interpreted loop spends most of its time on indexing and looping. A long sum therefore runs
inside `dot`, and a short one, where calling `dot` would cost more than the sum, is written out.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import cache
from operator import mul
from typing import Any

Matrix = list[list[Any]]

if sys.version_info >= (3, 12):
    dot = math.sumprod
    _LONGEST_SUM = 16
else:

    def dot(row: Any, column: Any) -> Any:
        return sum(map(mul, row, column))

    _LONGEST_SUM = 100

_MOST_TERMS = 256  # of b at a time: a function reads only this many of its variables quickly
_FEWEST_ROWS = 3  # of a, to pay for cutting a larger b into strips


def multiply(a: Matrix, b: Matrix) -> Matrix:
    """``a`` times ``b``: rectangular, not empty, of matching sizes and one type of number."""
    inner, width = len(b), len(b[0])
    if inner * width <= _MOST_TERMS and inner <= _LONGEST_SUM:
        return _written_out(inner, width)(a, b)
    if inner > _LONGEST_SUM or len(a) < _FEWEST_ROWS:
        columns = list(zip(*b, strict=True))
        return [[dot(row, column) for column in columns] for row in a]
    result: Matrix = [[] for _ in a]
    step = _MOST_TERMS // inner
    for start in range(0, width, step):
        strip = [row[start : start + step] for row in b]
        for row, part in zip(result, _written_out(inner, len(strip[0]))(a, strip), strict=True):
            row += part
    return result


@cache
def _written_out(inner: int, width: int) -> Callable[[Matrix, Matrix], Matrix]:
    """Compile the product for one shape of b. For (2, 2) that is::

    def product(a, b):
        [[b0_0, b0_1], [b1_0, b1_1]] = b
        result = []
        for [a0, a1] in a:
            result.append([a0 * b0_0 + a1 * b1_0, a0 * b0_1 + a1 * b1_1])
        return result
    """

    def listed(items: Any) -> str:
        return f"[{', '.join(items)}]"

    ks, js = range(inner), range(width)
    source = f"""def product(a, b):
        {listed(listed(f"b{k}_{j}" for j in js) for k in ks)} = b
        result = []
        for {listed(f"a{k}" for k in ks)} in a:
            result.append({listed(" + ".join(f"a{k} * b{k}_{j}" for k in ks) for j in js)})
        return result"""
    scope: dict[str, Any] = {}
    exec(source, scope)  # built from two sizes and nothing else
    return scope["product"]
