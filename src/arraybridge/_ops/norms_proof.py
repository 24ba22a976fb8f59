"""The proofs of `layer_norm` and `rms_norm`."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._proofs.arguments import Arguments, call, ones
from .._proofs.draw import NAN, SINGLE, WIDE, Draw, array, put
from .._proofs.precision import Precision, growth
from .._proofs.proof import Example, Proof, Sample
from .._proofs.rows import EMPTY_ROWS, row_samples
from .._proofs.verdict import Expected, Host


def _row_max(x: Host) -> Host:
    return np.abs(x).max(-1, keepdims=True, initial=0)


def _row_mean(x: Host) -> Host:
    return (x / x.shape[-1]).sum(-1, keepdims=True)


def _divisor(x: Host, eps: float) -> Host:
    """``sqrt(mean(x**2) + eps)`` with no overflow; infinite for a row of zeros or with infinity."""
    largest = _row_max(x)
    size = largest * np.sqrt(_row_mean(np.square(x / largest)))
    root = np.sqrt(x.dtype.type(eps))
    return np.where((largest == 0) | np.isinf(largest), np.inf, np.hypot(size, root))


def _scaled(
    p: Precision, x: Host, z: Host, error: Host, weight: Host | None, bias: Host | None
) -> Expected:
    """Apply a norm's weight and bias to the normalised rows ``z`` and to their error."""
    # A fused kernel may round the row before its weight, and their product before the bias.
    if weight is not None:
        error = error + p.intermediate(z)
    before_bias = (
        0 if bias is None else p.intermediate(z * p.widen(1 if weight is None else weight))
    )
    weight = p.widen(1 if weight is None else weight)
    bias = p.widen(0 if bias is None else bias)
    outside = p.outside(_row_max(x)) | p.outside(weight) | p.outside(bias)
    nan = np.isnan(_row_max(x)) | np.isnan(weight) | np.isnan(bias)
    error = (error + p.tiny) * np.abs(weight) + 4 * p.u * np.abs(bias) + p.tiny * np.abs(z)
    return p.expected(z * weight + bias, error + before_bias, nan=nan, outside=outside)


def _layer_norm(
    p: Precision,
    x: Host,
    weight: Host | None = None,
    bias: Host | None = None,
    *,
    eps: float = 1e-5,
) -> Expected:
    x, n = p.widen(x), x.shape[-1]
    # Quarters, whose differences cannot overflow even where nothing is wider than float64.
    centred = x / 4 - x[..., :1] / 4
    centred -= _row_mean(centred)
    divisor = _divisor(centred, eps / 16)
    z = centred / divisor
    spread = np.sqrt(_row_mean(np.square(z)))
    roundings = (16 + growth(n)) * (np.abs(z) + spread) + (8 + math.sqrt(n)) * _row_max(z)
    if not p.strict:
        # A mean held in the computing precision is off by a few of its own roundings. A variance
        # taken as a difference of squares is off by the square of this term, and still fails.
        roundings += np.abs(_row_mean(x)) / divisor * 2 * (1 + np.abs(z))
    error = p.u * roundings + p.tiny / divisor * (1 + np.abs(z))
    return _scaled(p, x, z, error, weight, bias)


def _rms_norm(p: Precision, x: Host, weight: Host | None = None, *, eps: float = 1e-6) -> Expected:
    x, n = p.widen(x), x.shape[-1]
    divisor = _divisor(x, eps)
    z = x / divisor
    roundings = (16 + growth(n) / 2) * np.abs(z) + p.u * np.nan_to_num(_row_max(z))
    error = p.u * roundings + p.tiny / divisor * (1 + np.abs(z))
    return _scaled(p, x, z, error, weight, None)


def _samples(parameters: int) -> Iterator[Sample]:
    def scaled(d: Draw, x: Host) -> Arguments:
        return call(x, *(d(x.shape[-1]) for _ in range(parameters)))

    yield from row_samples(scaled)
    yield Sample("no weight", lambda d, n, w: call(d(n, w, scale=3)))
    yield Sample("weight alone", lambda d, n, w: call(d(n, w), d(w)), SINGLE)
    yield Sample("large eps", lambda d, n, w: call(d(n, w), eps=0.5), SINGLE)
    yield Sample("zeros with no eps", lambda d, n, w: call(put(d(n, w), 0, 0), eps=0.0))
    yield Sample("tiny with no eps", lambda d, n, w: call(d(n, w, scale=1e-25), eps=0.0), WIDE)
    yield Sample("tiny", lambda d, n, w: call(d(n, w, scale=1e-25)), WIDE)
    yield Sample("NaN weight", lambda d, n, w: call(d(n, w), put(d(w), 0, NAN)))
    yield Sample("one row", lambda d, n, w: scaled(d, d(n * w)), SINGLE)
    yield Sample("three axes", lambda d, n, w: scaled(d, d(n, 3, w)), SINGLE)
    yield Sample("one value", lambda d, n, w: call(d(n, 1)), SINGLE)
    yield Sample(
        "half weight", lambda d, n, w: call(d(n, w), d(w, dtype="bfloat16", mean=1)), SINGLE
    )


def _layer_norm_samples() -> Iterator[Sample]:
    def constant(d: Draw, n: int, w: int) -> Host:
        return d.full(d.within(1e15, n, 1), n, w)

    yield from _samples(2)
    yield Sample("bias alone", lambda d, n, w: call(d(n, w), None, d(w)), SINGLE)
    yield Sample("mean of 100", lambda d, n, w: call(d(n, w, mean=100)))
    yield Sample("mean of 40,000", lambda d, n, w: call(d(n, w, mean=4e4)), WIDE)
    yield Sample("long rows with a mean", lambda d, n, w: call(d(n, w, mean=1e3)), size=(2, 3074))
    yield Sample("constant rows", lambda d, n, w: call(constant(d, n, w), d(w), d(w)))
    yield Sample("constant rows with no eps", lambda d, n, w: call(constant(d, n, w), eps=0.0))


_BAD = [ones(()), *(ones((2, 3), shape) for shape in ((1,), (2,), (1, 3), (2, 3), ()))]

RMS_NORM = Proof(
    expected=_rms_norm,
    cases=[*_samples(1)],
    gradients={
        "a zero row that the loss ignores": lambda d, n, w: call(put(d(n, w), 0, 0), d(w), eps=0.0)
    },
    examples=[
        Example("squares past float16", call(array([300, -300], "float16")), [1, -1], exact=True)
    ],
    bad_inputs=_BAD,
    empty_inputs=EMPTY_ROWS,
)

LAYER_NORM = replace(
    RMS_NORM,
    expected=_layer_norm,
    cases=[*_layer_norm_samples()],
    examples=[
        Example(
            "four numbers from 40000",
            call(array([40000, 40001, 40002, 40003])),
            [-1.341635, -0.447212, 0.447212, 1.341635],
        ),
        *(
            Example("a constant row gives exact zeros", call(x), x * 0, exact=True)
            for x in (np.full((6, 38), value, np.float32) for value in (0.1, 3e4 / 7))
        ),
        Example("a tiny variance counts", call(array([-9.9e-4, 9.9e-4]), eps=1e-12), [-1, 1]),
    ],
    bad_inputs=[*_BAD, ones((2, 3), None, (1,)), ones((2, 3), (3,), (1, 3))],
)
