"""The functions on shapes."""

import numpy as np

from ...._calls.shapes import ShapeError, assert_shape, broadcast_shapes
from ..case import Rule
from ..target import Target, raises, require
from .registry import RULES, rule


@rule("shapes")
def assert_shape_returns_the_shape(t: Target) -> None:
    x = t.put(np.ones((2, 3), np.float32))
    for dims in ((2, 3), (None, 3), (..., 3), (2, ..., 3), (...,)):
        shape = assert_shape(x, *dims)
        require(type(shape) is tuple and shape == (2, 3), f"{dims} gave {shape!r}")


@rule("shapes")
def assert_shape_prints_both_shapes(t: Target) -> None:
    for dims in ((2,), (2, 3, 1), (3, 2)):
        with raises(ShapeError, "(2, 3)", str(dims)):
            assert_shape(t.put(np.ones((2, 3), np.float32)), *dims)


def shapes_broadcast(t: Target) -> None:
    for a, b, expected in (
        ((3, 1), (1, 4), (3, 4)),
        ((2, 3, 4), (3, 1), (2, 3, 4)),
        ((0,), (1,), (0,)),
        ((), (5,), (5,)),
    ):
        require(broadcast_shapes(a, b) == expected, f"{a} and {b} do not give {expected}")
    with raises(ShapeError, "axis"):
        broadcast_shapes((3,), (4,))
    with raises(ShapeError):
        broadcast_shapes((-1,), (1,))


RULES.append(Rule(op="shapes", name="broadcast shapes", check=shapes_broadcast))
