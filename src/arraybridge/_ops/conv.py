"""Convolution."""

import itertools
import math

from .._backends.targets import namespace
from .._base.types import Array, Shape, Shaped
from .._calls.definition import Work
from .._calls.operation import operation
from .._calls.shapes import ShapeError, check_vector, count, differ, tidy, unknown
from .linear import product_cost
from .windows import (
    PerAxis,
    Sizes,
    check_fit,
    checked_sizes,
    each_axis,
    every,
    fold,
    integer,
    padded,
    positions,
)  # fmt: skip

_VALUES_AT_ONCE = 1 << 21
"""Windows of up to this many values go into one product, which is quicker than several."""


def _spans(weight: Shaped, dilation: PerAxis) -> Sizes:
    kernel = weight.shape[2:]
    pairs = zip(kernel, each_axis(dilation, len(kernel)), strict=True)
    return tuple([(size - 1) * gap + 1 for size, gap in pairs])


def _check(
    x: Shaped, weight: Shaped, bias: Shaped | None, *,
    stride: object, padding: object, dilation: object, groups: object,
) -> dict[str, object]:  # fmt: skip
    given = f"x has shape {tidy(x.shape)} and weight {tidy(weight.shape)}"
    axes = len(x.shape) - 2
    if not 1 <= axes <= 3 or len(weight.shape) != axes + 2:
        raise ShapeError(
            f"conv: {given}, but they must be (batch, in, *size) and (out, in / groups, *kernel), "
            "with the same one to three spatial axes"
        )
    if any(unknown(size) for size in weight.shape) or 0 in weight.shape[2:]:
        raise ShapeError(f"conv: {given}, but the kernel's sizes must be known and at least 1")
    parts, (outputs, inputs) = integer("conv", "groups", groups), weight.shape[:2]
    if parts < 1 or outputs % parts:
        raise ShapeError(f"conv: {given}, but groups={parts} does not divide {outputs} filters")
    if differ(x.shape[1], inputs * parts):
        raise ShapeError(
            f"conv: {given}, which with groups={parts} takes {inputs * parts} channels"
        )
    check_vector("conv", "bias", bias, outputs)
    steps = checked_sizes("conv", given, "stride", stride, axes, 1)
    pads = checked_sizes("conv", given, "padding", padding, axes, 0)
    gaps = checked_sizes("conv", given, "dilation", dilation, axes, 1)
    check_fit("conv", given, x.shape[2:], _spans(weight, gaps), pads)
    return {"stride": steps, "padding": pads, "dilation": gaps, "groups": parts}


def _shape(
    x: Shaped, weight: Shaped, bias: Shaped | None, *,
    stride: PerAxis, padding: PerAxis, dilation: PerAxis, groups: int,
) -> Shape:  # fmt: skip
    size = positions(x.shape[2:], _spans(weight, dilation), stride, padding)
    return (x.shape[0], weight.shape[0], *size)


def _cost(x: Shaped, weight: Shaped, bias: Shaped | None, *, groups: int, **sizes: PerAxis) -> Work:
    shape = _shape(x, weight, bias, groups=groups, **sizes)
    return product_cost(shape, count(weight.shape[1:]), bias)


@operation(
    operands={"x": "float", "weight": "weight", "bias": "float"},
    check=_check,
    shape=_shape,
    cost=_cost,
    proof=f"{__name__}_proof:CONV",
)
def conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """Slide filters over one to three spatial axes, without flipping them.

    Shapes: x ``(batch, in, *size)``, weight ``(out, in / groups, *kernel)``, bias ``(out,)`` ->
    ``(batch, out, *new_size)``. ``stride``, ``padding`` and ``dilation`` are each an integer, or
    one for each axis. Padding adds that many zeros on both sides. With ``groups``, the channels
    and the filters are cut into that many parts, and each filter sees only its own part.

    >>> conv([[[1, 2, 4]]], [[[-1, 1]]], padding=1)
    [[[1.0, 1.0, 2.0, -4.0]]]
    """
    xp, axes = namespace(x), x.ndim - 2
    shape = _shape(
        x, weight, bias, stride=stride, padding=padding, dilation=dilation, groups=groups
    )
    batch, size, places = shape[0], shape[2:], math.prod(shape[2:])
    outputs, inputs = weight.shape[0] // groups, weight.shape[1]
    steps, gaps = each_axis(stride, axes), each_axis(dilation, axes)
    for axis, width in enumerate(each_axis(padding, axes), 2):
        x = padded(x, axis, width, 0.0)
    taps = list(itertools.product(*[range(n) for n in weight.shape[2:]]))
    filters = xp.reshape(weight, (groups, outputs, inputs, len(taps)))
    # All the windows side by side would be as many times the input as there are taps. A product
    # takes only so many taps that they need about the memory of the input and the result.
    together = math.prod(steps) + outputs // max(inputs, 1)
    if inputs == outputs == 1:
        together = 1
    elif isinstance(each := batch * x.shape[1] * places, int):
        together = max(together, _VALUES_AT_ONCE // max(each, 1))

    def seen_by(tap: Sizes) -> Array:
        along = zip(tap, gaps, steps, size, strict=True)
        return x[(..., *[every(at * gap, step, n) for at, gap, step, n in along])]

    def product(first: int) -> Array:
        seen = [seen_by(tap) for tap in taps[first : first + together]]
        part, inner = filters[..., first : first + len(seen)], inputs * len(seen)
        if inner == outputs == 1:
            return seen[0] * xp.reshape(part, (groups, *(1,) * axes))
        columns = xp.stack(seen, axis=2) if len(seen) > 1 else seen[0]
        columns = xp.reshape(columns, (batch, groups, inner, places))
        return xp.reshape(xp.matmul(xp.reshape(part, (groups, outputs, inner)), columns), shape)

    result = fold(xp.add, product, range(0, len(taps), together))
    return result if bias is None else result + xp.reshape(bias, (shape[1], *(1,) * axes))
