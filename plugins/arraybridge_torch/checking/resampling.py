"""Average pools and upsampling: one matrix for each axis, whose transpose gives the gradient."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .balls import Ball, Roundings, size
from .rules import RULES
from .tensors import Host
from .windows import Sizes, Windows, per_axis

Matrices = Callable[..., list[Host]]
"""Gets the image's size and the operator's settings. Each matrix is ``(new size, old size)``."""


def _along_axes(x: Host, matrices: Sequence[Host]) -> Host:
    for axis, matrix in enumerate(matrices, x.ndim - len(matrices)):
        x = np.moveaxis(np.tensordot(x, matrix, (axis, 1)), -1, axis)
    return x


def _resampled(r: Roundings, x: Ball, matrices: list[Host], interpolates: bool) -> Ball:
    if x.value.dtype.kind != "f" or not np.isfinite(x.value).all():
        raise NotImplementedError("a matrix would spread what is not finite")
    terms = math.prod(int(np.count_nonzero(m, 1).max()) for m in matrices)
    # Kernels add each term to the result, in its own dtype.
    roundings = r.u * (8 + terms) + r.half * (1 + terms**0.5)
    radius = _along_axes(roundings * size(x.value) + x.error, matrices)
    if interpolates:
        # A position is rounded, which moves a weight and may reach one more neighbour.
        near = [(m + np.roll(m, 1, 0) + np.roll(m, 1, 1) + np.roll(m, -1, 1) > 0) for m in matrices]
        shift = 4 * r.u * sum(min(m.shape) + m.shape[1] for m in matrices)
        radius += shift * _along_axes(size(x.value), near)
        radius += r.half * _along_axes(size(x.value), [m > 0 for m in matrices]) / 2
    return Ball(_along_axes(x.value, matrices), radius)


def _means(n: int, starts: Host, stops: Host, divisors: Any = None) -> Host:
    inside = (starts[:, None] <= np.arange(n)) & (np.arange(n) < stops[:, None])
    return inside / np.reshape(inside.sum(1) if divisors is None else divisors, (-1, 1))


def _average(image: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, *rest: Any) -> list[Host]:
    ceil, padding_counts, divisor = rest
    windows = Windows(per_axis(kernel, len(image)), stride or kernel, padding, [1])
    matrices = []
    for n, count, k, step, pad in zip(
        image, windows.counts(image, ceil), windows.kernel, *windows.settings[:2], strict=True
    ):
        starts = np.arange(count) * step - pad
        stops = np.minimum(starts + k, n + pad)
        by = 1 if divisor else stops - starts if padding_counts else None
        matrices.append(_means(n, starts, stops, by))
    return [matrices[0] / (divisor or 1), *matrices[1:]]


def _adaptive(image: Sizes, new: Sizes) -> list[Host]:
    return [
        _means(n, np.arange(m) * n // m, -(-np.arange(1, m + 1) * n // m))
        for n, m in zip(image, new, strict=True)
    ]


def _linear(image: Sizes, new: Sizes, corners: bool, *scales: float | None) -> list[Host]:
    def matrix(n: int, m: int, scale: float | None) -> Host:
        at: Host = (np.arange(m) + 0.5) / (scale or m / n) - 0.5
        at = np.arange(m) if n == m else np.linspace(0, n - 1, m) if corners else at
        return np.maximum(1 - np.abs(np.clip(at, 0, n - 1)[:, None] - np.arange(n)), 0)

    return list(map(matrix, image, new, scales))


def _nearest(image: Sizes, new: Sizes, *scales: float | None) -> list[Host]:
    if any(m % n or s not in (None, m / n) for n, m, s in zip(image, new, scales, strict=True)):
        raise NotImplementedError("rounding decides which value is nearest")
    return [np.repeat(np.eye(n), m // n, 0) for n, m in zip(image, new, strict=True)]


def _add(name: str, axes: int, matrices: Matrices) -> None:
    def forward(r: Roundings, x: Ball, *settings: Any) -> Ball:
        return _resampled(r, x, matrices(x.value.shape[-axes:], *settings), matrices is _linear)

    def backward(r: Roundings, grad: Ball, first: Any, *rest: Any) -> Ball:
        if not isinstance(first, Ball):  # upsampling is told both sizes
            image, settings = rest[0], (first, *rest[1:])
        else:
            image, settings = first.value.shape, rest or (grad.value.shape[-axes:],)
        transposed = [m.T for m in matrices(image[-axes:], *settings)]
        return _resampled(r, grad, transposed, matrices is _linear)

    RULES[f"{name}_backward.default"] = backward
    if matrices is not _nearest:  # torch's formula for that only moves values
        RULES[f"{name}.default"] = forward


for _axes, _kind in enumerate(("linear", "bilinear", "trilinear"), 1):
    _add(f"upsample_{_kind}{_axes}d", _axes, _linear)
    _add(f"upsample_nearest{_axes}d", _axes, _nearest)
    _add(f"avg_pool{_axes}d", _axes, _average)
    _add(f"_adaptive_avg_pool{_axes}d", _axes, _adaptive)
