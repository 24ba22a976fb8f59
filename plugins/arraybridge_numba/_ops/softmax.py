"""softmax and log_softmax over any axes, with or without a mask."""

from typing import TypeVar

import numpy as np

from .._job import Int, Job, Memory, Offsets, OptionalMemory, Scratch
from .._layout import Layout
from .._plan import Plan, ceil_div, round_up
from .._simd import (
    Pointer,
    Span,
    Value,
    Variable,
    constant,
    exp,
    fold,
    log,
    loop,
    maximum,
    minimum,
    select,
    sweep,
)
from .rows import Piece, RowsJob, add_rows, run_stages

_COST = 0.4  # of one value, with eight lanes
_STRIP_BYTES = 1 << 17  # a strip of columns stays in the second cache for its three passes


class RowSoftmaxJob(RowsJob):
    log: bool
    mask: OptionalMemory
    mask_rows: Offsets


class ColumnSoftmaxJob(Job):
    """The values are ``(outer, length, inner)``, and a task takes a batch of strips of columns."""

    log: bool
    x: Memory
    x_outer: Offsets
    x_step: Int
    mask: OptionalMemory
    mask_outer: Offsets
    mask_step: Int
    out: Memory
    length: Int
    inner: Int
    strip: Int  # columns in a strip
    strips: Int  # across ``inner``
    count: Int
    batch: Int
    tops: Memory
    factors: Memory
    totals: Memory


SoftmaxJob = RowSoftmaxJob | ColumnSoftmaxJob
AnySoftmax = TypeVar("AnySoftmax", bound=RowSoftmaxJob)


def lowest(dtype: str, lanes: int = 1) -> Value:
    """Where a maximum starts. Were it -inf, a stretch of -inf would be shifted into NaN."""
    return constant(np.finfo(dtype).min, dtype, lanes)


def _shown(mask: Pointer | None, span: Span, x: Value, fill: float) -> Value:
    return x if mask is None else select(mask[span], x, fill)


def _scores(x: Pointer, mask: Pointer | None, span: Span) -> Value:
    return span.keep(x[span], -np.inf) if mask is None else _shown(mask, span, x[span], -np.inf)


def _keeps(job: SoftmaxJob) -> bool:
    """Whether the result can hold the exponentials meanwhile; half precision would round twice."""
    return not job.log and job.out.dtype == job.real


def _factor(job: SoftmaxJob, total: Value) -> Value:
    return log(total) if job.log else 1 / total


def _final(
    job: SoftmaxJob,
    x: Pointer,
    mask: Pointer | None,
    out: Pointer,
    span: Span,
    top: Value,
    factor: Value,
) -> None:
    if job.log:
        out[span] = _shown(mask, span, x[span] - top - factor, -np.inf)
    else:
        weight = out[span] if _keeps(job) else exp(_scores(x, mask, span) - top)
        out[span] = _shown(mask, span, weight * factor, 0)


def _mask_of(piece: Piece[AnySoftmax]) -> Pointer | None:
    job = piece.job
    return job.mask and job.mask + job.mask_rows(piece.row) + piece.start


def find_top(piece: Piece[AnySoftmax]) -> None:
    job, x, mask = piece.job, piece.x, _mask_of(piece)
    top = Variable(lowest(job.real, job.lanes))
    for span in piece.spans():
        top.set(maximum(fold(_scores(x, mask, span), top.lanes, maximum), top))
    piece.stats.view(job.real)[0] = fold(top, 1, maximum)


def sum_weights(piece: Piece[AnySoftmax]) -> None:
    job, x, out, mask = piece.job, piece.x, piece.out, _mask_of(piece)
    stats = piece.stats.view(job.real)
    top, total = stats[0], Variable(constant(0, job.real, job.lanes))
    for span in piece.spans():
        weight = exp(_scores(x, mask, span) - top)
        total.add(fold(weight, total.lanes))
        if _keeps(job):
            out[span] = weight
    stats[1] = fold(total)


def merge(row: Piece[AnySoftmax]) -> None:
    """Turn each piece's maximum and sum into the shift and factor that finish it."""
    job = row.job
    if not job.long:
        stats = row.stats.view(job.real)
        stats[1] = _factor(job, stats[1])
        return
    top, total = Variable(lowest(job.real)), Variable(0.0)
    for piece in row.parts():
        top.set(maximum(piece.stats.view(job.real)[0], top))
    for piece in row.parts():
        stats = piece.stats.view(job.real)
        stats[2] = exp(stats[0] - top)
        total.add((stats[1] * stats[2]).to("float64"))
    factor = _factor(job, total).to(job.real)
    for piece in row.parts():
        stats = piece.stats.view(job.real)
        stats[0], stats[1] = top, factor * stats[2] if _keeps(job) else factor


def _finish(piece: Piece[AnySoftmax]) -> None:
    x, out, mask, stats = piece.x, piece.out, _mask_of(piece), piece.stats.view(piece.job.real)
    top, factor = stats[0], stats[1]
    for span in piece.spans():
        _final(piece.job, x, mask, out, span, top, factor)


