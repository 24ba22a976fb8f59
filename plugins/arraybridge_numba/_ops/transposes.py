"""Turning a column-major operand into rows, which a library's own copy does value by value."""

from .._compile import Job
from .._layout import Layout
from .._plan import Plan, ceil_div
from .._simd import Span, Value, loop, minimum, sweep, transpose, when


def turn(job: Job, task: Value) -> None:
    lanes, start = job.machine.lanes(job.real), task * job.batch
    for part in sweep(job.width, lanes):
        places = [minimum(part.start + j, job.width - 1) for j in range(lanes)]
        for first in loop(start, minimum(start + job.batch, job.rows), lanes):
            down = Span(first, lanes, job.rows - first)
            square = [(job.x + place * job.step)[down] for place in places]
            for i, vector in enumerate(transpose(square)):
                with when(first + i < job.rows):
                    (job.out + (first + i) * job.width)[part] = vector


def rows_in_result(plan: Plan, x: Layout) -> Layout:
    """Return ``x`` with contiguous rows. If it has none, the result's memory holds a copy."""
    if x.unit(-1):
        return x
    rows, width = x.axes(slice(-1)), x.shape[-1]
    if rows.stride != 1 or min(rows.size, width) < 8:
        return plan.copy(x, plan.out)
    batch = 32
    fields = {"rows": rows.size, "width": width, "step": x.strides[-1], "batch": batch}
    plan.add(turn, ceil_div(rows.size, batch), x.size / 2, x=x, out=plan.out, real=x.real, **fields)
    return plan.out
