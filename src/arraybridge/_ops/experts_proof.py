"""The proof of `expert_linear`."""

from collections.abc import Iterator

import numpy as np

from .._proofs.arguments import Arguments, call, ones
from .._proofs.draw import NAN, SINGLE, Draw, array, put
from .._proofs.precision import Precision
from .._proofs.products import affine, double, flat
from .._proofs.proof import Example, Proof, Sample, Scaling, typical
from .._proofs.verdict import Expected, Host


def _expected(p: Precision, x: Host, weights: Host, experts: Host) -> Expected:
    """Each expert's rows are judged as `linear` judges them."""
    width, shape = weights.shape[2], (experts.size, weights.shape[2])
    value, bound, outside = np.full(shape, np.nan, p.wide), np.zeros(shape), np.zeros(shape, bool)

    def product(rows: Host, matrix: Host) -> Expected:
        return affine(rows, lambda s: double(matrix[:, s]), width, None, p, (len(rows), width))

    for expert, matrix in enumerate(weights):
        if (rows := experts.ravel() == expert).any():
            part = product(flat(x)[rows], matrix)
            value[rows], bound[rows], outside[rows] = part.value, part.bound, part.outside
    return Expected(value, bound, p.dtype, outside).viewed(
        lambda y: y.reshape(*experts.shape, width)
    )


def _plain(d: Draw, n: int, w: int, experts: int = 3) -> Arguments:
    return call(d(n, w), d(experts, w, w // 2 + 1), d.ids(experts, n))


def _unused_nan(d: Draw, n: int, w: int) -> Arguments:
    x, weights, experts = _plain(d, n, w).args
    return call(x, put(weights, np.s_[::2], NAN), np.ones_like(experts))


def _samples() -> Iterator[Sample]:
    yield from typical(_plain, large=(256, 512))
    yield Sample("NaN in the experts that are not chosen", _unused_nan, SINGLE)
    yield Sample("more experts than rows", lambda d, n, w: _plain(d, n, w, 9), SINGLE)
    yield Sample(
        "a batch of uint8 experts",
        lambda d, n, w: call(d(n, 2, w), d(3, w, 6), d.ids(3, n, 2, dtype="uint8")),
        SINGLE,
    )
    yield Sample("one row", lambda d, n, w: call(d(w), d(3, w, n), d.ids(3, dtype="int64")), SINGLE)
    for half in ("float16", "bfloat16"):
        yield Sample(
            f"{half} weights",
            lambda d, n, w, t=half: call(d(n, w), d(3, w, 20, dtype=t), d.ids(3, n)),
            SINGLE,
            vary=("layouts",) if half == "bfloat16" else (),
        )


def _examples() -> Iterator[Example]:
    x, weights = array([[1], [2]]), array([[[3]], [[4]]])
    for expert, dtype in [(2, "int32"), (-1, "int32"), (255, "uint8"), (2**32, "int64")]:
        given = call(x, weights, np.array([1, expert], dtype))
        yield Example("an expert outside the weights", given, [[4], [NAN]], raises=IndexError)


_EXPERTS = np.zeros(2, np.int32)

EXPERT_LINEAR = Proof(
    expected=_expected,
    cases=[*_samples()],
    gradients={"an expert that is not chosen has no gradient": _unused_nan},
    examples=[*_examples()],
    bad_inputs=[
        ones((2, 3), (3, 4), _EXPERTS),
        ones((2, 3), (2, 4, 3), _EXPERTS),
        ones((3, 3), (2, 3, 4), _EXPERTS),
        ones((2, 2, 3), (2, 3, 4), _EXPERTS),
    ],
    empty_inputs=[
        ones((0, 3), (2, 3, 4), _EXPERTS[:0]),
        ones((2, 0), (2, 0, 4), _EXPERTS),
        ones((2, 3), (2, 3, 0), _EXPERTS),
    ],
    scaling=Scaling(
        "n x n by 4 experts of n x n", 3, lambda d, n: call(d(n, n), d(4, n, n), d.ids(4, n))
    ),
)
