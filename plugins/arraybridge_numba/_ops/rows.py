"""What softmax and the norms share: measure a row, work out its factors, write it.

Short rows go through each stage in groups that fit the first cache, so that the processor overlaps
one row's latency with the next. A long row is measured in pieces, which keeps its sums accurate,
and lets several threads share it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .._compile import Job, Kernel
from .._layout import Axes, Layout
from .._plan import Plan, Scratch, ceil_div, round_up
from .._simd import Pointer, Span, Value, loop, minimum, sweep, when

PIECE = 4096
_GROUP = 1024
_STATS = 4  # float64 values that a piece keeps between stages
_MEASURE, _MERGE, _FINISH = 1, 2, 4


class Piece(NamedTuple):
    """A row or a part of one."""

    job: Job
    row: Value
    start: Value | int
    length: Value
    stats: Pointer

    @property
    def x(self) -> Pointer:
        return self.job.x + self.job.x_rows(self.row) + self.start

    @property
    def out(self) -> Pointer:
        return self.job.out + self.row * self.job.width + self.start

    def spans(self) -> Iterator[Span]:
        return sweep(self.length, self.job.machine.lanes(self.job.real), 4)

    def parts(self) -> Iterator["Piece"]:
        """Loop over the pieces of a whole row."""
        job = self.job
        if not job.long:
            yield self
            return
        for index in loop(0, job.pieces):
            yield _piece(job, self.row, index)


Stage = Callable[[Piece], None]


def _piece(job: Job, row: Value, index: Value) -> Piece:
    start = index * job.piece
    stats = job.stats + (row * job.pieces + index) * _STATS
    return Piece(job, row, start, minimum(job.piece, job.width - start), stats)


def run_stages(job: Job, task: Value, measures: Sequence[Stage], merge: Stage, end: Stage) -> None:
    """Take one task's rows through the stages. ``merge`` gets whole rows, the others pieces."""
    first = task * job.batch
    last = minimum(first + job.batch, job.count)
    if not job.long:
        for start in loop(first, last, job.group):
            for stage in (*measures, merge, end):
                for row in loop(start, minimum(start + job.group, last)):
                    stage(Piece(job, row, 0, job.width, job.stats + (row - start) * _STATS))
        return
    for start in loop(first, last, job.pieces):
        stop = minimum(start + job.pieces, last)
        with when((job.phases & _MEASURE) > 0):
            for index in loop(start, stop):
                for stage in measures:
                    stage(_piece(job, index // job.pieces, index % job.pieces))
        with when((job.phases & _MERGE) > 0):
            merge(Piece(job, start // job.pieces, 0, job.width, job.stats + start * _STATS))
        with when((job.phases & _FINISH) > 0):
            for index in loop(start, stop):
                end(_piece(job, index // job.pieces, index % job.pieces))


def add_rows(plan: Plan, kernel: Kernel, x: Layout, rows: Axes, cost: float, **fields: Any) -> None:
    """Plan a kernel over the contiguous rows of ``x``; ``cost`` is that of one float32 value."""
    count, width = rows.size, x.size // rows.size
    lanes = plan.machine.lanes(x.real)
    row_cost = 10 + width * cost * 8 / lanes
    total = count * row_cost
    fields |= {"x": x, "out": plan.out, "x_rows": rows, "width": width, "real": x.real}
    if width <= PIECE:
        batch, group = plan.batch(count, row_cost), max(_GROUP // width, 1)
        fields |= {"long": False, "count": count, "batch": batch, "group": group}
        stats = Scratch("float64", group * _STATS)
        plan.add(kernel, ceil_div(count, batch), total, stats=stats, **fields)
        return
    piece = round_up(ceil_div(width, ceil_div(width, PIECE)), 64)
    pieces = ceil_div(width, piece)
    shared = plan.share("float64", count * pieces * _STATS)
    fields |= {"long": True, "count": count * pieces, "piece": piece, "pieces": pieces}
    if (count % plan.cores == 0 or count > 4 * plan.cores) and width < 64 * PIECE:
        steps = [(_MEASURE | _MERGE | _FINISH, plan.batch(count, row_cost) * pieces, total)]
    else:
        batch = plan.batch(count * pieces, row_cost / pieces / 2)
        steps = [(_MEASURE, batch, total / 2), (_MERGE, pieces, 0), (_FINISH, batch, total / 2)]
    for phases, batch, part in steps:
        tasks = ceil_div(count * pieces, batch)
        plan.add(kernel, tasks, part, stats=shared, phases=phases, batch=batch, **fields)
