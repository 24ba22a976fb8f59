"""Turning a column-major operand into rows, which a library's own copy does value by value."""

from .._job import Int, Job, Memory, Offsets
from .._layout import Axes, Layout
from .._plan import Plan, ceil_div
from .._simd import Span, Value, loop, minimum, sweep, transpose, when

_SMALLEST_SIDE = 8  # narrower matrices fill too little of a square of vectors to gain
_BATCH = 32  # rows in a task: two cache lines of each column
_BAND = 1024  # columns in a task


class TransposeJob(Job):
    x: Memory
    x_matrices: Offsets
    step: Int  # between the columns of x
    out: Memory
    rows: Int
    width: Int


def turn(job: TransposeJob, task: Value) -> None:
    down, across = (job.rows + _BATCH - 1) // _BATCH, (job.width + _BAND - 1) // _BAND
    lanes, start, rest = job.lanes, task % down * _BATCH, task // down
    column, matrix = rest % across * _BAND, rest // across
    x = job.x + job.x_matrices(matrix) + column * job.step
    out = job.out + matrix * job.rows * job.width + column
    width = minimum(_BAND, job.width - column)
    for part in sweep(width, lanes):
        places = [minimum(part.start + j, width - 1) for j in range(lanes)]
        for first in loop(start, minimum(start + _BATCH, job.rows), lanes):
            span = Span(first, lanes, job.rows - first)
            square = [(x + place * job.step)[span] for place in places]
            for i, vector in enumerate(transpose(square)):
                with when(first + i < job.rows):
                    (out + (first + i) * job.width)[part] = vector


def _add_turn(plan: Plan, x: Layout, out: Layout, matrices: Axes, rows: int, columns: Axes) -> None:
    assert columns.stride is not None
    job = TransposeJob(
        real=x.real,
        x=x,
        x_matrices=matrices,
        step=columns.stride,
        out=out,
        rows=rows,
        width=columns.size,
    )
    tasks = matrices.size * ceil_div(rows, _BATCH) * ceil_div(columns.size, _BAND)
    plan.add(turn, job, tasks, x.size / 2)


def channels_first(plan: Plan, x: Layout, target: Layout | None = None) -> Layout:
    """Return images whose channels lie side by side as a row-major copy, and others as they are."""
    places = x.axes(slice(2, None))
    if not x.unit(1) or places.stride is None or min(x.shape[1], places.size) < _SMALLEST_SIDE:
        return x
    target = target or plan.buffer(x.shape, x.dtype)
    _add_turn(plan, x, target, x.axes([0]), x.shape[1], places)
    return target


def rows_in_result(plan: Plan, x: Layout, out: Layout) -> Layout:
    """Return ``x`` with contiguous rows. If it has none, the result ``out`` holds a copy."""
    if x.unit(-1):
        return x
    rows, width = x.axes(slice(-1)), x.shape[-1]
    if rows.stride != 1 or min(rows.size, width) < _SMALLEST_SIDE:
        return plan.copy(x, out)
    _add_turn(plan, x, out, Axes((), ()), rows.size, x.axes([-1]))
    return out
