"""Matrix products."""

from .._backends.registry import library_of
from .._backends.targets import namespace
from .._base.dtypes import INTEGERS
from .._base.types import Array, Shape, Shaped
from .._calls.definition import Work
from .._calls.operation import operation
from .._calls.shapes import ShapeError, broadcast, check_vector, count, differ, tidy


def product_cost(result: Shape, inner: int, bias: Shaped | None = None) -> Work:
    multiply_adds = count((*result, inner))
    return Work(2 * multiply_adds + count(result) * (bias is not None), multiply_adds)


def _check_matmul(a: Shaped, b: Shaped, *, strict: bool = False) -> dict[str, bool]:
    first, second = a.shape, b.shape
    if strict and (len(first) != 2 or len(second) != 2):
        fault = "strict=True takes two matrices"
    elif not first or not second:
        fault = "each needs at least one axis"
    elif differ(first[-1], inner := second[-2:][0]):
        fault = f"their inner sizes, {first[-1]} and {inner}, must be equal"
    else:
        if len(first) > 2 and len(second) > 2 and first[:-2] != second[:-2]:
            what = f"matmul: a has shape {tidy(first)} and b {tidy(second)}, whose leading axes"
            broadcast(what, first[:-2], second[:-2])
        return {"strict": False}
    raise ShapeError(f"matmul: a has shape {tidy(first)} and b {tidy(second)}, but {fault}")


def _matmul_shape(a: Shaped, b: Shaped) -> Shape:
    return (*broadcast("matmul:", a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:])


@operation(
    operands={"a": "number", "b": "number"},
    extras=["strict"],
    check=_check_matmul,
    shape=_matmul_shape,
    cost=lambda a, b: product_cost(_matmul_shape(a, b), a.shape[-1]),
    proof=f"{__name__}_proof:MATMUL",
)
def matmul(a: Array, b: Array, *, strict: bool = False) -> Array:
    """The matrix product, by the standard's rules. ``strict`` takes two matrices and nothing else.

    Shapes: a ``(..., m, k)``, b ``(..., k, n)`` -> ``(..., m, n)``. Leading axes broadcast, and
    a vector counts as a row on the left and as a column on the right.

    >>> matmul([[1, 2], [3, 4]], [1, 0.5])
    [2.0, 5.0]
    """
    library = library_of(a)
    if (0 in a.shape or 0 in b.shape) and library.dtype_name(a.dtype) in INTEGERS:
        # No kernel sees an empty product, and some devices have none for integers.
        a, b = [library.cast(x, library.dtypes["float32"]) for x in (a, b)]
    return library.xp.matmul(a, b)


def _check_linear(x: Shaped, weight: Shaped, bias: Shaped | None) -> None:
    shape, matrix = x.shape, weight.shape
    if len(matrix) != 2:
        raise ShapeError(f"linear: weight has shape {tidy(matrix)}, but must be (in, out)")
    if not shape or differ(shape[-1], matrix[0]):
        raise ShapeError(
            f"linear: x has shape {tidy(shape)}, "
            f"but weight {tidy(matrix)} takes rows of width {matrix[0]}"
        )
    check_vector("linear", "bias", bias, matrix[1])


@operation(
    operands={"x": "float", "weight": "weight", "bias": "float"},
    check=_check_linear,
    shape=lambda x, weight, bias: _matmul_shape(x, weight),
    cost=lambda x, weight, bias: product_cost(_matmul_shape(x, weight), x.shape[-1], bias),
    proof=f"{__name__}_proof:LINEAR",
)
def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """An affine map of each row: ``x @ weight + bias``.

    Shapes: x ``(..., in)``, weight ``(in, out)``, bias ``(out,)`` -> ``(..., out)``.

    >>> linear([[2, 1]], [[1, 3], [2, 4]], [1, -1])
    [[5.0, 9.0]]
    """
    product = namespace(x).matmul(x, weight)
    return product if bias is None else product + bias
