"""The proof of `rope`."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._proofs.arguments import Arguments, call, ones
from .._proofs.draw import SINGLE, Draw, array
from .._proofs.precision import Precision
from .._proofs.proof import Example, Proof, Sample, Scaling
from .._proofs.rows import row_samples
from .._proofs.verdict import Expected, Host


def _expected(
    p: Precision,
    x: Host,
    positions: Host,
    *,
    base: float = 10000.0,
    interleaved: bool = False,
    frequencies: Host | None = None,
) -> Expected:
    x, d = p.widen(x), x.shape[-1] if frequencies is None else 2 * len(frequencies)
    pairs = np.arange(d // 2)
    first, second = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + d // 2)
    log_frequency = -2 * p.widen(pairs) / d * np.log(p.widen(base)) * (frequencies is None)
    rates = np.exp(log_frequency) if frequencies is None else p.widen(frequencies)
    angle = p.widen(positions)[..., None] * rates
    a, b = x[..., first], x[..., second]
    # An angle held in the computing precision is off in proportion to its size.
    turn = p.u * (16 + np.abs(angle) * (8 + 4 * np.abs(log_frequency)))
    nan = np.isnan(a) | np.isnan(b) | np.isnan(angle)
    outside = p.outside(a) | p.outside(b) | p.outside(angle)

    def join(left: Host, right: Host) -> Host:
        whole = np.zeros(x.shape, left.dtype)
        whole[..., first], whole[..., second] = left, right
        return whole

    cos, sin = np.cos(angle), np.sin(angle)
    value = join(a * cos - b * sin, b * cos + a * sin)
    value[..., d:] = x[..., d:]
    error, nan, outside = (join(x, x) for x in (np.hypot(turn * a, turn * b), nan, outside))
    return p.expected(value, error, nan=nan, outside=outside)


def _steps(count: int, start: int = 0) -> Host:
    return np.arange(start, start + count, dtype=np.int32)


def _own(d: Draw, n: int, w: int, pairs: int, start: int = 0, **options: object) -> Arguments:
    """Frequencies in float32, which half precision would round."""
    frequencies = np.exp(-np.abs(d(pairs, scale=3, dtype="float32")))
    return call(d(1, n, w), _steps(n, start), frequencies=frequencies, **options)


def _samples() -> Iterator[Sample]:
    for sample in row_samples(lambda d, x: call(x[None], _steps(len(x)))):
        if sample.name != "largest values":  # a turn can carry those past the dtype's range
            yield replace(sample, size=(2048, 128)) if sample.large else sample
    yield Sample("interleaved", lambda d, n, w: call(d(1, n, w), _steps(n), interleaved=True))
    yield Sample("another base", lambda d, n, w: call(d(1, n, w), _steps(n), base=1e5), SINGLE)
    yield Sample("late positions", lambda d, n, w: call(d(1, n, w), _steps(n, 70001)))
    yield Sample("negative positions", lambda d, n, w: call(d(1, n, w), _steps(n, -3)), SINGLE)
    yield Sample(
        "fractional positions",
        lambda d, n, w: call(d(1, n, w), d(n, scale=100, mean=3000, dtype="float32")),
    )
    for kind in ("uint8", "int64"):
        yield Sample(
            f"{kind} positions",
            lambda d, n, w, t=kind: call(d(1, n, w), d.ids(256, n, dtype=t)),
            SINGLE,
        )
    yield Sample("frequencies", lambda d, n, w: _own(d, n, w, w // 2, 4001), vary=("layouts",))
    yield Sample("a part of each row", lambda d, n, w: _own(d, n, w + 1, w // 4), SINGLE)
    yield Sample(
        "an interleaved part", lambda d, n, w: _own(d, n, w, w // 4, interleaved=True), SINGLE
    )
    yield Sample("heads", lambda d, n, w: call(d(2, 2, n, w), _steps(n)), SINGLE)
    yield Sample(
        "positions for each sequence",
        lambda d, n, w: call(d(2, 2, n, w), d.ids(50, 2, 1, n)),
        SINGLE,
    )


_UNIT = array([1, 0])

ROPE = Proof(
    expected=_expected,
    cases=[*_samples()],
    gradients={
        "interleaved gradient": lambda d, n, w: call(d(1, n, w), _steps(n), interleaved=True),
        "the gradient of a part, and of its frequencies": lambda d, n, w: _own(d, n, w, w // 4),
    },
    examples=[
        Example(
            "positions line up with the batch",
            call(np.tile(_UNIT, (2, 2, 1, 1)), [[0], [1]]),
            [[[[1, 0]]] * 2, [[[math.cos(1), math.sin(1)]]] * 2],
        ),
        Example(
            "list positions are not rounded to half",
            call(array([[_UNIT]], "float16"), [2049]),
            [[[math.cos(2049), math.sin(2049)]]],
        ),
    ],
    bad_inputs=[
        ones((1, 2, 3), _steps(2)),
        ones((1, 2, 4), _steps(3)),
        ones((1, 2, 4), _steps(1)),
        *(ones((1, 2, 4), _steps(2), frequencies=np.ones(s, np.float32)) for s in (3, (1, 2), ())),
        ones((2, 1, 2, 4), np.zeros((3, 2), np.int32)),
    ],
    empty_inputs=[ones((1, 0, 4), _steps(0)), ones((1, 2, 4), _steps(2), frequencies=array([]))],
    scaling=Scaling("8 heads of n x 64", 1, lambda d, n: call(d(8, n, 64), _steps(n))),
)
