"""The layers for images and sound, whose second axis holds channels."""

import math
from typing import Self

import numpy as np

from .._backends.transfer import dtype_of
from .._base.types import Array, ArrayT, DType
from .._calls.settings import number
from .._calls.shapes import ShapeError, check_vector, tidy
from .._ops.channel_norms import batch_norm, group_norm
from .._ops.conv import conv
from .._ops.windows import PerAxis, checked_sizes, integer
from .basic import weight_and_bias
from .initial import Seed, new_array, uniform
from .module import Module


def _groups(layer: str, groups: object, *channels: int) -> int:
    count = integer(layer, "groups", groups)
    for total in channels:
        if count < 1 or integer(layer, "a count of channels", total) % count:
            raise ShapeError(f"{layer}: groups={count} does not divide {total} channels")
    return count


class Conv(Module):
    """`conv` with a ``weight`` of shape ``(out, in / groups, *size)``, as torch stores it.

    ``size`` has one integer for each spatial axis; a plain integer means two axes. Weight, then
    bias, are drawn like those of `Linear`, for the number of inputs that one filter sees.

    >>> Conv(3, 8, 5), Conv(80, 8, (3,), stride=2, bias=False)
    (Conv(weight=(8, 3, 5, 5), bias=(8,)), Conv(weight=(8, 80, 3)))
    """

    weight: Array
    bias: Array | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        size: PerAxis,
        rng: Seed = None,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        target: str = "numpy",
        dtype: DType = "float32",
    ) -> None:
        kernel = tuple(size) if isinstance(size, tuple | list) else (size, size)
        inputs = in_channels // _groups("Conv", groups, in_channels)
        outputs = {"out_channels": out_channels}
        sizes = {**outputs, "in_channels": inputs} | {f"size[{i}]": n for i, n in enumerate(kernel)}
        shape = tuple([integer("Conv", name, n) for name, n in sizes.items()])
        self._configure(shape, stride, padding, dilation, groups)
        draw = uniform(np.random.default_rng(rng), math.prod(shape[1:]))
        self.weight = new_array(draw, sizes, target, dtype)
        self.bias = new_array(draw, outputs, target, dtype) if bias else None

    @classmethod
    def from_weights(
        cls,
        weight: Array,
        bias: Array | None = None,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
    ) -> Self:
        """A layer on existing arrays, which are not copied."""
        layer = cls.__new__(cls)
        layer.weight, layer.bias = weight_and_bias(weight, bias)
        layer._configure(tidy(layer.weight.shape), stride, padding, dilation, groups)
        check_vector("Conv", "bias", layer.bias, layer.weight.shape[0])
        return layer

    def _configure(
        self, shape: tuple[int, ...], stride: object, padding: object, dilation: object, groups: int
    ) -> None:
        given, axes = f"weight has shape {shape}", len(shape) - 2
        if not 1 <= axes <= 3 or min(shape[2:]) < 1:
            raise ShapeError(
                f"Conv: {given}, but must be (out, in / groups, *size), "
                "with one to three sizes of at least 1"
            )
        self.stride = checked_sizes("Conv", given, "stride", stride, axes, 1)
        self.padding = checked_sizes("Conv", given, "padding", padding, axes, 0)
        self.dilation = checked_sizes("Conv", given, "dilation", dilation, axes, 1)
        self.groups = _groups("Conv", groups, shape[0])

    @property
    def in_channels(self) -> int:
        return self.weight.shape[1] * self.groups

    @property
    def out_channels(self) -> int:
        return self.weight.shape[0]

    @property
    def kernel_size(self) -> tuple[int, ...]:
        return tuple(self.weight.shape[2:])

    def __call__(self, x: ArrayT) -> ArrayT:
        return conv(
            x, self.weight, self.bias,
            stride=self.stride, padding=self.padding, dilation=self.dilation, groups=self.groups,
        )  # fmt: skip


class BatchNorm(Module):
    """`batch_norm` with stored statistics, like torch's layer after ``eval()``.

    ``running_mean`` and ``running_var`` are state: they are saved, stay float32 or wider, and
    change neither in a call nor in training. A new layer does nothing but apply ``eps``.
    """

    __state__ = ("running_mean", "running_var")

    def __init__(
        self, channels: int, *, eps: float = 1e-5, target: str = "numpy", dtype: DType = "float32"
    ) -> None:
        size = {"channels": channels}
        self.weight = new_array(np.ones, size, target, dtype)
        self.bias = new_array(np.zeros, size, target, dtype)
        wide = "float64" if dtype_of(self.weight) == "float64" else "float32"
        self.running_mean = new_array(np.zeros, size, target, wide)
        self.running_var = new_array(np.ones, size, target, wide)
        self.eps = number("BatchNorm", "eps", eps, 0.0)

    def __call__(self, x: ArrayT) -> ArrayT:
        statistics = self.running_mean, self.running_var
        return batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)


class GroupNorm(Module):
    """`group_norm` with a ``weight`` that starts as ones and a ``bias`` that starts as zeros."""

    def __init__(
        self,
        groups: int,
        channels: int,
        *,
        eps: float = 1e-5,
        target: str = "numpy",
        dtype: DType = "float32",
    ) -> None:
        self.weight = new_array(np.ones, {"channels": channels}, target, dtype)
        self.bias = new_array(np.zeros, {"channels": channels}, target, dtype)
        self.num_groups = _groups("GroupNorm", groups, channels)
        self.eps = number("GroupNorm", "eps", eps, 0.0)

    def __call__(self, x: ArrayT) -> ArrayT:
        return group_norm(x, self.num_groups, self.weight, self.bias, eps=self.eps)
