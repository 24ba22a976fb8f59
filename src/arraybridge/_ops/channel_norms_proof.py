"""The proofs of `batch_norm` and `group_norm`."""

import math
from collections.abc import Iterator

import numpy as np

from .._base.dtypes import HALVES
from .._proofs.arguments import Arguments, call, ones
from .._proofs.draw import SINGLE, WIDE, Draw, array, put
from .._proofs.precision import Precision
from .._proofs.proof import Example, Proof, Sample, typical
from .._proofs.verdict import Expected, Host
from .conv_proof import IMAGE
from .norms_proof import LAYER_NORM


def _batch_norm(
    p: Precision, x: Host, mean: Host, variance: Host, weight: Host | None = None,
    bias: Host | None = None, *, eps: float = 1e-5,
) -> Expected:  # fmt: skip
    # A kernel may fold the mean into the bias, or round a wide mean to its own arithmetic.
    folds = not p.strict or (mean.dtype.name == "float64" and not p.double)
    given = (mean, variance, 1 if weight is None else weight, 0 if bias is None else bias)
    mean, variance, weight, bias = (p.widen(v).reshape(-1, *(1,) * (x.ndim - 2)) for v in given)
    x, square = p.widen(x), variance + eps
    scale = weight / np.sqrt(square)
    size = np.abs(x - mean) + folds * np.abs(mean)
    error = p.u * (16 * size * np.abs(scale) + 4 * np.abs(bias))
    error = error + p.tiny * (size + 2 * np.abs(scale))
    outside = ~(size * np.abs(scale) <= p.largest) | (np.fmax(size, np.abs(scale)) > p.largest)
    for operand in (x, mean, variance, weight, bias):
        outside = outside | p.outside(operand)
    nan = np.isnan(x) | np.isnan(mean) | ~(square >= 0) | np.isnan(weight) | np.isnan(bias)
    return p.expected(
        (x - mean) * scale + bias, error, nan=nan, outside=outside | (square < p.tiny)
    )


def _group_norm(
    p: Precision, x: Host, groups: int, weight: Host | None = None, bias: Host | None = None, *,
    eps: float = 1e-5,
) -> Expected:  # fmt: skip
    """Each group is a row of `layer_norm`, with each channel's weight repeated along it."""
    assert LAYER_NORM.expected
    places, width = math.prod(x.shape[2:]), math.prod(x.shape[1:]) // groups
    vectors = [v if v is None else v.repeat(places).reshape(groups, width) for v in (weight, bias)]
    expected = LAYER_NORM.expected(p, x.reshape(len(x), groups, width), *vectors, eps=eps)
    assert isinstance(expected, Expected)
    return expected.viewed(lambda y: y.reshape(x.shape))


def _statistics(d: Draw, x: Host, mean: float = 0.0, dtype: str | None = None) -> list[Host]:
    return [d(x.shape[1], mean=mean, dtype=dtype), np.abs(d(x.shape[1], mean=2, dtype=dtype))]


def _batch_samples() -> Iterator[Sample]:
    def stored(d: Draw, x: Host, mean: float = 0.0, dtype: str | None = None) -> Arguments:
        return call(x, *_statistics(d, x, mean, dtype), d(x.shape[1]), d(x.shape[1]))

    def bare(d: Draw, x: Host, *vectors: Host | None, **settings: float) -> Arguments:
        return call(x, *_statistics(d, x), *vectors, **settings)

    yield from typical(lambda d, n, w: stored(d, d(2, 4, n, w)), large=(256, 256), size=IMAGE)
    for name, dtypes, build in (
        ("no weight", SINGLE, lambda d, n, w: bare(d, d(2, 4, n, w), eps=0.5)),
        ("bias alone", SINGLE, lambda d, n, w: bare(d, d(2, 4, n, w), None, d(4))),
        ("rows", SINGLE, lambda d, n, w: stored(d, d(n, w))),
        ("three axes", SINGLE, lambda d, n, w: stored(d, d(1, 2, 2, n, w))),
        ("mean of 40,000", WIDE, lambda d, n, w: stored(d, d(2, 4, n, w, mean=4e4), 4e4)),
        (
            "float32 statistics",
            (*HALVES, "float64"),
            lambda d, n, w: stored(d, d(2, 4, n, w, mean=30), 30, "float32"),
        ),
        ("half statistics", SINGLE, lambda d, n, w: stored(d, d(2, 4, n, w), 0, "float16")),
        (
            "a variance of zero and a negative one",
            SINGLE,
            lambda d, n, w: call(d(2, 4, n, w), d(4), array([0, -1, 1, 1e-12]), eps=0.0),
        ),
    ):
        yield Sample(name, build, dtypes, size=IMAGE)


