"""Shape faults raise at the call, and empty axes work."""

from typing import Any

import numpy as np

import arraybridge as ab

from ..case import Arguments, call
from ..site import Site, raises, require
from .book import each, on, rule, run


def _ones(*shapes: Any, **kwargs: Any) -> Arguments:
    """A call with ones of each shape. What is not a tuple is passed as it is."""
    return call(*(np.ones(s, np.float32) if isinstance(s, tuple) else s for s in shapes), **kwargs)


def _ints(*shape: int, dtype: str = "int32") -> Any:
    return np.zeros(shape, dtype)


def _mask(*shape: int) -> Any:
    return np.ones(shape, bool)


def _misfits(op: str) -> list[Arguments]:
    softmax = [_ones((2, 3), axis) for axis in (2, -3)]
    softmax += [call(np.ones((2, 3), np.float32), axis) for axis in ((0, 0), (1, -1))]
    softmax += [_ones((2, 3), where=_mask(*shape)) for shape in ((2,), (4, 2, 3))]
    norm = [_ones(()), *(_ones((2, 3), shape) for shape in ((1,), (2,), (1, 3), (2, 3), ()))]
    codes = _ints(4, 64, dtype="int8")
    return {
        "matmul": [
            _ones((2, 3), (2, 3)),
            _ones((2, 1), (3, 2)),
            _ones((3,), (4,)),
            _ones((), (2, 3)),
            _ones((2, 2, 3), (3, 3, 2)),
            _ones((2, 3), (3,), strict=True),
            _ones((1, 2, 3), (3, 2), strict=True),
        ],
        "linear": [
            _ones((2, 3), (2, 3)),
            _ones((2, 1), (3, 2)),
            _ones((2, 3), (3,)),
            _ones((2, 3), (1, 3, 2)),
            *(_ones((2, 3), (3, 2), bias) for bias in ((1,), (3,), (1, 2), (2, 2), ())),
        ],
        "quantized_linear": [
            _ones((2, 65), codes, (4, 1)),
            _ones((2, 64), codes, (4, 2)),
            _ones((2, 64), codes, (4, 1), (1,)),
        ],
        "softmax": softmax,
        "log_softmax": softmax,
        "layer_norm": [*norm, _ones((2, 3), None, (1,)), _ones((2, 3), (3,), (1, 3))],
        "rms_norm": norm,
        "embedding": [_ones(_ints(2), (3,)), _ones(_ints(2), (3, 2, 2))],
        "rope": [
            _ones((1, 2, 3), _ints(2)),
            _ones((1, 2, 4), _ints(3)),
            _ones((1, 2, 4), _ints(1)),
            _ones((2, 1, 2, 4), _ints(3, 2)),
        ],
        "attention": [
            _ones((1, 2, 3), (1, 2, 4), (1, 2, 4)),
            _ones((1, 2, 3), (1, 2, 3), (1, 4, 3)),
            _ones((3, 2, 3), (2, 2, 3), (2, 2, 3)),
            _ones((2, 1, 2, 3), (3, 1, 2, 3), (3, 1, 2, 3)),
            _ones((1, 2, 3), (1, 4, 3), (1, 4, 3), mask=_mask(4, 2)),
            _ones((1, 2, 3), (1, 4, 3), (1, 4, 3), mask=_mask(2, 2, 4)),
        ],
    }[op]


@each(but=("gelu", "silu"))
def shape_faults_raise_at_the_call(t: Site, op: str) -> None:
    require(issubclass(ab.ShapeError, ValueError), "ShapeError is not a ValueError")
    for host in _misfits(op):
        try:
            with raises(ab.ShapeError, op):
                run(op, on(t, host))
        except AssertionError as error:
            raise AssertionError(
                f"for shapes {[x.shape for x in host.arrays()]}: {error}"
            ) from None


def _empties(op: str) -> list[tuple[Arguments, Any]]:
    """Calls with an empty axis, each with its result."""
    bias = np.array([1, 2], np.float32)
    special: dict[str, list[tuple[Arguments, Any]]] = {
        "matmul": [
            (_ones((2, 0), (0, 2)), np.zeros((2, 2))),
            (_ones((0, 3), (3, 2)), np.zeros((0, 2))),
        ],
        "linear": [
            (_ones((3, 0), (0, 2), bias), np.tile(bias, (3, 1))),
            (_ones((0, 3), (3, 2), bias), np.zeros((0, 2))),
            (_ones((2, 3), (3, 0)), np.zeros((2, 0))),
        ],
        "quantized_linear": [
            (_ones((0, 64), _ints(4, 64, dtype="int8"), (4, 1)), np.zeros((0, 4)))
        ],
        "embedding": [
            (_ones(_ints(2, 0), (3, 2)), np.zeros((2, 0, 2))),
            (_ones(_ints(2), (3, 0)), np.zeros((2, 0))),
        ],
        "rope": [(_ones((1, 0, 4), _ints(0)), np.zeros((1, 0, 4)))],
        "attention": [
            (_ones((1, 0, 3), (1, 2, 3), (1, 2, 3), causal=True), np.zeros((1, 0, 3))),
            (_ones((1, 2, 3), (1, 0, 3), (1, 0, 3)), np.zeros((1, 2, 3))),
        ],
    }
    return special.get(op) or [(_ones(shape), np.zeros(shape)) for shape in ((2, 0), (0, 3))]


@each()
def empty_axes_work(t: Site, op: str) -> None:
    for host, expected in _empties(op):
        t.same(run(op, on(t, host)), expected, "float32")


@rule("matmul")
def a_ragged_list_names_its_row(t: Site) -> None:
    with raises(ab.ShapeError, "2"):
        ab.matmul(t.put([[1, 1, 1]]), [[1.0], [1.0], [1.0, 1.0, 1.0]])


@rule("matmul")
def a_vector_on_the_right(t: Site) -> None:
    a, b = t.put([[5, -2, 1, 4], [-5, 5, 5, 0], [5, 0, 0, 4]]), t.put([1, 0, 0.5, 1])
    t.same(ab.matmul(a, b), [9.5, -2.5, 9.0])
    with raises(ab.ShapeError, "strict"):
        ab.matmul(a, b, strict=True)


@rule("shapes")
def assert_shape_returns_the_shape(t: Site) -> None:
    x = t.put(np.ones((2, 3), np.float32))
    for dims in ((2, 3), (None, 3), (..., 3), (2, ..., 3), (...,)):
        shape = ab.assert_shape(x, *dims)
        require(type(shape) is tuple and shape == (2, 3), f"{dims} gave {shape!r}")


@rule("shapes")
def assert_shape_prints_both_shapes(t: Site) -> None:
    for dims in ((2,), (2, 3, 1), (3, 2)):
        with raises(ab.ShapeError, "(2, 3)", str(dims)):
            ab.assert_shape(t.put(np.ones((2, 3), np.float32)), *dims)


@rule("shapes")
def broadcast_shapes(t: Site) -> None:
    for a, b, expected in (
        ((3, 1), (1, 4), (3, 4)),
        ((2, 3, 4), (3, 1), (2, 3, 4)),
        ((0,), (1,), (0,)),
        ((), (5,), (5,)),
    ):
        require(ab.broadcast_shapes(a, b) == expected, f"{a} and {b} do not give {expected}")
    with raises(ab.ShapeError, "axis"):
        ab.broadcast_shapes((3,), (4,))
    with raises(ab.ShapeError):
        ab.broadcast_shapes((-1,), (1,))
