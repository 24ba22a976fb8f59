"""The proofs of `max_pool` and `avg_pool`."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._proofs.arguments import Builder, call, ones
from .._proofs.draw import INF, NAN, SINGLE, WIDE, array, put
from .._proofs.precision import Precision
from .._proofs.products import affine, double
from .._proofs.proof import Example, Proof, Sample, typical
from .._proofs.verdict import Expected, Host
from .conv_proof import IMAGE, windows


def _rows(x: Host, size: object, stride: object, padding: object, outside: float) -> Host:
    """Each window as a row."""
    seen = windows(double(x), size, size if stride is None else stride, padding, 1, outside)
    return seen.reshape(*seen.shape[: x.ndim], math.prod(seen.shape[x.ndim :]))


def selected(p: Precision, value: Host) -> Expected:
    """Judge values that were picked from the input. Only a subnormal one may change."""
    exact = (value == 0) | (np.abs(value) >= p.tiny)
    return p.expected(p.widen(value), np.zeros(()), exact=exact)


def _max_pool(
    p: Precision, x: Host, size: object, *, stride: object = None, padding: object = 0
) -> Expected:
    return selected(p, _rows(x, size, stride, padding, -INF).max(-1))


def _avg_pool(
    p: Precision, x: Host, size: object, *, stride: object = None, padding: object = 0
) -> Expected:
    """A product with a column of ``1 / n``, whose sum must fit before it is divided."""
    rows = _rows(x, size, stride, padding, 0)
    n = rows.shape[-1]
    expected = affine(rows, lambda _: np.full((n, 1), 1 / n), 1, None, p, rows.shape[:-1])
    return replace(expected, outside=expected.outside | (np.abs(rows).sum(-1) > p.largest))


def _form(size: object, mean: float = 0.0, **settings: object) -> Builder:
    return lambda d, n, w: call(d(2, 3, n, w, mean=mean), size, **settings)


def _samples() -> Iterator[Sample]:
    usual = {"stride": 2, "padding": 1}
    yield from typical(_form(3, **usual), large=(256, 256), size=IMAGE)
    forms: dict[str, Builder] = {
        "negative values beside padding": _form(3, mean=-9, **usual),
        "only -inf": lambda d, n, w: call(d.full(-INF, 2, 3, n, w), 3, **usual),
        "NaN before larger values": lambda d, n, w: call(
            put(d(2, 3, n, w), np.s_[..., 0, ::5], NAN), 3, **usual
        ),
        "the stride is the size": _form((1, 3)),
        "windows of one value": _form(1),
        "each axis has its own settings": _form((2, 5), stride=(1, 3), padding=(1, 0)),
        "one axis": lambda d, n, w: call(d(1, 2, n * w), 4, stride=3, padding=2),
        "three axes": lambda d, n, w: call(d(1, 2, 2, n, w), 3, stride=(1, 2, 3), padding=1),
    }
    for name, build in forms.items():
        yield Sample(name, build, SINGLE, size=IMAGE)
    yield Sample("whole images", lambda d, n, w: call(d(1, n, 45, 45, mean=2), 45), size=(2, 1))
    yield Sample("equal terms", lambda d, n, w: call(d.full(0.1, 1, n, w), w), WIDE, size=(1, 3074))
    yield Sample(
        "too many equal terms for one accumulator",
        lambda d, n, w: call(d.full(1.1, 1, n, w, w), w),
        SINGLE,
        size=(1, 224),
        large=True,
    )


_X, _ROW = (1, 2, 4, 4), array([[[-2, -6, -4, -8]]])

MAX_POOL = Proof(
    expected=_max_pool,
    cases=[*_samples()],
    examples=[Example("padding never wins", call(_ROW, 2, padding=1), [[[-2, -4, -8]]], True)],
    bad_inputs=[
        ones((4, 4), 2),
        ones((1, 1, 1, 1, 1, 1), 1),
        ones((1, 2, 0), 2, padding=1),
        *(ones(_X, size) for size in (0, 5, [2, 2, 2])),
        ones(_X, 2, stride=0),
        ones(_X, 3, padding=2),
    ],
    empty_inputs=[ones((0, 2, 4), 2), ones((2, 0, 4, 4), 2)],
)

AVG_POOL = replace(
    MAX_POOL,
    expected=_avg_pool,
    examples=[Example("padding counts", call(_ROW, 2, padding=1), [[[-1, -5, -4]]], True)],
)
