"""Turning a column-major operand into rows, which a library's own copy does value by value."""

from .._job import Int, Job, Memory
from .._layout import Layout
from .._plan import Plan, ceil_div
from .._simd import Span, Value, loop, minimum, sweep, transpose, when

_SMALLEST_SIDE = 8  # narrower matrices fill too little of a square of vectors to gain
_BATCH = 32  # rows in a task: two cache lines of each column


class TransposeJob(Job):
    x: Memory
    step: Int  # between the columns of x
    out: Memory
    rows: Int
    width: Int


def turn(job: TransposeJob, task: Value) -> None:
    lanes, start = job.lanes, task * _BATCH
    for part in sweep(job.width, lanes):
        places = [minimum(part.start + j, job.width - 1) for j in range(lanes)]
        for first in loop(start, minimum(start + _BATCH, job.rows), lanes):
            down = Span(first, lanes, job.rows - first)
            square = [(job.x + place * job.step)[down] for place in places]
            for i, vector in enumerate(transpose(square)):
                with when(first + i < job.rows):
                    (job.out + (first + i) * job.width)[part] = vector


def rows_in_result(plan: Plan, x: Layout, out: Layout) -> Layout:
    """Return ``x`` with contiguous rows. If it has none, the result ``out`` holds a copy."""
    if x.unit(-1):
        return x
    rows, width = x.axes(slice(-1)), x.shape[-1]
    if rows.stride != 1 or min(rows.size, width) < _SMALLEST_SIDE:
        return plan.copy(x, out)
    job = TransposeJob(real=x.real, x=x, step=x.strides[-1], out=out, rows=rows.size, width=width)
    plan.add(turn, job, ceil_div(rows.size, _BATCH), x.size / 2)
    return out
