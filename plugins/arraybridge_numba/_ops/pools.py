"""max_pool, avg_pool and depthwise convolutions: each output reads a window of one channel."""

import math
from collections.abc import Callable
from typing import Literal

from .._job import Int, Job, Memory, Offsets, OptionalMemory
from .._layout import Layout
from .._plan import Plan, ceil_div
from .._simd import Span, Value, Variable, constant, fold, loop, minimum, select, sweep
from .regions import Cut, Windows, even_sizes
from .windows import Region, WindowsJob, list_moves, stage

Kind = Literal["max", "mean", "conv"]

_STAGED_VECTORS = 384  # they stay in the first cache
_REGION_VECTORS = 256
_ROUND = 1024  # terms after which a sum is put by, so that long ones stay accurate
_TAP, _CHANNEL = 0.25, 10  # nanoseconds for one tap of a vector, and to start on a channel


class DepthwiseJob(WindowsJob):
    kind: Kind
    long: bool  # whether a window has more than one round of taps
    weight: OptionalMemory
    weight_step: Int
    bias: OptionalMemory
    channels: Int
    task_channels: Int
    parts: Int  # tasks that share a region
    block: Int  # channels that are staged at a time


class WholeJob(Job):
    kind: Kind
    x: Memory
    x_images: Offsets
    out: Memory
    size: Int  # of an image
    count: Int
    batch: Int


def _larger(a: Value, b: Value) -> Value:
    """The maximum, or NaN if either is."""
    return select((a > b) | ~a.equals(a), a, b)


def _fill(kind: Kind) -> float:
    return -math.inf if kind == "max" else 0.0


def _combine(kind: Kind) -> Callable[[Value, Value], Value]:
    return _larger if kind == "max" else Value.__add__


def _window(job: DepthwiseJob, channel: Value, start: Value, span: Span) -> Value:
    """Reduce the windows of some outputs, in the staged channel that begins at ``start``."""
    blank, combine = constant(_fill(job.kind), job.real, span.lanes), _combine(job.kind)

    def reduce(first: Value | int, stop: Value) -> Value:
        total = Variable(blank)
        for tap in loop(first, stop):
            term = span.keep((job.staged + start + job.places[tap])[span.whole])
            if job.weight:
                term *= job.weight[channel * job.weight_step + tap].to(job.real)
            total.set(combine(total, term))
        return total

    if not job.long:
        return reduce(0, job.taps)
    total = Variable(blank)
    for first in loop(0, job.taps, _ROUND):
        total.set(combine(total, reduce(first, minimum(first + _ROUND, job.taps))))
    return total


def depthwise(job: DepthwiseJob, task: Value) -> None:
    region, first = Region.of(job, task // job.parts), task % job.parts * job.task_channels
    moves, stop = list_moves(job, region), minimum(first + job.task_channels, job.channels)
    out, share = region.out(job), 1 / job.taps.to(job.real)
    for block in loop(first, stop, job.block):
        channels = minimum(job.block, stop - block)
        stage(job, moves, block, channels)
        for channel in loop(block, block + channels):
            for span in sweep(region.rows * region.columns, job.lanes, 4):
                total = _window(job, channel, (channel - block) * job.channel_pitch, span)
                if job.kind == "mean":
                    total *= share
                if job.bias:
                    total += job.bias[channel].to(job.real)
                (out + channel * job.out_channel)[span] = total


def add_depthwise(
    windows: Windows, kind: Kind, weight: Layout | None = None, bias: Layout | None = None
) -> None:
    lanes, channels = windows.lanes, windows.x.shape[1]
    room = _STAGED_VECTORS * lanes

    def estimate(cut: Cut, share: int) -> tuple[float, int, float, Cut, int]:
        each = _CHANNEL + ceil_div(cut.pixels, lanes) * windows.taps * _TAP
        cost = windows.staging_cost(cut, share) + share * each
        cost *= 1.3 if cut.channel_pitch > room else 1
        tasks = cut.regions * ceil_div(channels, share)
        return windows.duration(tasks, cost), tasks, cost, cut, share

    cuts = windows.cuts(_REGION_VECTORS * lanes, 4 * lanes, stacked=False)
    shares = even_sizes(channels, channels)
    _, tasks, cost, cut, share = min(estimate(cut, n) for cut in cuts for n in shares)
    block = min(max(room // 2 // cut.channel_pitch, 1), share)
    job = DepthwiseJob(
        **vars(windows.job(cut, block, _fill(kind))),
        kind=kind,
        long=windows.taps > _ROUND,
        weight=weight,
        weight_step=weight.strides[0] if weight else 0,
        bias=bias,
        channels=channels,
        task_channels=share,
        parts=ceil_div(channels, share),
        block=block,
    )
    windows.plan.add(depthwise, job, tasks, tasks * cost)


def whole_images(job: WholeJob, task: Value) -> None:
    """Pool each channel to one value, with vectors along the window."""
    fill, combine = _fill(job.kind), _combine(job.kind)
    for image in loop(task * job.batch, minimum((task + 1) * job.batch, job.count)):
        x, result = job.x + job.x_images(image), Variable(constant(fill, "float64"))
        for first in loop(0, job.size, _ROUND):
            total = Variable(constant(fill, job.real, job.lanes))
            for span in sweep(minimum(_ROUND, job.size - first), job.lanes, 4):
                values = span.keep((x + first)[span], fill)
                total.set(combine(total, fold(values, job.lanes, combine)))
            result.set(combine(result, fold(total, 1, combine).to("float64")))
        job.out[image] = result * (1 / job.size.to("float64")) if job.kind == "mean" else result


def _plan_pool(
    plan: Plan,
    x: Layout,
    kind: Kind,
    size: tuple[int, ...],
    stride: tuple[int, ...],
    padding: tuple[int, ...],
) -> None:
    windows = Windows.of(plan, x, x.shape[1], size, stride, padding, [1] * len(size))
    x, images = windows.x, windows.x.axes([0, 1])
    if size != x.shape[2:] or any(padding) or x.axes(slice(2, None)).stride != 1:
        add_depthwise(windows, kind)
        return
    cost = 3 + windows.taps * _TAP / windows.lanes
    batch = plan.batch(images.size, cost)
    job = WholeJob(
        real=x.real,
        kind=kind,
        x=x,
        x_images=images,
        out=windows.out,
        size=windows.taps,
        count=images.size,
        batch=batch,
    )
    plan.add(whole_images, job, ceil_div(images.size, batch), images.size * cost)


def plan_max_pool(
    plan: Plan,
    x: Layout,
    size: tuple[int, ...],
    *,
    stride: tuple[int, ...],
    padding: tuple[int, ...],
) -> None:
    _plan_pool(plan, x, "max", size, stride, padding)


def plan_avg_pool(
    plan: Plan,
    x: Layout,
    size: tuple[int, ...],
    *,
    stride: tuple[int, ...],
    padding: tuple[int, ...],
) -> None:
    _plan_pool(plan, x, "mean", size, stride, padding)
