"""Windows over one channel at a time: depthwise convolutions and pools.

A register tile is a vector of outputs in each of several rows. The input is read where it lies, and
each vector of it serves all the rows of the tile whose windows hold it.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from .. import _simd as simd
from .._job import Int, Job, Memory, OptionalMemory, Scratch
from .._layout import Layout
from .._plan import Plan, ceil_div, round_up
from .._simd import Pointer, Span, Value, Variable, constant, loop, maximum, minimum, select, when
from .boxes import box, cut_boxes
from .images import Axis, spanned, spatial_axes, three_axes
from .tiles import LINE

Kind = Literal["max", "mean", "conv"]

ROUND = 1024  # terms after which a sum is put by, so that long ones stay accurate
_MOST_ROWS = 8  # in a tile
_MOST_TAPS = 11  # in a block: their weights stay in registers
_MOST_LOADED = 4  # vectors that are read at once, of which a stride keeps a part
_AHEAD = 2048  # bytes: how far past the next band a tile prefetches, and the most that it does
_WIDEST = 32  # from the first column of a block to its last
_TAP, _TILE = 0.2, 10  # nanoseconds for one tap of a vector, and to start on a tile


class DepthwiseJob(Job):
    """Each pair is down and across."""

    kind: Kind
    tile: tuple[int, int]  # outputs in registers
    block: tuple[int, int]  # taps that are applied at once; along each axis, all or one
    stride: tuple[int, int]
    dilation: tuple[int, int]  # within a block
    small: bool  # whether a window is one block
    long: bool  # whether it has more than one round of taps
    x: Memory
    x_item: Int
    x_channel: Int
    axes: Memory  # three of `_Axis`
    weight: OptionalMemory
    weight_step: Int
    bias: OptionalMemory
    out: Memory
    boxes: Memory
    results: Memory  # of a tile
    blank: Memory  # a row of padding
    blanks: Int  # its length


class _Axis(NamedTuple):
    """An `Axis` at run time."""

    size: Value
    step: Value
    taps: Value
    stride: Value
    padding: Value
    dilation: Value
    outputs: Value


class _Tile(NamedTuple):
    axes: Sequence[_Axis]
    image: Pointer
    channel: Value
    corner: Sequence[Value]  # of the first window
    edge: bool  # whether a vector may reach past either end of its row


def neutral(kind: Kind) -> float:
    """What the padding holds."""
    return -math.inf if kind == "max" else 0.0


def combine(kind: Kind, total: Value, term: Value) -> Value:
    """Add, or take the larger, which is NaN if either is."""
    return select(term.equals(term), maximum(term, total), term) if kind == "max" else total + term


def _apply_block(
    job: DepthwiseJob, tile: _Tile, first: Sequence[Value], totals: Sequence[Variable]
) -> None:
    """Apply the block that starts at the tap ``first``."""
    (z, y, x), (_, width), (down, across) = tile.axes, job.tile, job.stride
    layer, row, column = (
        at + tap * axis.dilation
        for at, tap, axis in zip(tile.corner, first, tile.axes, strict=True)
    )
    rows, loaded = select((layer >= 0) & (layer < z.size), y.size, 0), spanned(width, across)
    left, right = (
        minimum(maximum(n - column, 0), _WIDEST + loaded).to("int32") for n in (0, x.size)
    )
    start = tile.channel * job.weight_step + (first[0] * y.taps + first[1]) * x.taps + first[2]
    # By row of the input, and by place of a vector in it: the sums that use it, and how.
    uses: dict[int, dict[int, list[tuple[Variable, int, Value | None]]]] = {}
    for i, j in itertools.product(*map(range, job.block)):
        weight = job.weight[start + i * x.taps + j].to(job.real) if job.weight else None
        shift, phase = divmod(j * job.dilation[1], across)
        for n, total in enumerate(totals):
            line = uses.setdefault(n * down + i * job.dilation[0], {})
            line.setdefault(shift * across, []).append((total, phase, weight))
    for below, line in sorted(uses.items()):
        source = tile.image + layer * z.step + column + (row + below) * y.step
        source = source.unless((row + below < 0) | (row + below >= rows), job.blank)
        for shift, users in line.items():
            if tile.edge:
                places = simd.iota(loaded) + shift
                real = (places >= left) & (places < right)
                values = select(real, (source + shift).where(real), neutral(job.kind))
            else:
                values = source[Span(shift, loaded)]
            for total, phase, weight in users:
                term = simd.shuffle(range(phase, width * across, across), values)
                total.set(combine(job.kind, total, term if weight is None else term * weight))


def _reduce(job: DepthwiseJob, tile: _Tile) -> list[Variable]:
    """Reduce the windows of one tile."""
    (z, y, x), (height, width), pending = tile.axes, job.tile, Variable(0)
    start = constant(neutral(job.kind), job.real, width)
    totals, earlier = ([Variable(start) for _ in range(height)] for _ in range(2))

    def put_by() -> None:
        for total, kept in zip(totals, earlier, strict=True):
            kept.set(combine(job.kind, kept, total))
            total.set(start)
        pending.set(0)

    if job.small:
        _apply_block(job, tile, [constant(0)] * 3, totals)
        return totals
    for deep in loop(0, z.taps):
        for down in loop(0, y.taps, job.block[0]):
            for across in loop(0, x.taps, job.block[1]):
                _apply_block(job, tile, (deep, down, across), totals)
                if job.long:
                    pending.add(math.prod(job.block))
                    with when(pending >= ROUND, likely=False):
                        put_by()
    if job.long:
        put_by()
    return earlier if job.long else totals


def _write_tile(
    job: DepthwiseJob,
    axes: Sequence[_Axis],
    item: Value,
    channel: Value,
    place: Sequence[Value],
    out: Pointer,
) -> None:
    """Compute the tile whose first output is at ``place`` in the layer ``out``."""
    (z, y, x), (_, row, column), (height, width) = axes, place, job.tile
    image = job.x + item * job.x_item + channel * job.x_channel
    corner = [at * axis.stride - axis.padding for at, axis in zip(place, axes, strict=True)]
    end = corner[2] + (x.taps - 1) * x.dilation + spanned(width, job.stride[1])
    inside = (corner[2] >= 0) & (end <= x.size)
    # A tile reads down the rows, which the processor does not foresee. So the tiles of one band
    # share out the fetching of the next.
    band = height * job.stride[0]
    ahead = image + corner[0] * z.step + (corner[1] + band) * y.step + column * x.stride * band
    for at in range(0, min(band * width * job.stride[1] * image.itemsize, _AHEAD), LINE):
        (ahead.view("int8") + _AHEAD + at).prefetch()
    for edge in (False, True):
        with when(~inside if edge else inside):
            # Storing these behind branches would make LLVM put off the arithmetic, and spill.
            for i, total in enumerate(_reduce(job, _Tile(axes, image, channel, corner, edge))):
                job.results[Span(i * width, width)] = total
    count = minimum(x.outputs - column, width) if width > 1 else None
    bias = job.bias[channel].to(job.real) if job.bias else None
    for line in loop(0, minimum(height, y.outputs - row)):
        result = job.results[Span(line * width, width)]
        if job.kind == "mean":
            result *= 1 / (z.taps * y.taps * x.taps).to(job.real)
        if bias is not None:
            result += bias
        (out + (row + line) * x.outputs)[Span(column, width, count)] = result


def depthwise(job: DepthwiseJob, task: Value) -> None:
    fields, (height, width) = len(_Axis._fields), job.tile
    z, y, x = axes = [_Axis(*(job.axes[n * fields + i] for i in range(fields))) for n in range(3)]
    items, channels, layers, bands, tiles = box(job.boxes, task, 5)
    for at in loop(0, job.blanks, job.lanes):
        job.blank[Span(at, job.lanes)] = constant(neutral(job.kind), job.real)
    for item in loop(items.start, items.stop):
        for channel in loop(channels.start, channels.stop):
            for layer in loop(layers.start, layers.stop):
                plane = (item * channels.size + channel) * z.outputs + layer
                out = job.out + plane * y.outputs * x.outputs
                for row in loop(bands.start * height, bands.stop * height, height):
                    for column in loop(tiles.start * width, tiles.stop * width, width):
                        _write_tile(job, axes, item, channel, (layer, row, column), out)


def _tile_shape(plan: Plan, lanes: int, y: Axis, x: Axis, weights: int) -> tuple[int, int]:
    most = min(max(plan.machine.registers - weights - 3, 4), _MOST_ROWS)
    height = ceil_div(y.outputs, ceil_div(y.outputs, most))
    # A flat tile is wider, to keep as many sums going at once.
    width = lanes * (4 if height == 1 else 1)
    while width > 1 and (width * x.stride > _MOST_LOADED * lanes or width >= max(2 * x.outputs, 8)):
        width //= 2
    return height, width


def add_depthwise(
    plan: Plan,
    kind: Kind,
    x: Layout,
    settings: Sequence[Sequence[int]],
    weight: Layout | None = None,
    bias: Layout | None = None,
) -> None:
    """The settings are those of `spatial_axes`."""
    given = spatial_axes(x, *settings)
    out = plan.result((*x.shape[:2], *(axis.outputs for axis in given)), x.dtype)
    if three_axes(given)[2].step != 1:
        x = plan.copy(x)
    deep, down, across = axes = three_axes(spatial_axes(x, *settings))
    taps, lanes = math.prod(axis.taps for axis in axes), plan.machine.lanes(x.real)
    blocks = [(down.taps, across.taps if across.reach <= _WIDEST else 1), (down.taps, 1), (1, 1)]
    block = next(block for block in blocks if math.prod(block) <= _MOST_TAPS)
    height, width = _tile_shape(plan, lanes, down, across, math.prod(block) if weight else 0)
    stride = across.stride if width > 1 else 1
    cost = _TILE + height * taps * _TAP * ceil_div(width * stride, lanes)
    tiles = ceil_div(down.outputs, height), ceil_div(across.outputs, width)
    sizes = (*x.shape[:2], deep.outputs, *tiles)
    boxes, tasks = cut_boxes(plan, sizes, cost)
    ragged = deep.padding or down.padding or down.outputs % height
    blanks = round_up(_WIDEST + spanned(width, stride), lanes) if ragged else 0
    job = DepthwiseJob(
        real=x.real,
        kind=kind,
        tile=(height, width),
        block=block,
        stride=(down.stride, stride),
        dilation=(down.dilation if block[0] > 1 else 1, across.dilation if block[1] > 1 else 1),
        small=taps == math.prod(block),
        long=taps > ROUND,
        x=x,
        x_item=x.strides[0],
        x_channel=x.strides[1],
        axes=np.array([(*axis, axis.outputs) for axis in axes], np.int64).ravel(),
        weight=weight,
        weight_step=weight.strides[0] if weight else 0,
        bias=bias,
        out=out,
        boxes=boxes,
        results=Scratch(x.real, height * width),
        blank=Scratch(x.dtype, blanks),
        blanks=blanks,
    )
    plan.add(depthwise, job, tasks, math.prod(sizes) * cost)
