"""Samples for any operation whose first operand is an array of rows."""

from collections.abc import Callable, Iterator

import numpy as np

from .._base.dtypes import FLOATS
from .arguments import Arguments, Builder, ones
from .draw import INF, NAN, SINGLE, WIDE, Draw, put
from .proof import Sample, typical
from .verdict import Host

EMPTY_ROWS = (ones((2, 0)), ones((0, 3)))


def row_samples(around: Callable[[Draw, Host], Arguments]) -> Iterator[Sample]:
    """What every row operation must survive. ``around(d, x)`` completes the call."""

    def of(values: Callable[[Draw, int, int], Host]) -> Builder:
        return lambda d, n, w: around(d, values(d, n, w))

    yield from typical(of(lambda d, n, w: d(n, w, scale=3)))
    yield Sample("large values", of(lambda d, n, w: d.within(1e15, n, w)))
    yield Sample("largest values", of(lambda d, n, w: d.within(INF, n, w)), FLOATS[1:])
    yield Sample("small values", of(lambda d, n, w: d(n, w, scale=1e-3)))
    yield Sample("zeros", of(lambda d, n, w: d.full(0, n, w)), SINGLE)
    yield Sample("one outlier", of(lambda d, n, w: put(d(n, w), np.s_[:, 0], 24000)))
    yield Sample("NaN", of(lambda d, n, w: put(d(n, w), (0, -1), NAN)))
    yield Sample("NaN with its sign set", of(lambda d, n, w: put(d(n, w), (-1, 0), -NAN)), WIDE)
    yield Sample(
        "rows of unlike scale", of(lambda d, n, w: d(n, w, scale=np.logspace(-4, 4, n)[:, None]))
    )
    yield Sample(
        "long constant rows", of(lambda d, n, w: d.full(0.1, n, w)), SINGLE, size=(2, 3074)
    )
    yield Sample("narrow rows", of(lambda d, n, w: d(n, w, scale=3)), SINGLE, size=(19, 2))
    yield Sample("long rows", of(lambda d, n, w: d(n, w, mean=1)), size=(2, 3074))
