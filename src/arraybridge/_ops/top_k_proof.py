"""The proof of `top_k`."""

from collections.abc import Iterator

import numpy as np

from .._proofs.arguments import Arguments, call, ones
from .._proofs.draw import INF, NAN, SINGLE, Draw
from .._proofs.precision import Precision
from .._proofs.proof import Example, Proof, Sample, Scaling, typical
from .._proofs.verdict import Expected, ExpectedTuple, Host


def _expected(p: Precision, x: Host, k: int) -> ExpectedTuple:
    dtype = x.dtype.newbyteorder("=")
    if dtype.kind in "iu":
        order = np.lexsort([~x])
    else:
        x = x.astype(np.float64)
        order = np.lexsort([-np.where(np.isnan(x), 0, x), ~np.isnan(x)])
    indices, exact = order[..., :k], np.zeros(())
    values = Expected(np.take_along_axis(x, indices, -1), exact, dtype)
    return ExpectedTuple((values, Expected(indices, exact, indices.dtype, any_width=True)))


def _special(d: Draw, n: int, w: int) -> Arguments:
    values = np.array([NAN, -NAN, INF, -INF, 0.0, -0.0, 1, -1])
    return call(d.full(values[d.ids(len(values), n, w)], n, w), w)


def _samples() -> Iterator[Sample]:
    yield from typical(lambda d, n, w: call(d(n, w), min(w, 4)), large=(2048, 64))
    yield Sample("ties", lambda d, n, w: call(d.full(d.ids(3, n, w), n, w), min(w, 4)))
    yield Sample("rising", lambda d, n, w: call(d.full(np.arange(w), n, w), min(w, 4)), SINGLE)
    yield Sample("only minus infinity", lambda d, n, w: call(d.full(-INF, n, w), min(w, 4)), SINGLE)
    yield Sample("NaN, infinities and zeros of both signs", _special)
    yield Sample(
        "integers", lambda d, n, w: call(d(n, w), w), ("int8", "int32", "uint32", "uint64")
    )
    yield Sample("the largest alone, in a batch", lambda d, n, w: call(d(2, n, w), 1), SINGLE)
    yield Sample(
        "a vocabulary",
        lambda d, n, w: call(d(w, scale=3), min(w, 50)),
        ("float32", "bfloat16"),
        size=(1, 49152),
        large=True,
    )


TOP_K = Proof(
    expected=_expected,
    cases=[*_samples()],
    examples=[
        *(Example("k must be an integer", ones((3,), k), raises=TypeError) for k in (1.0, True)),
        Example("k may not be negative", ones((3,), -1), raises=ValueError, mentions="-1"),
    ],
    bad_inputs=[ones((2, 3), 4), ones((), 1), ones((2, 0), 1)],
    empty_inputs=[ones((0, 3), 2), ones((2, 3), 0), ones((2, 0), 0)],
    scaling=Scaling("8 of each row of n x n", 2, lambda d, n: call(d(n, n), min(n, 8))),
)
