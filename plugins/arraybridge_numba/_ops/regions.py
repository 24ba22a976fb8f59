"""Cutting the outputs of a convolution into regions, and choosing their views."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._job import Scratch
from .._layout import Axes, Layout
from .._plan import Plan, ceil_div, round_up
from .images import Axis, spanned, spatial_axes, three_axes
from .staging import WindowsJob

_LONGEST_STEP = 8  # values further apart are staged one by one

# Nanoseconds, as in a plan.
_LISTING = 3  # of one move
_LOAD = 0.9  # of each vector that a move spans
_TASK = 300
_STRAGGLER = 0.1  # of a task: what threads lose by not finishing together


def _views(axis: Axis, shifted: bool) -> int:
    """How many views an axis needs, if its taps are shifts of one another or if they are not."""
    phases = axis.stride // math.gcd(axis.stride, axis.dilation)
    return min(phases, axis.taps) if shifted else axis.taps


def _more(axis: Axis, shifted: bool) -> int:
    return axis.reach // axis.stride if shifted else 0


def even_sizes(total: int, most: int, multiple: int = 1) -> list[int]:
    """Offer some sizes, up to about ``most``, that cut ``total`` into nearly equal parts."""
    least = ceil_div(total, most)
    counts = {*range(least, least + 8), *(least << n for n in range(1, 6))}
    return sorted({min(round_up(ceil_div(total, n), multiple), total) for n in counts})


class Cut(NamedTuple):
    """One way to cut the outputs into regions."""

    images: int
    rows: int
    columns: int
    shifted: tuple[bool, ...]  # for each axis, whether its taps share views
    regions: int
    views: int
    view_pitch: int
    moves: int
    joined: bool

    @property
    def pixels(self) -> int:
        return self.images * self.rows * self.columns

    @property
    def channel_pitch(self) -> int:
        return self.views * self.view_pitch


@dataclass
class Windows:
    """The windows of one call."""

    plan: Plan
    x: Layout
    out: Layout
    axes: list[Axis]

    @classmethod
    def of(cls, plan: Plan, x: Layout, channels: int, *settings: Sequence[int]) -> "Windows":
        """Ask for the result. The settings are the size, stride, padding and dilation."""
        axes = spatial_axes(x, *settings)
        out = plan.result((x.shape[0], channels, *(axis.outputs for axis in axes)), x.dtype)
        return cls(plan, x, out, three_axes(axes))

    @property
    def lanes(self) -> int:
        return self.plan.machine.lanes(self.x.real)

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def step(self) -> int:
        step = self.axes[2].step * self.axes[2].stride
        return step if 0 < step <= _LONGEST_STEP else 0

    def cuts(self, most: int, multiple: int) -> Iterator[Cut]:
        """Offer regions of up to about ``most`` outputs: parts of a row, rows, or images."""
        layers, rows, columns = (axis.outputs for axis in self.axes)
        if rows == 1 or columns > most // 8:
            yield from (self._cut(1, 1, n) for n in even_sizes(columns, most, multiple))
        if rows > 1 and columns <= most:
            yield from (self._cut(1, n, columns) for n in even_sizes(rows, most // columns))
        if 2 * rows * columns <= most:
            sizes = even_sizes(self.x.shape[0] * layers, most // (rows * columns))
            yield from (self._cut(n, rows, columns) for n in sizes if n > 1)

    def _cut(self, images: int, rows: int, columns: int) -> Cut:
        z, y, x = self.axes
        # Shifts along any other axis would leave gaps between the region's outputs.
        along, length = (y, rows) if rows > 1 else (x, columns)
        shared = _views(along, True) * (length + _more(along, True))
        shift = images == 1 and shared < along.taps * length
        shifted = (False, shift and rows > 1, shift and rows == 1)
        high, wide = rows + _more(y, shifted[1]), columns + _more(x, shifted[2])
        # Past a million places, float32 no longer tells which row a lane is in.
        joined = rows > 1 and y.stride * y.step == wide * x.stride * x.step and high * wide < 1e6
        moves = ceil_div(high * wide, self.lanes) if joined else high * ceil_div(wide, self.lanes)
        views = math.prod(map(_views, self.axes, shifted))
        stacks = ceil_div(self.x.shape[0] * z.outputs, images)
        regions = stacks * ceil_div(y.outputs, rows) * ceil_div(x.outputs, columns)
        # An odd number of vectors spreads the views over the sets of a cache.
        pitch = (ceil_div(images * high * wide, self.lanes) | 1) * self.lanes
        moves *= views * images
        return Cut(images, rows, columns, shifted, regions, views, pitch, moves, joined)

    def staging_cost(self, cut: Cut, channels: int) -> float:
        return _TASK + cut.moves * (_LISTING + channels * _LOAD * (self.step or _LONGEST_STEP))

    def duration(self, tasks: int, cost: float) -> float:
        """How long the threads take over tasks that cost so much each."""
        cores = self.plan.cores
        return (ceil_div(tasks, cores) + (_STRAGGLER if cores > 1 else 0)) * cost

    def job(self, cut: Cut, channels: int) -> WindowsJob:
        """The shared fields, for staging so many channels at a time."""
        z, y, x = self.axes
        views, shifts, origins = np.zeros(1, np.int64), np.zeros(1, np.int64), []
        for axis, shifted, unit in zip(self.axes, cut.shifted, (0, cut.columns, 1), strict=True):
            offsets, count = np.arange(axis.taps) * axis.dilation, _views(axis, shifted)
            origins.append((offsets % axis.stride if shifted else offsets)[:count] - axis.padding)
            views = np.add.outer(views * count, np.arange(axis.taps) % count).ravel()
            shifts = np.add.outer(shifts, offsets // axis.stride * unit * shifted).ravel()
        starts = np.arange(channels) * cut.channel_pitch
        return WindowsJob(
            real=self.x.real,
            step=self.step,
            x=self.x,
            x_item=self.x.strides[0],
            x_channel=self.x.strides[1],
            axes=np.array([(axis.size, axis.step, axis.stride) for axis in self.axes]).ravel(),
            out=self.out,
            out_images=Axes(
                (self.x.shape[0], z.outputs), (self.out.strides[0], y.outputs * x.outputs)
            ),
            out_channel=self.out.strides[1],
            images=self.x.shape[0] * z.outputs,
            layers=z.outputs,
            rows=y.outputs,
            columns=x.outputs,
            task_images=cut.images,
            task_rows=cut.rows,
            task_columns=cut.columns,
            down=ceil_div(y.outputs, cut.rows),
            across=ceil_div(x.outputs, cut.columns),
            views=cut.views,
            origins=np.stack(np.meshgrid(*origins, indexing="ij"), -1).ravel(),
            more_rows=_more(y, cut.shifted[1]),
            more_columns=_more(x, cut.shifted[2]),
            per_row=cut.joined / cut.columns,
            view_pitch=cut.view_pitch,
            channel_pitch=cut.channel_pitch,
            places=np.add.outer(starts, views * cut.view_pitch + shifts).ravel(),
            taps=self.taps,
            moves=Scratch("int64", 2 * cut.moves),
            masks=Scratch("bool", cut.moves * spanned(self.lanes, max(self.step, 1))),
            staged=Scratch(self.x.real, channels * cut.channel_pitch + self.lanes),
        )
