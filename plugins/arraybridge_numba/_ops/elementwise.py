"""Any elementwise expression, over operands and into a target that may have any strides."""

from collections.abc import Sequence

import numpy as np

from .._job import Int, Job, Memories, Memory, OptionalMemory
from .._layout import Layout, itemsize
from .._plan import Plan, ceil_div
from .._simd import Pointer, Span, Value, Variable, join, loop, maximum, minimum, sweep, when
from .._simd.values import builder
from .expressions import Expression, Term, cost_of, evaluate, read_numbers, varying

_ROW_COST = 4


class ElementwiseJob(Job):
    """The values go by in runs along one axis."""

    expression: Expression
    steps: tuple[int | None, ...]  # of each array along a run: 0, 1, or None for any other
    arrays: Memories  # the operands, then the target
    axes: Memory  # for each axis, innermost first: its size, then each array's stride
    rank: Int
    numbers: Memory
    count: Int
    batch: Int  # values in a task
    start: OptionalMemory  # how far along one axis the target begins, which is read at run time
    start_step: Int
    last_start: Int


def _load(x: Pointer, step: Value, kind: int | None, span: Span) -> Value:
    if kind:
        return x[span]
    last = span.lanes - 1 if span.count is None else span.count - 1
    return join([x[(span.start + minimum(lane, last)) * step] for lane in range(span.lanes)])


def _store(out: Pointer, step: Value, kind: int | None, span: Span, x: Value) -> None:
    if kind is not None:
        out[span] = x
        return
    for lane in loop(0, span.lanes if span.count is None else span.count):
        out[(span.start + lane) * step] = Value(builder().extract_element(x.raw, lane.raw))


def _runs(job: ElementwiseJob, task: Value, arrays: Sequence[Pointer]) -> None:
    def strides(axis: Value | int) -> list[Value]:
        return [job.axes[axis * (len(arrays) + 1) + at + 1] for at in range(len(arrays))]

    first, length, steps = task * job.batch, job.axes[0], strides(0)
    last, outermost = minimum(first + job.batch, job.count), strides(job.rank - 1)
    numbers = read_numbers(job.expression, job.numbers)
    for run in loop(first // length, (last - 1) // length + 1):
        skipped, left = maximum(first - run * length, 0), Variable(run)
        offsets = [Variable(skipped * step) for step in steps]
        for axis in loop(1, job.rank - 1):
            size = job.axes[axis * (len(arrays) + 1)]
            for offset, stride in zip(offsets, strides(axis), strict=True):
                offset.add(left % size * stride)
            left.set(left // size)
        *operands, target = [
            (x + offset + left * stride, step, kind)
            for x, offset, stride, step, kind in zip(
                arrays, offsets, outermost, steps, job.steps, strict=True
            )
        ]
        fixed = [x[0] if kind == 0 else None for x, _, kind in operands]
        for span in sweep(minimum(last - run * length, length) - skipped, job.lanes):
            pairs = zip(fixed, operands, strict=True)
            loaded = [_load(*operand, span) if x is None else x for x, operand in pairs]
            _store(*target, span, evaluate(job.expression, loaded, numbers).splat(span.lanes))


def elementwise(job: ElementwiseJob, task: Value) -> None:
    if not job.start:
        return _runs(job, task, job.arrays)
    start = job.start[0].to("int64", signed=job.start.dtype[0] != "u")
    inside = (start >= 0) & (start <= job.last_start)
    job.flag.set((~inside).to("int64"))
    with when(inside):
        _runs(job, task, [*job.arrays[:-1], job.arrays[-1] + start * job.start_step])


def _joint_axes(arrays: Sequence[Layout]) -> list[list[int]]:
    """The fewest axes that cover all the arrays in the last one's order, and at least two."""
    axes: list[list[int]] = []
    for axis in reversed(arrays[-1].order()):
        size, strides = arrays[-1].shape[axis], [x.strides[axis] for x in arrays]
        if size > 1 and axes and strides == [axes[-1][0] * stride for stride in axes[-1][1:]]:
            axes[-1][0] *= size
        elif size > 1:
            axes.append([size, *strides])
    return axes + [[1] * (len(arrays) + 1)] * (2 - len(axes))


def add_elementwise(
    plan: Plan,
    expression: Expression,
    operands: Sequence[Layout],
    numbers: Sequence[int],
    out: Layout,
    start: tuple[Layout, int, int] | None = None,
) -> None:
    """Plan ``out[...] = expression``. Each of ``numbers`` is the bits of a float64 or an int64.

    ``start`` moves the target: it gives an integer that is read at run time, the stride of one
    unit of it, and its largest value. Outside that range it only raises the flag.
    """
    arrays = [*[x.broadcast(out.shape) for x in operands], out]
    if expression == (Term("load", out.dtype, (0,)),):  # one copying kernel serves each width
        arrays = [x._replace(dtype=f"int{8 * out.itemsize}") for x in arrays]
        expression = (Term("load", arrays[0].dtype, (0,)),)
    axes = _joint_axes(arrays)
    steps = tuple(step if step in (0, 1) else None for step in axes[0][1:])
    terms = varying(expression, [step != 0 for step in steps])
    real = "float64" if any(itemsize(x.dtype) == 8 for x in (*terms, expression[-1])) else "float32"
    cost = (cost_of(terms) + out.itemsize / 50) * 8 / plan.machine.lanes(real)
    cost += steps.count(None) + _ROW_COST / axes[0][0]
    batch = plan.batch(out.size, cost, 64)
    position, start_step, last_start = start or (None, 0, 0)
    job = ElementwiseJob(
        real=real,
        expression=expression,
        steps=steps,
        arrays=tuple(arrays),
        axes=np.array(axes, np.int64).ravel(),
        rank=len(axes),
        numbers=np.array(numbers, np.int64),
        count=out.size,
        batch=batch,
        start=position,
        start_step=start_step,
        last_start=last_start,
    )
    plan.add(elementwise, job, ceil_div(out.size, batch), out.size * cost)