def softmax_rows(job: RowSoftmaxJob, task: Value) -> None:
    run_stages(job, task, (find_top, sum_weights), merge, _finish)


def softmax_columns(job: ColumnSoftmaxJob, task: Value) -> None:
    """Over an axis that is not the innermost: each lane has a column of its own."""
    lanes = job.lanes
    for strip in loop(task * job.batch, minimum((task + 1) * job.batch, job.count)):
        outer, start = strip // job.strips, strip % job.strips * job.strip
        width = minimum(job.strip, job.inner - start)
        x = job.x + job.x_outer(outer) + start
        mask = job.mask and job.mask + job.mask_outer(outer) + start
        out = job.out + outer * job.length * job.inner + start
        for at in loop(0, width, lanes):
            job.tops[Span(at, lanes)] = lowest(job.real)
            job.totals[Span(at, lanes)] = constant(0, "float64")
        for stage in ("top", "sum", "final"):
            for i in loop(0, job.length):
                row, result = x + i * job.x_step, out + i * job.inner
                shown = mask and mask + i * job.mask_step
                for span in sweep(width, lanes, 2):
                    own = span.whole
                    top = job.tops[own]
                    if stage == "top":
                        job.tops[own] = maximum(_scores(row, shown, span), top)
                    elif stage == "sum":
                        weight = exp(_scores(row, shown, span) - top)
                        job.totals[own] = job.totals[own] + weight.to("float64")
                        if _keeps(job):
                            result[span] = weight
                    else:
                        _final(job, row, shown, result, span, top, job.factors[own])
            if stage == "sum":
                for at in loop(0, width, lanes):
                    own = Span(at, lanes)
                    job.factors[own] = _factor(job, job.totals[own].to(job.real))


def _groups(x: Layout, axes: list[int]) -> tuple[list[int], list[int], list[int]]:
    """Split the axes, in memory order, into those outside the reduced ones, those, and the rest."""
    order = x.order()
    moving = [i for i in order if x.shape[i] > 1]
    places = [at for at, i in enumerate(moving) if i in axes]
    adjacent = places and places[-1] - places[0] < len(places)
    inner = moving[places[-1] + 1 :] if adjacent else []
    reduced = [i for i in order if i in axes]
    return [i for i in order if i not in axes and i not in inner], reduced, inner


def plan_log_softmax(
    plan: Plan, x: Layout, axis: int | tuple[int, ...], *, where: Layout | None
) -> None:
    plan_softmax(plan, x, axis, where=where, log=True)


def plan_softmax(
    plan: Plan, x: Layout, axis: int | tuple[int, ...], *, where: Layout | None, log: bool = False
) -> None:
    axes = [i % len(x.shape) for i in (axis if isinstance(axis, tuple) else (axis,))]
    outer, reduced, inner = _groups(x, axes)
    order = outer + reduced + inner
    out = plan.result(x.shape, x.dtype, order)

    def suits(operand: Layout) -> bool:
        steps = operand.axes(reduced).stride is not None
        return steps and operand.axes(inner or reduced).stride == 1

    if not suits(x):
        x = plan.copy(x, out)
    if where is not None and not suits(wide := where.broadcast(x.shape)):
        shape = [1 if i in outer and not wide.strides[i] else n for i, n in enumerate(x.shape)]
        where = plan.copy(where, plan.buffer(shape, "bool", order))
    mask = where and where.broadcast(x.shape)
    mask_outer = (mask or x).axes(outer)
    if not inner:

        def extend(rows: RowsJob) -> RowSoftmaxJob:
            return RowSoftmaxJob(**vars(rows), log=log, mask=mask, mask_rows=mask_outer)

        add_rows(plan, softmax_rows, extend, x, x.axes(outer), out, _COST)
        return
    length, width, outers = x.axes(reduced).size, x.axes(inner).size, x.axes(outer).size
    # Strips narrower than 256 columns would not stream, and wider than 1024 gain nothing.
    widest = min(max(_STRIP_BYTES // (length * x.itemsize), 256), 1024)
    strips = max(ceil_div(width, widest), ceil_div(plan.cores, outers))
    strip = round_up(ceil_div(width, strips), 16)
    strips = ceil_div(width, strip)
    cost = length * (4 + min(strip, width) * _COST * x.itemsize / 4)
    batch = plan.batch(outers * strips, cost)
    job = ColumnSoftmaxJob(
        x=x,
        x_outer=x.axes(outer),
        x_step=x.axes(reduced).stride or 0,
        mask=mask,
        mask_outer=mask_outer,
        mask_step=(mask or x).axes(reduced).stride or 0,
        out=out,
        length=length,
        inner=width,
        strip=strip,
        strips=strips,
        count=outers * strips,
        batch=batch,
        tops=Scratch(x.real, strip),
        factors=Scratch(x.real, strip),
        totals=Scratch("float64", strip),
        real=x.real,
        log=log,
    )
    plan.add(softmax_columns, job, ceil_div(outers * strips, batch), outers * strips * cost)
