"""The axes that a window slides along. Convolutions and pools see every image as having three."""

from collections.abc import Sequence
from typing import NamedTuple

from .._layout import Layout


class Axis(NamedTuple):
    size: int = 1
    step: int = 1  # in x's memory
    taps: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    @property
    def reach(self) -> int:
        """The distance from a window's first tap to its last."""
        return (self.taps - 1) * self.dilation

    @property
    def outputs(self) -> int:
        return (self.size + 2 * self.padding - self.reach - 1) // self.stride + 1

    @property
    def plain(self) -> bool:
        return self == Axis(self.size, self.step)


def spanned(count: int, step: int) -> int:
    """How many values to load for ``count`` that are ``step`` apart.

    It is a power of two, as LLVM splits any other masked load into single values.
    """
    return max(1 << (count * step - 1).bit_length(), 2)


def spatial_axes(x: Layout, *settings: Sequence[int]) -> list[Axis]:
    """The settings are the window's size, stride, padding and, if it has one, dilation."""
    steps = [step if size > 1 else 1 for size, step in zip(x.shape, x.strides, strict=True)]
    return [Axis(*each) for each in zip(x.shape[2:], steps[2:], *settings, strict=True)]


def three_axes(axes: Sequence[Axis]) -> list[Axis]:
    """Axes that have no window become one, where they follow one another in memory."""
    kept: list[Axis] = []
    for axis in axes:
        if axis.plain and kept and kept[-1].plain and kept[-1].step == axis.size * axis.step:
            kept[-1] = Axis(kept[-1].size * axis.size, axis.step)
        elif axis != Axis():
            kept.append(axis)
    return [Axis()] * (3 - len(kept)) + kept
