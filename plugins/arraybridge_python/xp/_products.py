"""The matrix product of rows of Python numbers."""

from __future__ import annotations

from collections.abc import Sequence
from operator import mul
from typing import Any

Rows = Sequence[Sequence[Any]]


def dot(row: Sequence[Any], column: Sequence[Any]) -> Any:
    return sum(map(mul, row, column))


def multiply(rows: Rows, columns: Rows) -> list[list[Any]]:
    return [[sum(map(mul, row, column)) for column in columns] for row in rows]
