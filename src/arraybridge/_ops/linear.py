"""Matrix products."""

from typing import Any

from .._backends.library import Library
from .._backends.registry import LIST_BACKEND, backend_name, shortcuts
from .._base.dtypes import INTEGERS
from .._base.types import Array, ArrayT, Checked
from .._calls.operands import FLOAT, NUMBER, OPTIONAL_FLOAT, WEIGHT
from .._calls.operation import Operation, watching
from .._calls.shapes import ShapeError, broadcast, check_vector, differ, tidy


def matmul(a: ArrayT, b: Any, *, strict: bool = False) -> ArrayT:
    """The matrix product, by the standard's rules. ``strict`` takes two matrices and nothing else.

    Shapes: a ``(..., m, k)``, b ``(..., k, n)`` -> ``(..., m, n)``. Leading axes broadcast, and
    a vector counts as a row on the left and as a column on the right.

    >>> matmul([[1, 2], [3, 4]], [1, 0.5])
    [2.0, 5.0]
    """
    cls = type(a)
    if cls is type(b) and not (strict or watching):
        name = LIST_BACKEND if cls is list else backend_name(cls)
        if name in shortcuts:
            result = shortcuts[name].small_matmul(a, b)
            if result is not NotImplemented:
                return result
    return MATMUL.call((strict,), a, b)


def _check_matmul(library: Library, a: Array, b: Array, strict: bool) -> Checked:
    first, second = a.shape, b.shape
    if strict and (len(first) != 2 or len(second) != 2):
        raise _misfit(first, second, "strict=True takes two matrices")
    if not first or not second:
        raise _misfit(first, second, "each needs at least one axis")
    inner = second[-2] if len(second) > 1 else second[0]
    if differ(first[-1], inner):
        raise _misfit(first, second, f"their inner sizes, {first[-1]} and {inner}, must be equal")
    if len(first) > 2 and len(second) > 2 and first[:-2] != second[:-2]:
        what = f"matmul: a has shape {tidy(first)} and b {tidy(second)}, whose leading axes"
        broadcast(what, first[:-2], second[:-2])
    return (a, b), {}


def _misfit(first: Any, second: Any, why: str) -> ShapeError:
    return ShapeError(f"matmul: a has shape {tidy(first)} and b {tidy(second)}, but {why}")


def _matmul(library: Library, a: Array, b: Array) -> Array:
    if (0 in a.shape or 0 in b.shape) and library.dtype_name(a.dtype) in INTEGERS:
        # No kernel sees an empty product, and some devices have none for integers.
        a, b = (
            library.cast(a, library.dtypes["float32"]),
            library.cast(b, library.dtypes["float32"]),
        )
    return library.xp.matmul(a, b)


def linear(x: ArrayT, weight: Any, bias: Any = None) -> ArrayT:
    """An affine map of each row: ``x @ weight + bias``.

    Shapes: x ``(..., in)``, weight ``(in, out)``, bias ``(out,)`` -> ``(..., out)``.

    >>> linear([[2, 1]], [[1, 3], [2, 4]], [1, -1])
    [[5.0, 9.0]]
    """
    cls = type(x)
    if cls is type(weight) and not watching and (name := backend_name(cls)) in shortcuts:
        result = shortcuts[name].small_linear(x, weight, bias)
        if result is not NotImplemented:
            return result
    return LINEAR.call((), x, weight, bias)


def _check_linear(library: Library, x: Array, weight: Array, bias: Any) -> Checked:
    shape, matrix = x.shape, weight.shape
    if len(matrix) != 2:
        raise ShapeError(f"linear: weight has shape {tidy(matrix)}, but must be (in, out)")
    if not shape or (shape[-1] != matrix[0] and differ(shape[-1], matrix[0])):
        raise ShapeError(
            f"linear: x has shape {tidy(shape)}, "
            f"but weight {tidy(matrix)} takes rows of width {matrix[0]}"
        )
    if bias is not None:
        check_vector("linear", "bias", bias, matrix[1])
    return (x, weight, bias), {}


def _linear(library: Library, x: Array, weight: Array, bias: Array | None = None) -> Array:
    product = library.xp.matmul(x, weight)
    return product if bias is None else product + bias


MATMUL = Operation("matmul", _check_matmul, _matmul, a=NUMBER, b=NUMBER)
LINEAR = Operation("linear", _check_linear, _linear, x=FLOAT, weight=WEIGHT, bias=OPTIONAL_FLOAT)
