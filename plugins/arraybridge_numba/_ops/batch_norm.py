"""batch_norm. The result lies as x does, which is seen as (lines, channels, places)."""

import math

from .._job import Float, Int, Job, Memory, OptionalMemory, Scratch
from .._layout import Layout
from .._plan import Plan
from .._simd import Pointer, Span, Value, loop, sqrt, sweep
from .boxes import box, cut_boxes

_COST = 0.12  # of one value, with eight lanes


class BatchNormJob(Job):
    channels_last: bool
    x: Memory
    out: Memory
    mean: Memory
    variance: Memory
    weight: OptionalMemory
    bias: OptionalMemory
    eps: Float
    boxes: Memory
    factors: Memory
    pitch: Int  # between the means, the scales and the biases in the factors


def normalise(job: BatchNormJob, task: Value) -> None:
    lines, (channel, stop, width), (place, end, plane) = box(job.boxes, task, 3)
    channels, places = stop - channel, end - place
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

    for index in loop(lines.start, lines.stop):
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
    boxes, tasks = cut_boxes(plan, (x.size // (channels * places), channels, places), cost)
    pitch = channels + 16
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
        boxes=boxes,
        factors=Scratch(x.real, 3 * pitch),
        pitch=pitch,
    )
    plan.add(normalise, job, tasks, x.size * cost)
