"""The proof of `conv`."""

import math
from collections.abc import Iterator
from dataclasses import replace

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._base.dtypes import HALVES
from .._proofs.arguments import Builder, call, ones
from .._proofs.draw import INF, NAN, SINGLE, WIDE, array, put
from .._proofs.precision import Precision
from .._proofs.products import affine, double
from .._proofs.proof import Example, Proof, Sample, Scaling, typical
from .._proofs.verdict import Expected, Host

IMAGE = (3, 19)
"""The height and width of the samples' images."""


def windows(
    x: Host, size: object, stride: object, padding: object, dilation: object = 1, outside: float = 0
) -> Host:
    """A view ``(batch, channels, *positions, *size)`` of every window of the padded images."""
    axes = range(2, x.ndim)
    spans, steps, pads, gaps = (
        np.broadcast_to(np.asarray(v), len(axes)) for v in (size, stride, padding, dilation)
    )
    x = np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in pads)], constant_values=outside)
    view: Host = sliding_window_view(x, tuple((spans - 1) * gaps + 1), tuple(axes))
    return view[tuple(slice(None, None, step) for step in (1, 1, *steps, *gaps))]


def _conv(
    p: Precision, x: Host, weight: Host, bias: Host | None = None, *,
    stride: object = 1, padding: object = 0, dilation: object = 1, groups: int = 1,
) -> Expected:  # fmt: skip
    """Each window is a row, and each group a matrix product."""
    seen = windows(double(x), weight.shape[2:], stride, padding, dilation)
    batch, size, width = len(x), seen.shape[2 : x.ndim], len(weight) // groups
    places, inner = math.prod(size), math.prod(weight.shape[1:])
    rows = seen.reshape(batch, groups, weight.shape[1], places, math.prod(weight.shape[2:]))
    rows = rows.swapaxes(2, 3).reshape(batch, groups, places, inner)
    filters = weight.reshape(groups, width, inner).mT
    bias = None if bias is None else bias.reshape(groups, 1, width)
    shape = (batch, groups, places, width)
    expected = affine(rows, lambda s: double(filters[..., s]), width, bias, p, shape)
    if bias is not None and p.dtype.name in HALVES:  # a kernel may round the sum before the bias
        rounding = float(ml_dtypes.finfo(p.dtype).eps) / 2 * np.abs(expected.value - double(bias))
        expected = replace(expected, bound=expected.bound + np.nan_to_num(rounding, posinf=0))
    return expected.viewed(lambda y: y.mT.reshape(batch, len(weight), *size))


def _form(
    inputs: int, outputs: int, kernel: tuple[int, ...], batch: int = 1, weight: str | None = None,
    groups: int = 1, **settings: object,
) -> Builder:  # fmt: skip
    def image(n: int, w: int) -> tuple[int, ...]:
        return [(n * w,), (n, w), (3, n, w)][len(kernel) - 1]

    return lambda d, n, w: call(
        d(batch, inputs, *image(n, w)),
        d(outputs, inputs // groups, *kernel, dtype=weight),
        d(outputs),
        groups=groups,
        **settings,
    )


def _samples() -> Iterator[Sample]:
    small, large = typical(_form(2, 3, (3, 3), batch=2, padding=1), size=IMAGE)
    yield small
    model = _form(64, 64, (3, 3), padding=1)
    yield Sample(large.name, model, large.dtypes, size=(28, 28), bench="large", large=True)
    forms = {
        "1x1": _form(19, 5, (1, 1)),
        "1x1 with a stride": _form(3, 5, (1, 1), stride=2),
        "each axis has its own settings": _form(
            2, 3, (2, 3), stride=(1, 2), padding=(2, 0), dilation=(3, 2)
        ),
        "patches": _form(3, 5, (1, 4), stride=(1, 4)),
        "padding wider than the kernel": _form(2, 2, (2, 2), stride=3, padding=3),
        "groups": _form(4, 6, (3, 3), groups=2, padding=1),
        "depthwise": _form(5, 5, (3, 3), groups=5, padding=1),
        "two filters for each channel": _form(2, 4, (3, 3), groups=2, stride=2, padding=1),
        "one axis": _form(3, 4, (5,), stride=2, padding=2),
        "three axes": _form(2, 2, (2, 3, 2), stride=(1, 1, 3), padding=(0, 1, 1)),
    }
    for name, build in forms.items():
        yield Sample(name, build, WIDE if "axis" in name else SINGLE, size=IMAGE)
    half = _form(2, 3, (3, 3), batch=2, weight="bfloat16", padding=1)
    yield Sample("half weight", half, SINGLE, size=IMAGE)
    yield Sample(
        "long sums with no bias",
        lambda d, n, w: call(d(1, 342, n + 2, 3, mean=1), d(2, 342, 3, 3, mean=1)),
        size=(1, 1),
    )
    yield Sample(
        "too many equal terms for one accumulator",
        lambda d, n, w: call(d.full(1.1, 1, w, n + 2, 3), d.full(1.1, 2, w, 3, 3)),
        SINGLE,
        size=(1, 3641),
        large=True,
    )
    for name, value in (("NaN", NAN), ("an infinity", INF)):
        yield Sample(
            f"{name} in a weight that meets padding",
            lambda d, n, w, v=value: call(
                d(2, 16, n, w), put(d(2, 16, 3, 3), (0, 0, 0, 0), v), padding=1
            ),
            SINGLE,
            size=(3, 4),
        )


_X, _WEIGHT = (1, 4, 5, 5), (6, 4, 3, 3)

CONV = Proof(
    expected=_conv,
    cases=[*_samples()],
    gradients={
        "the gradient with groups and a stride": lambda d, n, w: call(
            d(2, 4, 11), d(6, 2, 3), groups=2, stride=2, padding=1, dilation=2
        )
    },
    examples=[
        Example(
            "the kernel is not flipped",
            call(array([[[1, 2, 4]]]), array([[[1, 10]]]), array([100]), padding=1),
            [[[110, 121, 142, 104]]],
            exact=True,
        )
    ],
    bad_inputs=[
        ones((4, 5, 5), _WEIGHT),
        ones((1, 4), (6, 4)),
        ones((1, 3, 5, 5), _WEIGHT),
        ones((1, 4, 2, 5), _WEIGHT),
        ones(_X, _WEIGHT, dilation=3),
        ones(_X, (6, 1, 3, 3), groups=4),
        ones(_X, _WEIGHT, groups=0),
        ones(_X, _WEIGHT, (4,)),
        ones(_X, _WEIGHT, stride=0),
        ones(_X, _WEIGHT, stride=(1, 1, 1)),
        ones(_X, _WEIGHT, padding=-1),
    ],
    empty_inputs=[
        ones((0, 2, 4), (3, 2, 2)),
        ones((1, 0, 4), (3, 0, 2), (3,)),
        ones((1, 2, 4), (0, 2, 2)),
    ],
    scaling=Scaling(
        "n x n image, 3 x 3 kernel, 4 channels",
        2,
        lambda d, n: _form(4, 4, (3, 3), padding=1)(d, n, n),
    ),
)
