"""expert_linear: one task sorts the rows into groups by expert, and the product kernels take those.

A plan cannot know how the rows will spread. So it has tasks for as many groups as there can be, and
those that find no rows end at once. A little-used expert is read in place, and a busy one packed.
"""

from dataclasses import dataclass
from functools import cache

from .._job import Int, Job, Kernel, Memory, Offsets, Scratch
from .._layout import Axes, Layout
from .._plan import Plan, ceil_div
from .._simd import Value, Variable, constant, loop, minimum, select, when
from .blocking import AnyProduct, Product
from .blocks import GROUP_WORDS, Block

_QUIET = 12  # the most rows of an expert whose weights are read in place
_LEAST_BUSY_GROUP = 64  # fewer rows would not repay packing the weights again


class RouteJob(Job):
    experts: Memory
    expert_rows: Offsets
    rows: Int
    count: Int  # of experts
    stride: Int  # between their weights
    starts: Memory  # where each one's rows go in the order
    order: Memory
    quiet: Memory  # the groups of the experts that have few rows
    quiet_rows: Int  # in such a group
    quiet_groups: Int
    busy: Memory
    busy_rows: Int
    busy_groups: Int


def route(job: RouteJob, task: Value) -> None:
    """A counting sort. A bad expert raises the flag, and counts as the first."""

    def expert(row: Value) -> Value:
        given = job.experts.number(job.expert_rows(row), "int64")
        good = (given >= 0) & (given < job.count)
        job.flag.set(job.flag | (~good).to("int64"))
        return select(good, given, 0)

    for index in loop(0, job.count):
        job.starts[index] = constant(0)
    for row in loop(0, job.rows):
        job.starts[expert(row)] += 1
    tables = [
        (job.quiet, job.quiet_rows, job.quiet_groups),
        (job.busy, job.busy_rows, job.busy_groups),
    ]
    for busy, (table, size, groups) in enumerate(tables):
        for at in loop(0, groups * GROUP_WORDS):
            table[at] = constant(0)
        start, entry = Variable(0), Variable(0)
        for index in loop(0, job.count):
            rows = job.starts[index]
            with when(rows > _QUIET if busy else rows <= _QUIET):
                for first in loop(0, rows, size):
                    for word in (index * job.stride, start + first, minimum(size, rows - first)):
                        table[entry] = word
                        entry.add(1)
            if busy:
                job.starts[index] = start
            start.add(rows)
    for row in loop(0, job.rows):
        place = job.starts + expert(row)
        job.order[place[0]] = row
        place[0] += 1


@cache
def _unless_empty(kernel: Kernel[AnyProduct]) -> Kernel[AnyProduct]:
    def run(job: AnyProduct, task: Value) -> None:
        with when(Block.of(job, task).rows > 0):
            kernel(job, task)

    run.__name__ = f"grouped_{kernel.__name__}"
    return run


@dataclass(kw_only=True)
class _Grouped(Product):
    """``matrices`` only says how many groups to expect, and ``m`` is the most rows in one."""

    groups: Layout
    order: Layout

    def add(self, kernel: Kernel[AnyProduct], job: AnyProduct) -> None:
        fields = vars(job)
        fields.update(groups=self.groups, order=self.order, weight_matrices=Axes((), ()))
        tasks = self.groups.shape[0] * fields["down"] * fields["across"]
        self.plan.add(
            _unless_empty(kernel), job, tasks, self.matrices.size * self.cost(self.m, self.n)
        )


def plan_expert_linear(plan: Plan, x: Layout, weights: Layout, experts: Layout) -> None:
    if not (weights.unit(-1) or weights.unit(-2)):
        return  # a copy would cost as much as all the experts
    (count, k, n), rows = weights.shape, experts.size
    out, x = plan.result((*experts.shape, n), x.dtype), plan.packed(x)
    by_column = weights.unit(-2) and (k > 1 or not weights.unit(-1))
    step, order = weights.strides[-1 if by_column else -2], plan.buffer([rows], "int64")
    # When decoding, rows seldom share an expert, and the kernels for one row are the fastest.
    quiet_rows = 1 if 2 * rows <= count else min(rows, _QUIET)
    quiet_groups = rows if quiet_rows == 1 else min(rows, count)
    busy_rows = min(max(2 * ceil_div(rows, count), _LEAST_BUSY_GROUP), rows)
    most_busy = min(count, rows // (_QUIET + 1))
    busy_groups = most_busy and (rows + most_busy * (busy_rows - 1)) // busy_rows
    quiet = plan.buffer([quiet_groups, GROUP_WORDS], "int64")
    busy = plan.buffer([busy_groups, GROUP_WORDS], "int64") if busy_groups else quiet
    job = RouteJob(
        real=x.real,
        experts=experts,
        expert_rows=experts.axes(slice(None)),
        rows=rows,
        count=count,
        stride=weights.strides[0],
        starts=Scratch("int64", count),
        order=order,
        quiet=quiet,
        quiet_rows=quiet_rows,
        quiet_groups=quiet_groups,
        busy=busy,
        busy_rows=busy_rows,
        busy_groups=busy_groups,
    )
    plan.add(route, job, 1, 0)

    def product(groups: Layout, m: int, expected: int) -> _Grouped:
        matrices = Axes((expected,), (1,))
        return _Grouped(
            plan, out, x, weights, matrices, m, k, n, step, None, groups=groups, order=order
        )

    few = product(quiet, quiet_rows, quiet_groups)
    (few.add_dots if by_column else few.add_streams)()
    if busy_groups:
        product(busy, busy_rows, most_busy).add_gemm(by_column=by_column)
