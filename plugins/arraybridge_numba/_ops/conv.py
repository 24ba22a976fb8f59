"""conv, as a product of the weights, read in place, with staged views of the input.

A register tile has output channels down and pixels across, so nothing is transposed on the way in
or out, and no weight is packed.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .._job import Int, Memory, OptionalMemory, Scratch
from .._kernels import Sizes
from .._layout import Layout
from .._plan import Plan, ceil_div, round_up
from .._simd import Pointer, Span, Value, fold, loop, minimum, select, sweep, when
from .depthwise import add_depthwise
from .regions import Cut, Windows, even_sizes
from .staging import Region, WindowsJob, list_moves, stage
from .tiles import copy_row, multiply, tile_height, zeros
from .transposes import channels_first

_VECTORS = 3  # across a register tile
_STAGED_VECTORS = 4096  # about a quarter of the second cache, which grows with the vectors
_REGION_VECTORS = 64  # more outputs than this gain nothing from sharing their weights
_DEPTH = 1536  # products after which sums are put by, so that long ones stay accurate

# Nanoseconds, as in a plan.
_PRODUCT = 0.125  # of two vectors
_WEIGHT = 0.04  # to fetch one
_SUM = 0.8  # to put one vector by


class ConvJob(WindowsJob):
    height: int  # output channels in a register tile
    weight: Memory
    weight_step: Int
    bias: OptionalMemory
    groups: Int
    inputs: Int  # channels in a group, as is the next
    outputs: Int
    task_groups: Int
    task_outputs: Int
    bands: Int  # tasks that share a region's outputs in one group
    parts: Int  # tasks that share a region
    block: Int  # channels that are staged at a time
    depth: Int  # products that are summed in registers
    few: Int  # the most pixels past the last whole vector that go through dot products
    columns_of_few: Memory  # their inputs
    widened: Memory  # a tile's weights
    sums: Memory
    pitch: Int  # between the rows of the sums


class _Strip(NamedTuple):
    """A tile's worth of output channels, over one stretch of their weights."""

    channels: list[Value]
    weights: list[Pointer]
    sums: list[Pointer]
    following: Pointer  # the next strip's first weights
    places: Pointer
    depth: Value
    resumed: Value  # whether the sums hold earlier stretches


def _biased(job: ConvJob, total: Value, channel: Value) -> Value:
    return total + job.bias[channel].to(job.real) if job.bias else total


def _tile(job: ConvJob, strip: _Strip, spans: Sequence[Span]) -> list[list[Value]]:
    def read(k: Value) -> list[Value]:
        # On a small image each weight is used just a few times, so memory would hold it up.
        (strip.following + k % job.height * job.weight_step + k).prefetch(2)
        # Stale values past the end might be subnormal, which is slow on some processors.
        return [span.keep((job.staged + strip.places[k])[span.whole]) for span in spans]

    tile = multiply(job, strip.depth, strip.weights, read, len(spans))
    with when(strip.resumed):
        for sums, totals in zip(strip.sums, tile, strict=True):
            for span, total in zip(spans, totals, strict=True):
                total.add(sums[span.whole])
    return [[total.get() for total in totals] for totals in tile]


def _store(rows: Sequence[Pointer], spans: Sequence[Span], tile: list[list[Value]]) -> None:
    for row, totals in zip(rows, tile, strict=True):
        for span, total in zip(spans, totals, strict=True):
            row[span.whole] = total


def _dots(job: ConvJob, strip: _Strip, column: Pointer, pixel: Value) -> None:
    """One pixel, with vectors along the weights: a tile would leave most of its lanes idle."""
    (totals,) = zeros(job, 1, job.height)
    for span in sweep(strip.depth, job.lanes):
        inputs = column[span]
        for total, weights in zip(totals, strip.weights, strict=True):
            total.add(weights[span] * inputs)
    for sums, total in zip(strip.sums, totals, strict=True):
        sums[pixel] = fold(total) + select(strip.resumed, sums[pixel], 0)


def _stretch(
    job: ConvJob, region: Region, band: tuple[Value, Value], k: Value, at: Value, depth: Value
) -> None:
    """Add the products of the weights from ``k`` on with the staged inputs from ``at`` on."""
    lanes, width, (first, stop) = job.lanes, _VECTORS * job.lanes, band
    each = region.rows * region.columns
    pixels, length = region.images * each, job.inputs * job.taps
    whole = pixels - pixels % width
    tiled = pixels - select(pixels % lanes <= job.few, pixels % lanes, 0)
    last, places, out = k + depth >= length, job.places + at, region.out(job)
    direct = last & region.images.equals(1)
    for pixel in loop(tiled, pixels):
        for tap in loop(0, depth):
            job.columns_of_few[(pixel - tiled) * job.depth + tap] = job.staged[places[tap] + pixel]
    for row in loop(first, stop, job.height):
        # Past the end the last channel repeats, and gives the same results again.
        channels = [minimum(row + i, stop - 1) for i in range(job.height)]
        weights = [job.weight + channel * job.weight_step + k for channel in channels]
        if job.weight.dtype != job.real:
            for i, stored in enumerate(weights):
                weights[i] = job.widened + i * job.depth
                copy_row(job, stored, weights[i], depth)
        # With one stretch, no sum has to outlast its strip.
        top = job.sums + select(depth < length, row - first, 0) * job.pitch
        sums = [top + i * job.pitch for i in range(job.height)]
        following = job.weight + (row + job.height) * job.weight_step + k
        strip = _Strip(channels, weights, sums, following, places, depth, k > 0)
        for pixel in loop(0, whole, width):
            spans = [Span(pixel + j, lanes) for j in range(0, width, lanes)]
            tile = _tile(job, strip, spans)
            with when(~direct):
                _store(sums, spans, tile)
            with when(direct):
                for channel, totals in zip(channels, tile, strict=True):
                    biased = [_biased(job, total, channel) for total in totals]
                    _store([out + channel * job.out_channel], spans, [biased])
        for pixel in loop(whole, tiled, lanes):
            spans = [Span(pixel, lanes, tiled - pixel)]
            _store(sums, spans, _tile(job, strip, spans))
        for pixel in loop(tiled, pixels):
            _dots(job, strip, job.columns_of_few + (pixel - tiled) * job.depth, pixel)
        done = select(direct, whole, 0)
        with when(last & (done < pixels)):
            for image in loop(0, region.images):
                start = region.out(job, image) + done
                for channel in loop(row, minimum(row + job.height, stop)):
                    source = top + (channel - row) * job.pitch + image * each + done
                    for span in sweep(each - done, lanes):
                        total = _biased(job, source[span.whole], channel)
                        (start + channel * job.out_channel)[span] = total


