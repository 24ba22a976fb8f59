"""The proof of `embedding`."""

from collections.abc import Iterator

import numpy as np

from .._base.dtypes import INTEGERS
from .._proofs.arguments import call, ones
from .._proofs.draw import INF, NAN, SINGLE, array, put
from .._proofs.precision import Precision
from .._proofs.proof import Example, Proof, Sample, Scaling, typical
from .._proofs.verdict import Expected, Host


def _expected(p: Precision, ids: Host, table: Host) -> Expected:
    inside = np.asarray((ids >= 0) & (ids < len(table)))
    rows = table[np.where(inside, ids, 0).astype(np.intp)]
    value = np.where(inside[..., None], p.widen(rows), np.nan)
    return Expected(value, np.where(np.abs(value) < p.tiny, np.abs(value), 0), p.dtype)


def _samples() -> Iterator[Sample]:
    yield from typical(lambda d, n, w: call(d.ids(2 * n, n), d(2 * n, w)), large=(1024, 576))
    for kind in INTEGERS:
        yield Sample(
            f"{kind} ids", lambda d, n, w, t=kind: call(d.ids(12, n, dtype=t), d(12, w)), SINGLE
        )
    for kind in ("int8", "uint8"):
        yield Sample(
            f"more rows than {kind} counts",
            lambda d, n, w, t=kind: call(put(d.ids(128, n, dtype=t), 0, 127), d(300, w)),
            SINGLE,
        )
    yield Sample("a batch", lambda d, n, w: call(d.ids(12, 2, n), d(12, w)), SINGLE)
    yield Sample("one id", lambda d, n, w: call(d.ids(12), d(12, w)), SINGLE)
    yield Sample(
        "NaN and infinity in the table",
        lambda d, n, w: call(d.ids(12, n), put(put(d(12, w), 0, NAN), np.s_[1::2, 0], INF)),
    )


def _examples() -> Iterator[Example]:
    table = array([[1, 2], [3, 4]])
    yield Example(
        "uint8 ids are not a mask", call(array([1, 0], "uint8"), table), table[::-1], exact=True
    )
    for ids in (array([0]), np.array([True]), [0.5]):
        yield Example("ids must be integers", call(ids, table), raises=TypeError, mentions="ids")
    bad = [(2, "int32"), (-1, "int32"), (-2, "int8"), (255, "uint8"), (2**32 - 1, "uint32")]
    for value, dtype in [*bad, (2**32, "int64"), (2**64 - 1, "uint64")]:
        given = call(np.array([1, value], dtype), table)
        yield Example("an id outside the table", given, [[3, 4], [NAN, NAN]], raises=IndexError)


_IDS = np.zeros(2, np.int32)

EMBEDDING = Proof(
    expected=_expected,
    cases=[*_samples()],
    gradients={
        "the gradients of a repeated id add up": lambda d, n, w: call(d.ids(2, n), d(2 * n, w))
    },
    examples=[*_examples()],
    bad_inputs=[ones(_IDS, (3,)), ones(_IDS, (3, 2, 2))],
    empty_inputs=[ones(np.zeros((2, 0), np.int32), (3, 2)), ones(_IDS, (3, 0))],
    scaling=Scaling(
        "n rows of width n", 2, lambda d, n: call(np.arange(n, dtype=np.int32), d(n, n))
    ),
)
