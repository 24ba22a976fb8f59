"""top_k as a tournament: each node holds the largest key of its 16 children.

Taking the largest value walks down one path and mends it on the way back. So the time depends on
the sizes alone, whatever the order of the values, and the first of equal children is the lowest.
"""

import numpy as np

from .._job import Int, Job, Memory, Offsets, Scratch
from .._layout import Layout
from .._plan import Plan, ceil_div
from .._simd import (
    Pointer,
    Span,
    Value,
    Variable,
    constant,
    first_lane,
    fold,
    iota,
    loop,
    maximum,
    minimum,
    select,
    sweep,
)

_FAN = 16


class TopJob(Job):
    levels: int  # of the tree, whose last is one vector
    x: Memory
    x_rows: Offsets
    values: Memory
    indices: Memory
    tree: Memory
    width: Int
    k: Int
    rows: Int
    batch: Int  # rows in a task


def _key(x: Value) -> Value:
    """An integer that orders as ``x`` does, with NaN on top, and is never the least of all."""
    bits = (x + 0).view(f"int{x.width}")  # the sum turns -0.0 into 0.0
    most = 2 ** (x.width - 1) - 1
    return select(x.equals(x), select(bits < 0, bits ^ most, bits), most)


def _build(job: TopJob, x: Pointer, absent: Value) -> list[Pointer]:
    """Fill the tree, and return its levels, leaves first."""
    levels, count = [job.tree], job.width
    for _ in range(job.levels):
        nodes = (count + (_FAN - 1)) // _FAN
        level, above = levels[-1], levels[-1] + nodes * _FAN
        for span in sweep(count, _FAN):
            keys = span.keep(_key(x[span]) if level is job.tree else level[span.whole], absent)
            level[span.whole] = keys
            above[span.start // _FAN] = fold(keys, 1, maximum)
        levels.append(above)
        count = nodes
    return levels


def select_largest(job: TopJob, task: Value) -> None:
    absent = constant(np.iinfo(job.tree.dtype).min, job.tree.dtype)
    for row in loop(task * job.batch, minimum((task + 1) * job.batch, job.rows)):
        x = job.x + job.x_rows(row)
        *levels, root = _build(job, x, absent)
        best = Variable(root[0])
        for rank in loop(row * job.k, (row + 1) * job.k):
            at, path = constant(0), []
            for level in reversed(levels):
                span = Span(at * _FAN, _FAN)
                children = level[span]
                lane = first_lane(children.equals(best))
                path.append((level, span, children, lane))
                at = at * _FAN + lane
            job.values[rank], job.indices[rank] = x[at], at
            best.set(absent)
            for level, span, children, lane in reversed(path):
                level[span] = mended = select(iota(_FAN).equals(lane.to("int32")), best, children)
                best.set(fold(mended, 1, maximum))


def plan_top_k(plan: Plan, x: Layout, k: int) -> None:
    if "float" not in x.dtype or not k:
        return
    values, indices = (plan.result((*x.shape[:-1], k), dtype) for dtype in (x.dtype, "int64"))
    x, width = plan.packed(x), x.shape[-1]
    nodes = [ceil_div(width, _FAN)]
    while nodes[-1] > 1:
        nodes.append(ceil_div(nodes[-1], _FAN))
    rows, cost = x.size // width, 10 + width * 0.15 + k * len(nodes) * 10
    batch = plan.batch(rows, cost)
    job = TopJob(
        real=x.real,
        levels=len(nodes),
        x=x,
        x_rows=x.axes(slice(-1)),
        values=values,
        indices=indices,
        tree=Scratch(x.real.replace("float", "int"), sum(nodes) * _FAN + 1),
        width=width,
        k=k,
        rows=rows,
        batch=batch,
    )
    plan.add(select_largest, job, ceil_div(rows, batch), rows * cost)
