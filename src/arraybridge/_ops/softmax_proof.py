"""The proofs of `softmax` and `log_softmax`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from .._proofs.arguments import Arguments, call, ones
from .._proofs.draw import INF, NAN, SINGLE, WIDE, Draw, array, put
from .._proofs.precision import Precision, growth
from .._proofs.proof import Example, Proof, Sample
from .._proofs.rows import EMPTY_ROWS, row_samples
from .._proofs.verdict import Expected, Host

Axis = int | tuple[int, ...]


def _shifted(
    x: Host, axis: Axis, where: Host | None, p: Precision
) -> tuple[Host, Host, Host, float]:
    """Return what is hidden, x less its maximum, the sum of exponentials and its roundings."""
    hidden = np.broadcast_to(False if where is None else ~where, x.shape)
    wide = np.where(hidden, -np.inf, p.widen(x))
    shifted = np.where(hidden, -np.inf, wide - wide.max(axis, keepdims=True, initial=-np.inf))
    total = np.exp(shifted).sum(axis, keepdims=True)
    return hidden, shifted, total, 32 + growth(x.size // max(total.size, 1))


def _softmax(p: Precision, x: Host, axis: Axis = -1, *, where: Host | None = None) -> Expected:
    hidden, shifted, total, roundings = _shifted(x, axis, where, p)
    value = np.where(hidden, 0, np.exp(shifted) / total)
    # The exponential turns the rounding of its argument into a relative error.
    error = p.u * (roundings + 4 * np.minimum(-shifted, 1000)) * value + p.u**2
    # In a row that is NaN, the hidden entries may be NaN too.
    return p.expected(value, error, outside=hidden & np.isnan(total), exact=hidden)


def _log_softmax(p: Precision, x: Host, axis: Axis = -1, *, where: Host | None = None) -> Expected:
    hidden, shifted, total, roundings = _shifted(x, axis, where, p)
    value = np.where(hidden, -np.inf, shifted - np.log(total))
    error = p.u * roundings + p.u * 4 * np.abs(value)
    return p.expected(value, error, outside=hidden & np.isnan(total))


def _masked(d: Draw, n: int, w: int, hidden: float = NAN) -> Arguments:
    where = put(d.mask(n, w), -1, False)
    return call(put(d(n, w), ~where, hidden), where=where)


def _samples() -> Iterator[Sample]:
    yield from row_samples(lambda d, x: call(x))
    yield Sample("far above zero", lambda d, n, w: call(d(n, w, scale=3, mean=1000)))
    yield Sample("far below zero", lambda d, n, w: call(d(n, w, scale=3, mean=-1000)))
    yield Sample("any finite values", lambda d, n, w: call(d.within(INF, n, w)))
    yield Sample("wide spread", lambda d, n, w: call(d(n, w, scale=40)), WIDE)
    yield Sample("plus infinity", lambda d, n, w: call(put(d(n, w), (0, -1), INF)))
    yield Sample("minus infinity", lambda d, n, w: call(put(d(n, w), np.s_[:, 0], -INF)))
    yield Sample("a row of minus infinity", lambda d, n, w: call(put(d(n, w), 0, -INF)))
    yield Sample("hidden NaN", _masked, vary=("layouts",))
    yield Sample("hidden infinity", partial(_masked, hidden=INF))
    yield Sample("hidden maximum", partial(_masked, hidden=6e4), SINGLE)
    yield Sample(
        "masked heads",
        lambda d, n, w: call(d(2, 2, n, w), where=d.mask(2, 2, n, w)),
        SINGLE,
        vary=("layouts", "sizes"),
    )
    yield Sample(
        "masked and far below zero",
        lambda d, n, w: call(d(n, w, scale=1e29, mean=-1e30), where=d.mask(n, w)),
        WIDE,
    )
    yield Sample(
        "only minus infinity visible",
        lambda d, n, w: call(put(d(n, w), 0, -INF), where=put(d.mask(n, w), (0, 0), True)),
    )
    yield Sample("mask of columns", lambda d, n, w: call(d(n, w), where=d.mask(w)), SINGLE)
    yield Sample("mask of rows", lambda d, n, w: call(d(n, w), where=d.mask(n, 1)), SINGLE)
    yield Sample("first axis", lambda d, n, w: call(d(n, w, scale=3), 0))
    yield Sample("first axis masked", lambda d, n, w: call(d(n, w), 0, where=d.mask(n, w)), SINGLE)
    for axis in (1, (0, 2), (-1, 1)):
        yield Sample(f"axis {axis}", lambda d, n, w, a=axis: call(d(n, 3, w), a), SINGLE)
    yield Sample("one value", lambda d, n, w: call(d(n, 1)), SINGLE)
    for name, build in {
        "a vocabulary": lambda d, n, w: call(d(n, w, scale=3)),
        "a vocabulary down the first axis": lambda d, n, w: call(d(w, n, scale=3), 0),
    }.items():
        yield Sample(name, build, SINGLE, size=(2, 49152), large=True)


SOFTMAX = Proof(
    expected=_softmax,
    cases=[*_samples()],
    gradients={
        "hidden entries have no gradient": _masked,
        "the gradient of large scores": lambda d, n, w: call(d(n, w, scale=3, mean=1e4)),
    },
    examples=[
        Example("equal large scores", call(array([1000, 1000])), [0.5, 0.5]),
        Example(
            "seventy thousand float16 zeros",
            call(np.zeros(70000, np.float16)),
            np.full(70000, 1 / 70000, np.float16),
            exact=True,
        ),
        Example(
            "a list mask stays boolean",
            call(array([3, 4]), where=[False, True]),
            [0, 1],
            exact=True,
        ),
        Example("int8 does not wrap", call(array([-100, 100], "int8")), [0, 1]),
    ],
    bad_inputs=[
        *(call(np.ones((2, 3), np.float32), axis) for axis in (2, -3, (0, 0), (1, -1))),
        *(ones((2, 3), where=np.ones(shape, bool)) for shape in ((2,), (4, 2, 3))),
    ],
    empty_inputs=EMPTY_ROWS,
)

LOG_SOFTMAX = replace(
    SOFTMAX,
    expected=_log_softmax,
    examples=[Example("equal huge scores", call(array([1e8, 1e8])), [-0.693147] * 2)],
)