def _group_samples() -> Iterator[Sample]:
    def scaled(d: Draw, x: Host, groups: int = 2, **settings: float) -> Arguments:
        return call(x, groups, d(x.shape[1]), d(x.shape[1]), **settings)

    yield from typical(lambda d, n, w: scaled(d, d(2, 4, n, w)), large=(256, 256), size=IMAGE)
    for name, dtypes, build in (
        ("no weight", SINGLE, lambda d, n, w: call(d(2, 4, n, w), 4, eps=0.5)),
        ("bias alone", SINGLE, lambda d, n, w: call(d(2, 4, n, w), 1, None, d(4))),
        ("rows", SINGLE, lambda d, n, w: scaled(d, d(n, 2 * w))),
        ("mean of 100", HALVES, lambda d, n, w: scaled(d, d(2, 4, n, w, mean=100))),
        ("mean of 40,000", WIDE, lambda d, n, w: scaled(d, d(2, 4, n, w, mean=4e4))),
        ("large values", WIDE, lambda d, n, w: scaled(d, d.within(1e15, 2, 4, n, w))),
        ("constant groups", WIDE, lambda d, n, w: scaled(d, d.full(3e4 / 7, 2, 4, n, w))),
        ("constant with no eps", WIDE, lambda d, n, w: call(d.full(0.1, 2, 4, n, w), 2, eps=0.0)),
    ):
        yield Sample(name, build, dtypes, size=IMAGE)
    yield Sample("long groups", lambda d, n, w: call(d(1, n, w, mean=1e3), n), WIDE, size=(1, 3074))


_X = (1, 4, 3)

BATCH_NORM = Proof(
    expected=_batch_norm,
    cases=[*_batch_samples()],
    examples=[
        Example(
            "the statistics are the stored ones",
            call(*map(array, ([[3, 5]], [1, 2], [4, 1], [2, 3], [10, 20])), eps=0.0),
            [[12, 29]],
        )
    ],
    bad_inputs=[
        ones((4,), (4,), (4,)),
        ones(_X, (3,), (4,)),
        ones(_X, (4,), (1,)),
        ones(_X, (4,), (4,), (4, 1)),
        ones(_X, (4,), (4,), None, ()),
    ],
    empty_inputs=[ones((0, 2, 3), (2,), (2,)), ones((2, 0, 3), (0,), (0,))],
)

GROUP_NORM = Proof(
    expected=_group_norm,
    cases=[*_group_samples()],
    gradients={
        "a zero image that the loss ignores": lambda d, n, w: call(
            put(d(n, w), 0, 0), 2, d(w), eps=0.0
        )
    },
    examples=[
        Example(
            "groups are runs of channels",
            call(array([[40001, 40003, 9, 1]]), 2, eps=0.0),
            [[-1, 1, 1, -1]],
        )
    ],
    bad_inputs=[
        ones((4,), 2),
        ones(_X, 3),
        ones(_X, 0),
        ones(_X, 2, (2,)),
        ones(_X, 2, None, (3,)),
    ],
    empty_inputs=[ones((0, 2, 3), 2), ones((2, 2, 0), 2, (2,))],
)
