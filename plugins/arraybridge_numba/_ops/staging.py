"""Laying out a convolution's inputs so that each tap reads whole vectors.

A task computes a region of outputs that follow one another: a part of a row, some rows, or some
small images. For each channel it stages a few *views* of the input, padded and with the stride
taken out. Each tap of the window then finds the region's inputs side by side in one view. Taps that
differ only by a shift along one axis share a view, so a 3 x 3 window needs three and not nine.

Every channel is staged by the same moves of one vector each, which the task lists once.
"""

from typing import NamedTuple

from .._job import Float, Int, Job, Memory, Offsets
from .._simd import (
    Pointer,
    Span,
    Value,
    Variable,
    constant,
    iota,
    loop,
    maximum,
    minimum,
    select,
    shuffle,
    when,
)
from .images import spanned

_AHEAD = 4  # channels: a region's part of each is too short for the processor to prefetch


class WindowsJob(Job):
    """Everything has three axes here. An image is one layer of one item of the batch."""

    step: int  # between the values of x that neighbours read: or 0 if it is long or backwards
    x: Memory
    x_item: Int
    x_channel: Int
    axes: Memory  # for each axis: its size in x, its stride in x's memory, and the window's stride
    out: Memory
    out_images: Offsets
    out_channel: Int
    images: Int  # of the result, as are the next three
    layers: Int
    rows: Int
    columns: Int
    task_images: Int
    task_rows: Int
    task_columns: Int
    down: Int  # regions in an image
    across: Int
    views: Int
    origins: Memory  # for each view and axis: what the first output reads
    more_rows: Int  # that a view has beyond its region's, for the shifts
    more_columns: Int
    per_row: Float  # 1 / columns if a move may run on into the next row, else 0
    view_pitch: Int
    channel_pitch: Int
    places: Memory  # for each staged channel and tap: where its inputs start
    taps: Int
    moves: Memory  # pairs of a source and a target
    masks: Memory  # for each move: which of the values that it spans are wanted, and exist
    staged: Memory


class Region(NamedTuple):
    image: Value
    images: Value
    row: Value
    rows: Value
    column: Value
    columns: Value

    @classmethod
    def of(cls, job: WindowsJob, index: Value) -> "Region":
        column, rest = index % job.across * job.task_columns, index // job.across
        row, image = rest % job.down * job.task_rows, rest // job.down * job.task_images
        return cls(
            image,
            minimum(job.task_images, job.images - image),
            row,
            minimum(job.task_rows, job.rows - row),
            column,
            minimum(job.task_columns, job.columns - column),
        )

    def out(self, job: WindowsJob, image: Value | int = 0) -> Pointer:
        """Point at the first channel's outputs in one of the region's images."""
        return job.out + job.out_images(self.image + image) + self.row * job.columns + self.column


def _inside(first: Value, size: Value, stride: Value, count: Value) -> tuple[Value, Value]:
    """Of ``count`` places from ``first`` on, return the range that is not padding."""
    low, high = (
        minimum((maximum(edge - first, 0) + stride - 1) // stride, count).to("int32")
        for edge in (0, size)
    )
    return low, high


def list_moves(job: WindowsJob, region: Region) -> Value:
    """List the moves that stage one channel, and return their number.

    They store whole vectors in rising order, so each overwrites what the last one spilled.
    """
    lanes, count = job.lanes, Variable(0)
    sizes, steps, strides = ([job.axes[3 * axis + i] for axis in range(3)] for i in range(3))
    rows, columns = region.rows + job.more_rows, region.columns + job.more_columns
    joined = select(job.per_row > 0, rows, 1)
    per_row = job.per_row.to("float32")
    gap, none = max(job.step, 1), constant(0, "bool", lanes)
    spaced = [lanes if i % gap else min(i // gap, lanes) for i in range(spanned(lanes, gap))]
    for view in loop(0, job.views):
        y = region.row * strides[1] + job.origins[3 * view + 1]
        x = region.column * strides[2] + job.origins[3 * view + 2]
        top, bottom = _inside(y, sizes[1], strides[1], rows)
        left, right = _inside(x, sizes[2], strides[2], columns)
        for index in loop(0, region.images):
            image = region.image + index
            z = image % job.layers * strides[0] + job.origins[3 * view]
            end = select((z >= 0) & (z < sizes[0]), bottom, 0)
            corner = image // job.layers * job.x_item + z * steps[0] + y * steps[1] + x * steps[2]
            for first in loop(0, rows, joined):
                source = corner + first * strides[1] * steps[1]
                target = view * job.view_pitch + (index * rows + first) * columns
                for at in loop(0, joined * columns, lanes):
                    place = iota(lanes) + at.to("int32")
                    below = ((place.to("float32") + 0.5) * per_row).to("int32")
                    row, column = below + first.to("int32"), place - below * columns.to("int32")
                    real = (row >= top) & (row < end) & (column >= left) & (column < right)
                    job.masks[Span(count * len(spaced), len(spaced))] = shuffle(spaced, real, none)
                    job.moves[2 * count] = source + at * strides[2] * steps[2]
                    job.moves[2 * count + 1] = target + at
                    count.add(1)
    return count.get()


def stage(job: WindowsJob, moves: Value, first: Value, channels: Value) -> None:
    """Make the listed moves for some channels of x."""
    lanes, masks = job.lanes, job.masks
    step, wide = job.axes[7] * job.axes[8], spanned(lanes, max(job.step, 1))
    for channel in loop(0, channels):
        x = job.x + (first + channel) * job.x_channel
        staged = job.staged + channel * job.channel_pitch
        for move in loop(0, moves):
            source, target = x + job.moves[2 * move], staged + job.moves[2 * move + 1]
            (source + _AHEAD * job.x_channel).prefetch(2)
            if job.step:
                values = source.where(masks[Span(move * wide, wide)])
                target[Span(0, lanes)] = shuffle(range(0, lanes * job.step, job.step), values)
            else:
                target[Span(0, lanes)] = constant(0, job.real)
                for lane in range(lanes):
                    with when(masks[move * lanes + lane]):
                        target[lane] = source[lane * step]
