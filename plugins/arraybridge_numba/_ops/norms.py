"""layer_norm, rms_norm and group_norm.

A piece is measured as a pivot near its mean, and the sums of its distances from the pivot and of
their squares, so nothing cancels. If squares overflow or underflow, the row is measured again,
scaled by a power of two.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._job import Float, Int, OptionalMemory
from .._layout import Axes, Layout
from .._plan import Plan
from .._simd import (
    Span,
    Value,
    Variable,
    as_value,
    constant,
    fold,
    loop,
    maximum,
    minimum,
    select,
    sqrt,
    sweep,
    when,
)
from .rows import Piece, RowsJob, add_rows, run_stages
from .transposes import channels_first, rows_in_result

_COST = 0.2  # of one value, with eight lanes


class NormJob(RowsJob):
    centre: bool
    weight: OptionalMemory
    bias: OptionalMemory
    eps: Float
    planes: bool  # whether a weight serves a run of values, and not just one
    plane: Int  # the length of that run
    groups: Int  # rows that take turns at the weights


class _Range(NamedTuple):
    least_variance: float  # below this, squares that underflowed may matter
    largest_mean: float  # with a larger mean, so small a variance is exactly zero
    up: float  # the scale for such a faint row
    down: float  # the scale for a row whose squares overflow


_RANGES = {
    "float32": _Range(2.0**-100, 2.0**-20, 2.0**90, 2.0**-80),
    "float64": _Range(2.0**-900, 2.0**-300, 2.0**600, 2.0**-600),
}


def _zeros(job: NormJob) -> Variable:
    return Variable(constant(0, job.real, job.lanes))


def _find_pivot(piece: Piece[NormJob], scale: Value | float = 1) -> None:
    x, total = piece.x, _zeros(piece.job)
    for span in piece.spans():
        total.add(fold(x[span] * scale, total.lanes))
    piece.stats[0] = fold(total) * (1 / piece.length.to(total.dtype))


def _sum_distances(piece: Piece[NormJob], scale: Value | float = 1) -> None:
    job, x = piece.job, piece.x
    pivot = piece.stats[0].to(job.real) if job.centre else 0
    total, squares = _zeros(job), _zeros(job)
    for span in piece.spans():
        distance = x[span] * scale
        if job.centre:
            distance = span.keep(distance - pivot)
            total.add(fold(distance, total.lanes))
        squares.add(fold(distance * distance, squares.lanes))
    piece.stats[1], piece.stats[2] = fold(total), fold(squares)


def _moments(row: Piece[NormJob]) -> tuple[Value, Value, Value]:
    """Return the row's pivot, its mean less that pivot, and its variance, in float64."""
    job = row.job
    pivot = row.stats[0] if job.centre else constant(0, "float64")
    width = job.width.to("float64")
    if not job.long:
        offset = row.stats[1] / width if job.centre else pivot
        return pivot, offset, row.stats[2] * (1 / width) - offset * offset
    total, squares = Variable(0.0), Variable(0.0)
    if job.centre:
        for piece in row.parts():
            total.add((piece.stats[0] - pivot) * piece.length.to("float64") + piece.stats[1])
        # The first piece may be far from the rest, so move the pivot to the whole row's mean.
        pivot = (pivot + total / width).to(job.real).to("float64")
        total.set(0)
    for piece in row.parts():
        squares.add(piece.stats[2])
        if job.centre:
            gap, length = piece.stats[0] - pivot, piece.length.to("float64")
            total.add(gap * length + piece.stats[1])
            squares.add(gap * (gap * length + 2 * piece.stats[1]))
    offset = total / width
    return pivot, offset, squares / width - offset * offset


