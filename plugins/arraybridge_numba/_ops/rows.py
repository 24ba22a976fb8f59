"""What softmax and the norms share: measure a row, work out its factors, write it.

Short rows go through each stage in groups that fit the first cache, so that the processor overlaps
one row's latency with the next. A long row is measured in pieces, which keeps its sums accurate,
and lets several threads share it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from .._job import Int, Job, Kernel, Memory, Offsets, Scratch
from .._layout import Axes, Layout
from .._plan import Plan, ceil_div, round_up
from .._simd import Pointer, Span, Value, loop, minimum, sweep, when

_PIECE = 4096  # the most values that are summed in the arithmetic's own precision
_GROUP = 1024  # values of short rows that go through the stages together
_LONGEST_ALONE = 64 * _PIECE  # a longer row leaves the cache between stages, so threads share it
_STATS = 4  # float64 values that a piece keeps between stages
_MEASURE, _MERGE, _FINISH = 1, 2, 4


class RowsJob(Job):
    """A batch is of rows or, if they are long, of pieces."""

    long: bool
    x: Memory
    x_rows: Offsets
    out: Memory
    stats: Memory
    width: Int
    count: Int
    batch: Int
    group: Int  # short rows that go through the stages together
    piece: Int  # values in a piece of a long row
    pieces: Int  # in a row
    phases: Int  # which of measuring, merging and finishing this step does to long rows


AnyRows = TypeVar("AnyRows", bound=RowsJob)


class Piece(NamedTuple, Generic[AnyRows]):
    """A row or a part of one."""

    job: AnyRows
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
        return sweep(self.length, self.job.lanes, 4)

    def parts(self) -> Iterator["Piece[AnyRows]"]:
        """Loop over the pieces of a whole row."""
        job = self.job
        if not job.long:
            yield self
            return
        for index in loop(0, job.pieces):
            yield _piece(job, self.row, index)


Stage = Callable[[Piece[AnyRows]], None]


def _piece(job: AnyRows, row: Value, index: Value) -> Piece[AnyRows]:
    start = index * job.piece
    stats = job.stats + (row * job.pieces + index) * _STATS
    return Piece(job, row, start, minimum(job.piece, job.width - start), stats)


def run_stages(
    job: AnyRows,
    task: Value,
    measures: Sequence[Stage[AnyRows]],
    merge: Stage[AnyRows],
    end: Stage[AnyRows],
) -> None:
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


def add_rows(
    plan: Plan,
    kernel: Kernel[AnyRows],
    extend: Callable[[RowsJob], AnyRows],
    x: Layout,
    rows: Axes,
    out: Layout,
    cost: float,
) -> None:
    """Plan a kernel over the contiguous rows of ``x``.

    ``extend`` adds the kernel's own fields. ``cost`` is that of one value, with eight lanes.
    """
    count, width = rows.size, x.size // rows.size
    row_cost = 10 + width * cost * 8 / plan.machine.lanes(x.real)
    total, group = count * row_cost, max(_GROUP // width, 1)
    piece = round_up(ceil_div(width, ceil_div(width, _PIECE)), 64)
    pieces = ceil_div(width, piece)
    stats: Layout | Scratch = Scratch("float64", group * _STATS)
    if pieces > 1:
        stats = plan.buffer([count * pieces * _STATS], "float64")
    balanced = count % plan.cores == 0 or count > 4 * plan.cores
    if pieces == 1 or (balanced and width < _LONGEST_ALONE):
        steps = [(_MEASURE | _MERGE | _FINISH, plan.batch(count, row_cost) * pieces, total)]
    else:
        batch = plan.batch(count * pieces, row_cost / pieces / 2)
        steps = [(_MEASURE, batch, total / 2), (_MERGE, pieces, 0), (_FINISH, batch, total / 2)]
    for phases, batch, part in steps:
        job = RowsJob(
            real=x.real,
            long=pieces > 1,
            x=x,
            x_rows=rows,
            out=out,
            stats=stats,
            width=width,
            count=count * pieces,
            batch=batch,
            group=group,
            piece=piece,
            pieces=pieces,
            phases=phases,
        )
        plan.add(kernel, extend(job), ceil_div(count * pieces, batch), part)
