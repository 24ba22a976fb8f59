"""The proof of `cross_entropy`."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from .._proofs.arguments import Arguments, call, ones
from .._proofs.draw import INF, NAN, SINGLE, Draw, array, put
from .._proofs.precision import Precision, growth
from .._proofs.proof import Example, Proof, Sample
from .._proofs.rows import row_samples
from .._proofs.verdict import Expected, Host


def _expected(p: Precision, logits: Host, labels: Host, *, where: Host | None = None) -> Expected:
    x, classes = p.widen(logits), logits.shape[-1]
    hidden = np.broadcast_to(False if where is None else ~where, labels.shape)
    shifted = x - x.max(-1, keepdims=True, initial=-np.inf)
    chosen = np.arange(classes) == labels[..., None]
    value = np.log(np.exp(shifted).sum(-1)) - np.where(chosen, shifted, 0).sum(-1)
    value = np.where(hidden, 0, np.where(chosen.any(-1), value, np.nan))
    return p.expected(value, p.u * (32 + growth(classes) + 4 * np.abs(value)), exact=hidden)


def _labelled(d: Draw, x: Host, dtype: str = "int32") -> Arguments:
    return call(x, d.ids(x.shape[-1], *x.shape[:-1], dtype=dtype))


def _hidden(d: Draw, n: int, w: int, logit: float = NAN) -> Arguments:
    where = put(d.mask(n), -1, False)
    return call(put(d(n, w), ~where, logit), put(d.ids(w, n), ~where, -100), where=where)


def _samples() -> Iterator[Sample]:
    yield from row_samples(_labelled)
    yield Sample("far above zero", lambda d, n, w: _labelled(d, d(n, w, scale=3, mean=1000)))
    yield Sample(
        "half of the classes ruled out",
        lambda d, n, w: _labelled(d, put(d(n, w), np.s_[:, 1::2], -INF)),
    )
    yield Sample("hidden NaN", _hidden)
    yield Sample("hidden infinity", partial(_hidden, logit=INF), SINGLE)
    yield Sample(
        "a batch, with one mask",
        lambda d, n, w: call(d(2, n, w), d.ids(w, 2, n, dtype="int64"), where=d.mask(n)),
        SINGLE,
        vary=("layouts",),
    )
    yield Sample("one row", lambda d, n, w: _labelled(d, d(w)), SINGLE)
    yield Sample(
        "more classes than uint8 counts",
        lambda d, n, w: _labelled(d, d(n, w), "uint8"),
        SINGLE,
        size=(2, 300),
    )


def _examples() -> Iterator[Example]:
    logits = array([[0, 1000], [0, 1000]])
    for label, dtype in [(2, "int32"), (-1, "int32"), (-100, "int64"), (2**32, "int64")]:
        for where in (None, np.array([True, True])):
            given = call(logits, np.array([0, label], dtype), where=where)
            yield Example("a label outside the classes", given, [1000, NAN], raises=IndexError)
    yield Example("labels must be integers", ones((2, 3), (2,)), raises=TypeError, mentions="label")


_LABELS = np.zeros(2, np.int32)

CROSS_ENTROPY = Proof(
    expected=_expected,
    cases=[*_samples()],
    gradients={
        "hidden rows have no gradient": _hidden,
        "the gradient of large logits": lambda d, n, w: _labelled(d, d(n, w, scale=3, mean=1e4)),
    },
    examples=[*_examples()],
    bad_inputs=[
        *(ones(shape, _LABELS) for shape in ((), (2,), (3, 2), (1, 2), (2, 3, 4), (2, 0))),
        *(ones((2, 3), _LABELS, where=np.ones(shape, bool)) for shape in ((3,), (2, 1))),
    ],
    empty_inputs=[ones((0, 3), _LABELS[:0])],
)
