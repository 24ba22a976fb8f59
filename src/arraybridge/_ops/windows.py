"""Windows that slide over images: what convolution and pooling share."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._backends.registry import library_of
from .._base.types import Array, Shape
from .._calls.shapes import ShapeError, unknown

T = TypeVar("T")
PerAxis = int | Sequence[int]
"""One integer for all spatial axes, or one for each."""
Sizes = tuple[int, ...]


def integer(op: str, name: str, value: Any) -> int:
    if isinstance(value, bool) or not (isinstance(value, int) or hasattr(value, "__index__")):
        raise TypeError(f"{op}: {name} must be an integer, not {value!r}")
    return operator.index(value)


def each_axis(value: PerAxis, axes: int) -> Sizes:
    return tuple(value) if isinstance(value, Sequence) else (value,) * axes


def checked_sizes(op: str, given: str, name: str, value: Any, axes: int, least: int) -> Sizes:
    """A setting as one integer for each axis. ``given`` shows the call's shapes in an error."""
    values = value if isinstance(value, tuple | list) else (value,) * axes
    sizes = tuple([integer(op, name, size) for size in values])
    if len(sizes) != axes:
        raise ShapeError(
            f"{op}: {given}, so {name} must be one integer or a tuple of {axes}, not {value}"
        )
    if min(sizes) < least:
        raise ShapeError(f"{op}: {given}, but {name} must be at least {least}, not {value}")
    return sizes


def check_fit(op: str, given: str, image: Shape, spans: Sizes, padding: Sizes) -> None:
    for size, span, pad in zip(image, spans, padding, strict=True):
        if isinstance(size, int) and size + 2 * pad < span:
            raise ShapeError(
                f"{op}: {given}, but a window that spans {spans} is larger than the input "
                f"with padding {padding}"
            )


def positions(image: Shape, spans: Sizes, stride: PerAxis, padding: PerAxis) -> Shape:
    """How many windows fit along each spatial axis."""
    steps, pads = each_axis(stride, len(image)), each_axis(padding, len(image))
    return tuple(
        [
            None if unknown(size) else (size + 2 * pad - span) // step + 1
            for size, span, step, pad in zip(image, spans, steps, pads, strict=True)
        ]
    )


def padded(x: Array, axis: int, width: int, value: float) -> Array:
    if not width:
        return x
    library, shape = library_of(x), (*x.shape[:axis], width, *x.shape[axis + 1 :])
    edge = library.xp.full(shape, value, dtype=x.dtype, device=library.backend.device_like(x))
    return library.xp.concat([edge, x, edge], axis=axis)


def every(start: int, step: int, count: int) -> slice:
    """The places that one tap of a window visits."""
    return slice(start, start + step * (count - 1) + 1, step)


def fold(
    join: Callable[[Array, Array], Array], term: Callable[[T], Array], items: Sequence[T]
) -> Array:
    """Join terms in pairs, so that few are alive at once and a long sum keeps its accuracy."""
    if len(items) == 1:
        return term(items[0])
    half = len(items) // 2
    return join(fold(join, term, items[:half]), fold(join, term, items[half:]))
