"""batch_norm. The result lies as x does, which is seen as (lines, channels, places)."""

import math

import numpy as np

from .._job import Float, Int, Job, Memory, OptionalMemory, Scratch
from .._layout import Layout
from .._plan import Plan, ceil_div
from .._simd import Pointer, Span, Value, loop, minimum, sqrt, sweep

_COST = 0.12  # of one value, with eight lanes
_MOST_CHANNELS = 1024  # in a task: their factors stay in the first cache


class BatchNormJob(Job):
    channels_last: bool
    x: Memory
    out: Memory
    mean: Memory
    variance: Memory
    weight: OptionalMemory
    bias: OptionalMemory
    eps: Float
    sizes: Memory  # for each of the three axes: its size, and a task's share of it
    factors: Memory
    pitch: Int  # between the means, the scales and the biases in the factors


def normalise(job: BatchNormJob, task: Value) -> None:
    ranges = []
    for axis in (2, 1, 0):
        size, share = job.sizes[2 * axis], job.sizes[2 * axis + 1]
        parts = (size + share - 1) // share
        first, task = task % parts * share, task // parts
        ranges.append((size, first, minimum(share, size - first)))
    (plane, place, places), (width, channel, channels), (_, line, lines) = ranges
    means, scales, biases = (job.factors + i * job.pitch for i in range(3))
    for span in sweep(channels, job.lanes):
        scale = 1 / sqrt((job.variance + channel)[span].to("float64") + job.eps)
        if job.weight:
            scale *= (job.weight + channel)[span].to("float64")
        means[span.whole], scales[span.whole] = (job.mean + channel)[span], scale
        if job.bias:
            biases[span.whole] = (job.bias + channel)[span]

    def write(x: Pointer, out: Pointer, span: Span, own: Span | Value) -> None:
        result = (x[span] - means[own]) * scales[own]
        out[span] = result + biases[own] if job.bias else result

    for index in loop(line, line + lines):
        start = (index * width + channel) * plane + place
        if job.channels_last:
            for span in sweep(channels, job.lanes, 4):
                write(job.x + start, job.out + start, span, span.whole)
            continue
        for own in loop(0, channels):
            for span in sweep(places, job.lanes, 4):
                write(job.x + start + own * plane, job.out + start + own * plane, span, own)


def plan_batch_norm(
    plan: Plan,
    x: Layout,
    mean: Layout,
    variance: Layout,
    weight: Layout | None,
    bias: Layout | None,
    *,
    eps: float,
) -> None:
    if "float" not in mean.dtype or "float" not in variance.dtype:
        return
    order = x.order()
    out = plan.result(x.shape, x.dtype, order)
    channels, cost = x.shape[1], _COST * 8 / plan.machine.lanes(x.real)
    places = math.prod(x.shape[axis] for axis in order[order.index(1) + 1 :])
    lines, batch = x.size // (channels * places), plan.batch(x.size, cost, 64)

    def even(size: int, most: int) -> int:
        return ceil_div(size, ceil_div(size, max(most, 1)))

    task_channels = even(channels, min(ceil_div(batch, places), _MOST_CHANNELS))
    task_lines = even(lines, ceil_div(batch, task_channels * places))
    sizes = [(lines, task_lines), (channels, task_channels), (places, min(places, batch))]
    pitch = task_channels + 16
    job = BatchNormJob(
        real=x.real,
        channels_last=places == 1,
        x=x if x.axes(order).stride == 1 else plan.copy(x, out),
        out=out,
        mean=plan.packed(mean),
        variance=plan.packed(variance),
        weight=plan.packed(weight),
        bias=plan.packed(bias),
        eps=float(eps),
        sizes=np.array(sizes, np.int64).ravel(),
        factors=Scratch(x.real, 3 * pitch),
        pitch=pitch,
    )
    plan.add(normalise, job, math.prod(ceil_div(*pair) for pair in sizes), x.size * cost)
