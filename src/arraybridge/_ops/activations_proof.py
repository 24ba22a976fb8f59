"""The proofs of the activations."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from .._proofs.arguments import Arguments, call, ones
from .._proofs.draw import NAN, SINGLE, WIDE, Draw, array, put
from .._proofs.precision import Precision
from .._proofs.proof import Example, Proof, Sample, typical
from .._proofs.rows import EMPTY_ROWS, row_samples
from .._proofs.verdict import Expected, Host
from .pools_proof import selected

_BLOCK = 1 << 14


def _pi(like: Host) -> Host:
    return 4 * np.arctan(like.dtype.type(1))


def _normal_cdf(x: Host) -> Host:
    """``1/2 + pdf(x) * (x + x**3/3 + x**5/15 + ...)``, whose terms never cancel."""
    flat = x.reshape(-1)
    # Past 10 the distance from 0 or 1 is under 1e-23.
    result = np.where(flat > 0, 1, 0).astype(x.dtype)
    for low, high, terms in ((0, 2, 32), (2, 5, 72), (5, 10, 170)):
        chosen = np.flatnonzero((low <= np.abs(flat)) & (np.abs(flat) < high))
        for start in range(0, len(chosen), _BLOCK):
            at = chosen[start : start + _BLOCK]
            square = np.square(flat[at])
            series = np.ones_like(square)
            for n in range(terms, 0, -1):
                series *= square
                series /= 2 * n + 1
                series += 1
            result[at] = 0.5 + flat[at] * series * np.exp(-square / 2) / np.sqrt(2 * _pi(x))
    return result.reshape(x.shape)


def _gated(p: Precision, x: Host, gate: Host) -> Expected:
    """Judge ``x * gate``, where the gate lies in [0, 1] and is known to a few roundings of 1."""
    value = np.where(x == -np.inf, 0, x * gate)
    # Far below zero the gate is shut, so the allowance stops growing.
    error = 32 * p.u * np.maximum(np.abs(value), np.minimum(np.abs(x), 32))
    return p.expected(value, error, nan=np.isnan(x), outside=p.outside(x))


def _gelu(p: Precision, x: Host, *, approximate: bool = False) -> Expected:
    x = p.widen(x)
    if not approximate:
        return _gated(p, x, _normal_cdf(x))
    inner = np.sqrt(2 / _pi(x)) * (x + x * x * x * 44715 / 1_000_000)
    return _gated(p, x, 1 / (1 + np.exp(-2 * inner)))


def _silu(p: Precision, x: Host) -> Expected:
    x = p.widen(x)
    return _gated(p, x, 1 / (1 + np.exp(-x)))


def _sigmoid(p: Precision, x: Host) -> Expected:
    x = p.widen(x)
    value = 1 / (1 + np.exp(-x))
    # An exponential taken in base two rounds its argument first.
    return p.expected(value, p.u * (16 + 2 * np.clip(-x, 0, 1e3)) * value)


def _relu(p: Precision, x: Host) -> Expected:
    return selected(p, np.maximum(p.widen(x), 0))


def _sweep(limit: float, d: Draw, n: int, w: int, /, **options: bool) -> Arguments:
    """From ``-limit`` to ``limit``, with an exact zero at the end."""
    values = d.full(np.linspace(-limit, limit, n * w).reshape(n, w), n, w)
    return call(put(values, (-1, -1), 0), **options)


def _samples(**options: bool) -> Iterator[Sample]:
    yield from row_samples(lambda d, x: call(x, **options))
    yield Sample("from -10 to 10", partial(_sweep, 10, **options), size=(2, 3074))
    yield Sample("from -800 to 800", partial(_sweep, 800, **options), WIDE, size=(2, 3074))
    yield Sample("no axes", lambda d, n, w: call(d(), **options), SINGLE)


SILU = Proof(
    expected=_silu,
    cases=[*_samples()],
    gradients={"the gradient at the ends": partial(_sweep, 200)},
    empty_inputs=EMPTY_ROWS,
)

GELU = Proof(
    expected=_gelu,
    cases=[
        *SILU.cases,
        *(
            replace(s, name=f"tanh form, {s.name}", bench="", vary=["values"] if s.vary else [])
            for s in _samples(approximate=True)
        ),
    ],
    gradients={**SILU.gradients, "tanh form, gradient": partial(_sweep, 20, approximate=True)},
    examples=[
        Example("both forms at one", ones((1,)), [0.841345]),
        Example("both forms at one", ones((1,), approximate=True), [0.841192]),
    ],
    empty_inputs=EMPTY_ROWS,
)

SIGMOID = replace(
    SILU,
    expected=_sigmoid,
    cases=[
        *typical(lambda d, n, w: call(d(n, w, scale=3))),
        Sample("from -100 to 100", partial(_sweep, 100)),
        Sample("from -800 to 800", partial(_sweep, 800), WIDE),
        Sample("no axes", lambda d, n, w: call(d()), SINGLE),
    ],
)

RELU = Proof(
    expected=_relu,
    cases=SIGMOID.cases,
    examples=[Example("NaN stays NaN", call(array([-1, NAN, -NAN, 2])), [0, NAN, NAN, 2])],
    empty_inputs=EMPTY_ROWS,
)