def convolve(job: ConvJob, task: Value) -> None:
    region, part = Region.of(job, task // job.parts), task % job.parts
    moves = list_moves(job, region)
    first_group, output = part // job.bands * job.task_groups, part % job.bands * job.task_outputs
    for group in loop(first_group, minimum(first_group + job.task_groups, job.groups)):
        first = group * job.outputs + output
        band = first, first + minimum(job.task_outputs, job.outputs - output)
        for channel in loop(0, job.inputs, job.block):
            channels = minimum(job.block, job.inputs - channel)
            stage(job, moves, group * job.inputs + channel, channels)
            for at in loop(0, channels * job.taps, job.depth):
                depth = minimum(job.depth, channels * job.taps - at)
                _stretch(job, region, band, channel * job.taps + at, at, depth)


class _Blocking(NamedTuple):
    duration: float
    tasks: int
    cost: float  # of a task
    cut: Cut
    groups: int
    outputs: int
    block: int
    few: int


def _blocking(windows: Windows, cut: Cut, groups: int, outputs: int, weight: Layout) -> _Blocking:
    """Estimate the time with tasks of one region, and so many groups and output channels."""
    lanes, inputs, taps = windows.lanes, weight.shape[1], windows.taps
    all_groups, room = windows.x.shape[1] // inputs, _STAGED_VECTORS * lanes
    blocks = ceil_div(inputs, max(min(room // cut.channel_pitch, _DEPTH // taps), 1))
    block = ceil_div(inputs, blocks)
    few = min(lanes // 2, block * taps // 16)
    whole, rest = divmod(cut.pixels, lanes)
    vectors = whole + 0.2 * (whole % _VECTORS) + 1.2 * (rest / lanes if rest <= few else 1)
    spilled = blocks > 1 and outputs * cut.pixels > 2 * room
    sums = vectors * (blocks + (cut.images > 1)) * _SUM * (3 if spilled else 1)
    cost = groups * outputs * (inputs * taps * (vectors * _PRODUCT + _WEIGHT) + sums)
    cost += windows.staging_cost(cut, groups * inputs)
    cost *= 2 if cut.channel_pitch > room else 1
    bands = ceil_div(weight.shape[0] // all_groups, outputs)
    tasks = cut.regions * ceil_div(all_groups, groups) * bands
    return _Blocking(windows.duration(tasks, cost), tasks, cost, cut, groups, outputs, block, few)


def plan_conv(
    plan: Plan,
    x: Layout,
    weight: Layout,
    bias: Layout | None,
    *,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> None:
    x = channels_first(plan, x)
    weight = weight if weight.axes(slice(1, None)).stride == 1 else plan.copy(weight)
    bias, settings = plan.packed(bias), (weight.shape[2:], stride, padding, dilation)
    inputs, outputs = weight.shape[1], weight.shape[0] // groups
    if inputs == outputs == 1:
        add_depthwise(plan, "conv", x, settings, weight, bias)
        return
    windows, lanes = Windows.of(plan, x, weight.shape[0], *settings), plan.machine.lanes(x.real)
    # Each height is compiled apart, so there are few.
    height = min(tile_height(plan.machine, _VECTORS), max(1 << (outputs - 1).bit_length(), 2))
    shares = [(n, outputs) for n in even_sizes(groups, groups)]
    shares += [(1, n) for n in even_sizes(outputs, outputs, height)]
    cuts = windows.cuts(_REGION_VECTORS * lanes, _VECTORS * lanes)
    best = min(_blocking(windows, cut, *share, weight) for cut in cuts for share in shares)
    stretches = ceil_div(best.block * windows.taps, _DEPTH)
    depth = round_up(ceil_div(best.block * windows.taps, stretches), lanes)
    pitch, bands = round_up(best.cut.pixels, lanes) + lanes, ceil_div(outputs, best.outputs)
    rows = round_up(best.outputs, height) if best.block < inputs or stretches > 1 else height
    job = ConvJob(
        **vars(windows.job(best.cut, best.block)),
        height=height,
        weight=weight,
        weight_step=weight.strides[0],
        bias=bias,
        groups=groups,
        inputs=inputs,
        outputs=outputs,
        task_groups=best.groups,
        task_outputs=best.outputs,
        bands=bands,
        parts=bands * ceil_div(groups, best.groups),
        block=best.block,
        depth=depth,
        few=best.few,
        columns_of_few=Scratch(x.real, best.few * depth),
        widened=Scratch(x.real, height * depth),
        sums=Scratch(x.real, rows * pitch),
        pitch=pitch,
    )
    plan.add(convolve, job, best.tasks, best.tasks * best.cost)
