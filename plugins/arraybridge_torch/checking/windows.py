"""Convolutions, their gradients and max pools in NumPy: one step for each place in the window."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .balls import Ball, Roundings, bilinear, pointwise, summed
from .calls import Named
from .rules import rule
from .tensors import Host

Sizes = Sequence[int]
Part = Callable[[Host], Host]
"""Applied to each partial result before they are added up."""


def per_axis(setting: Sizes | int, axes: int) -> tuple[int, ...]:
    sizes = (setting,) if isinstance(setting, int) else tuple(setting)
    return sizes * axes if len(sizes) == 1 else sizes


class Windows:
    """Which value of an image each place of a window meets, at each of the window's positions."""

    def __init__(self, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> None:
        self.kernel = tuple(kernel)
        self.settings = [per_axis(x, len(kernel)) for x in (stride, padding, dilation)]

    def counts(self, image: Sizes, ceil: bool = False) -> tuple[int, ...]:
        def count(n: int, k: int, stride: int, padding: int, dilation: int) -> int:
            steps = (n + 2 * padding - dilation * (k - 1) - 1 + ceil * (stride - 1)) // stride
            return steps + 1 - (ceil and steps * stride >= n + padding)

        return tuple(map(count, image, self.kernel, *self.settings))

    def meetings(self, image: Sizes, counts: Sizes) -> Iterator[tuple[Any, Any, Any]]:
        """Subscripts of the kernel, the image and the result. Padding meets nothing."""
        for place in np.ndindex(self.kernel):
            read, written = [], []
            for i, n, count, stride, padding, dilation in zip(
                place, image, counts, *self.settings, strict=True
            ):
                start = i * dilation - padding
                low, high = max(-(start // stride), 0), min((n - 1 - start) // stride + 1, count)
                first = start + low * stride
                read.append(slice(first, first + max(high - low, 0) * stride, stride))
                written.append(slice(low, max(high, low)))
            yield (..., *place), (..., *read), (..., *written)


class _Convolution(Windows):
    """Each of the image, the weight and the result, as a product of the other two."""

    def __init__(self, groups: int, *window: Sizes) -> None:
        super().__init__(*window)
        self.groups = groups

    def _rows(self, x: Host) -> Host:
        """``(batch, groups, channels, positions)``"""
        return x.reshape(len(x), self.groups, x.shape[1] // self.groups, math.prod(x.shape[2:]))

    def _matrices(self, w: Host) -> Host:
        return np.ascontiguousarray(w).reshape(self.groups, len(w) // self.groups, w.shape[1])

    def result(self, x: Host, w: Host, shape: Sizes) -> Host:
        y = np.zeros(shape, x.dtype)
        for place, read, written in self.meetings(x.shape[2:], shape[2:]):
            y[written] += (self._matrices(w[place]) @ self._rows(x[read])).reshape(y[written].shape)
        return y

    def image(self, y: Host, w: Host, shape: Sizes, each: Part = np.asarray) -> Host:
        x = np.zeros(shape, y.dtype)
        for place, read, written in self.meetings(shape[2:], y.shape[2:]):
            part = each(self._matrices(w[place]).mT @ self._rows(y[written]))
            x[read] += part.reshape(x[read].shape)
        return x

    def weight(self, y: Host, x: Host, shape: Sizes, each: Part = np.asarray) -> Host:
        w = np.zeros(shape, x.dtype)
        for place, read, written in self.meetings(x.shape[2:], y.shape[2:]):
            parts = each(self._rows(y[written]) @ self._rows(x[read]).mT)
            w[place] = parts.sum(0).reshape(shape[:2])
        return w


@rule("convolution.default _convolution.default")
def _convolution(
    r: Roundings, x: Ball, w: Ball, bias: Ball | None, stride: Sizes, padding: Sizes,
    dilation: Sizes, transposed: bool, extra: Sizes, groups: int, *_: object,
) -> Ball:  # fmt: skip
    (batch, channels, *image), (rows, columns, *kernel) = x.value.shape, w.value.shape
    c = _Convolution(groups, kernel, stride, padding, dilation)
    terms = channels // groups * math.prod(kernel)
    product: Callable[[Host, Host, Sizes], Host]
    if transposed:
        sizes = zip(image, kernel, per_axis(extra, len(kernel)), *c.settings, strict=True)
        size = [(n - 1) * s - 2 * p + d * (k - 1) + e + 1 for n, k, e, s, p, d in sizes]
        product, shape = c.image, (batch, columns * groups, *size)
    else:
        product, shape = c.result, (batch, rows, *c.counts(image))
    y = bilinear(lambda a, b: product(a, b, shape), x, w, terms, r.u)
    if bias is None:
        return y
    # Some kernels add the bias to a result that is rounded already.
    bias = bias.moved(lambda b: b.reshape(-1, *[1] * len(kernel))).rounded(r.u * terms**0.5)
    return pointwise(np.add, [y.rounded(r.half), bias]).rounded(r.u)


@rule("convolution_backward.default")
def _convolution_backward(
    r: Roundings, grad: Ball, x: Ball, w: Ball, _: object, stride: Sizes, padding: Sizes,
    dilation: Sizes, transposed: bool, extra: Sizes, groups: int, wanted: list[bool],
) -> tuple[Ball | None, ...]:  # fmt: skip
    c = _Convolution(groups, w.value.shape[2:], stride, padding, dilation)
    back = c.result if transposed else c.image
    result, image = (x, grad) if transposed else (grad, x)
    due = len(image.value), len(w.value), *c.counts(image.value.shape[2:])
    if result.value.shape[:2] != due[:2] or (not transposed and result.value.shape != due):
        raise ValueError(f"the gradient has shape {grad.value.shape}")
    by_x = grad.value.shape[1] // groups * math.prod(c.kernel)
    by_w = len(x.value) * math.prod(result.value.shape[2:])
    gradients = (
        lambda: bilinear(lambda a, b: back(a, b, x.value.shape), grad, w, by_x, r.u),
        lambda: bilinear(lambda a, b: c.weight(a, b, w.value.shape), result, image, by_w, r.u),
        lambda: summed(lambda g: g.sum((0, *range(2, g.ndim))), grad, r.u),
    )
    return tuple(make() if want else None for make, want in zip(gradients, wanted, strict=True))


def partial_sums(name: str, a: Named) -> Iterator[tuple[int, int, Host]]:
    """For each result that is built from parts: its place, their count, and their added sizes.

    Without oneDNN, an image has a part for each place in the window, and a weight for each image.
    """
    x, w = a["input"].astype(float), a["weight"].astype(float)
    c = _Convolution(a["groups"], w.shape[2:], a["stride"], a["padding"], a["dilation"])
    if name == "convolution":
        if a["transposed"]:
            yield 0, math.prod(c.kernel), c.image(x, w, a["shape"], np.abs)
        return
    grad = a["grad_output"].astype(float)
    if not a["transposed"]:
        yield 0, math.prod(c.kernel), c.image(grad, w, x.shape, np.abs)
    yield 1, len(x), c.weight(*((x, grad) if a["transposed"] else (grad, x)), w.shape, np.abs)
    yield 2, len(x), np.abs(grad.reshape(*grad.shape[:2], -1).sum(2)).sum(0)


def _max_pool(axes: int, x: Ball, *settings: Any) -> tuple[Ball, Ball]:
    kernel, stride, padding, dilation, ceil = settings
    windows = Windows(per_axis(kernel, axes), stride or kernel, padding, dilation)
    image = x.value.shape[-axes:]
    shape = (*x.value.shape[:-axes], *windows.counts(image, ceil))
    numbers = np.arange(math.prod(image)).reshape(image)
    best, indices = np.zeros(shape, x.value.dtype), np.full(shape, -1)
    for _, read, written in windows.meetings(image, shape[-axes:]):
        new = x.sure[read]
        better = (indices[written] < 0) | (new > best[written]) | np.isnan(new)
        np.copyto(best[written], new, where=better)
        np.copyto(indices[written], numbers[read], where=better)
    return Ball(best), Ball(indices)


for _axes in 2, 3:
    rule(f"max_pool{_axes}d_with_indices")(lambda r, *rest, axes=_axes: _max_pool(axes, *rest))