def _merge(row: Piece[NormJob]) -> None:
    job, limits = row.job, _RANGES[row.job.real]
    moments = pivot, offset, variance = [Variable(moment) for moment in _moments(row)]
    scale = Variable(1.0)
    overflowed = ~(abs(variance) + job.eps < np.inf)
    faint = (variance + job.eps < limits.least_variance) & (abs(pivot) < limits.largest_mean)
    with when(overflowed | faint, likely=False):
        scale.set(select(overflowed, limits.down, limits.up))
        for piece in row.parts():
            if job.centre:
                _find_pivot(piece, scale.to(job.real))
            _sum_distances(piece, scale.to(job.real))
        for variable, moment in zip(moments, _moments(row), strict=True):
            variable.set(moment)
    # The cap makes a constant row zeros, where eps is zero too.
    factor = minimum(
        float(np.finfo(job.real).max), 1 / sqrt(abs(variance) + job.eps * scale * scale)
    )
    results = [value.to(job.real) for value in (scale, pivot, offset, factor)]
    for piece in row.parts():
        for at, result in enumerate(results):
            piece.stats.view(job.real)[at] = result


def _weighted_spans(piece: Piece[NormJob]) -> Iterator[tuple[Span, Span | Value]]:
    """Loop over a piece's spans, each with its place in the weight."""
    job, first = piece.job, Variable(0)
    with when(job.groups > 1):
        first.set(piece.row % job.groups * (job.width // job.plane))
    if not job.planes:
        for span in piece.spans():
            yield span, Span(first + piece.start + span.start, span.lanes, span.count)
        return
    stop = piece.start + piece.length
    for channel in loop(as_value(piece.start) // job.plane, (stop - 1) // job.plane + 1):
        start = maximum(channel * job.plane, piece.start)
        for span in sweep(minimum((channel + 1) * job.plane, stop) - start, job.lanes, 4):
            yield Span(start - piece.start + span.start, span.lanes, span.count), first + channel


def _finish(piece: Piece[NormJob]) -> None:
    job, x, out = piece.job, piece.x, piece.out
    scale, pivot, offset, factor = (piece.stats.view(job.real)[at] for at in range(4))
    for span, place in _weighted_spans(piece):
        z = x[span] * scale
        z = (z - pivot - offset if job.centre else z) * factor
        if job.weight:
            z *= job.weight[place]
        if job.bias:
            z += job.bias[place]
        out[span] = z


def norm_rows(job: NormJob, task: Value) -> None:
    measures = (_find_pivot, _sum_distances) if job.centre else (_sum_distances,)
    run_stages(job, task, measures, _merge, _finish)


def _add_norm(
    plan: Plan,
    x: Layout,
    rows: Axes,
    out: Layout,
    weight: Layout | None,
    bias: Layout | None,
    eps: float,
    *,
    centre: bool = True,
    plane: int = 1,
    groups: int = 1,
) -> None:
    weight, bias = plan.packed(weight), plan.packed(bias)

    def extend(job: RowsJob) -> NormJob:
        return NormJob(
            **vars(job),
            centre=centre,
            weight=weight,
            bias=bias,
            eps=float(eps),
            planes=plane > 1,
            plane=plane,
            groups=groups,
        )

    add_rows(plan, norm_rows, extend, x, rows, out, _COST)


def plan_layer_norm(
    plan: Plan,
    x: Layout,
    weight: Layout | None,
    bias: Layout | None,
    *,
    eps: float,
    centre: bool = True,
) -> None:
    out = plan.result(x.shape, x.dtype)
    x = rows_in_result(plan, x, out)
    _add_norm(plan, x, x.axes(slice(-1)), out, weight, bias, eps, centre=centre)


def plan_rms_norm(plan: Plan, x: Layout, weight: Layout | None, *, eps: float) -> None:
    plan_layer_norm(plan, x, weight, None, eps=eps, centre=False)


def plan_group_norm(
    plan: Plan, x: Layout, groups: int, weight: Layout | None, bias: Layout | None, *, eps: float
) -> None:
    out = plan.result(x.shape, x.dtype)
    x = channels_first(plan, x, out)
    if x.axes(slice(1, None)).stride != 1:
        x = plan.copy(x, out)
    rows = Axes((x.shape[0], groups), (x.strides[0], x.size // x.shape[0] // groups))
    _add_norm(plan, x, rows, out, weight, bias, eps, plane=math.prod(x.shape[2:]), groups=groups)
