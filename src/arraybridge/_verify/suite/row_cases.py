"""Cases for the operations that take one array of rows: softmax, norms, activations and rope.

A builder gets a `Draw` ``d``, a count of rows ``n`` and a width ``w``. The suite raises ``n`` to
reach a kernel's thresholds, and lowers both to shrink a failure. Most cases share one shape, since
some libraries compile for each.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .case import SINGLE, WIDE, Arguments, Builder, Numeric, call, family, typical
from .draw import Draw, put

NAN, INF = float("nan"), float("inf")


def _values(op: str, around: Any) -> Iterator[Numeric]:
    """What every row operation must survive. ``around(d, x)`` completes the call."""

    def of(values: Any) -> Builder:
        return lambda d, n, w: around(d, values(d, n, w))

    add = family(op)
    yield from typical(op, of(lambda d, n, w: d(n, w, scale=3)), large=(512, 1536))
    yield from add("large values", of(lambda d, n, w: d.within(1e15, n, w)))
    yield from add("largest values", of(lambda d, n, w: d.within(INF, n, w)), WIDE)
    yield from add("small values", of(lambda d, n, w: d(n, w, scale=1e-3)))
    yield from add("zeros", of(lambda d, n, w: d.full(0, n, w)), SINGLE)
    yield from add("one outlier", of(lambda d, n, w: put(d(n, w), np.s_[:, 0], 24000)))
    yield from add("NaN", of(lambda d, n, w: put(d(n, w), (0, -1), NAN)))
    yield from add("NaN with its sign set", of(lambda d, n, w: put(d(n, w), (-1, 0), -NAN)), WIDE)
    yield from add(
        "rows of unlike scale", of(lambda d, n, w: d(n, w, scale=np.logspace(-4, 4, n)[:, None]))
    )
    yield from add("narrow rows", of(lambda d, n, w: d(n, w, scale=3)), SINGLE, size=(19, 2))
    yield from add("long rows", of(lambda d, n, w: d(n, w, mean=1)), size=(2, 3074))


def _softmax(op: str) -> Iterator[Numeric]:
    def masked(d: Draw, n: int, w: int, hidden: float) -> Arguments:
        where = put(d.mask(n, w), 0, False)
        return call(put(d(n, w), ~where, hidden), where=where)

    add = family(op)
    yield from _values(op, lambda d, x: call(x))
    yield from add("far above zero", lambda d, n, w: call(d(n, w, scale=3, mean=1000)))
    yield from add("far below zero", lambda d, n, w: call(d(n, w, scale=3, mean=-1000)))
    yield from add("any finite values", lambda d, n, w: call(d.within(INF, n, w)))
    yield from add("wide spread", lambda d, n, w: call(d(n, w, scale=40)), WIDE)
    yield from add("plus infinity", lambda d, n, w: call(put(d(n, w), (0, -1), INF)))
    yield from add("minus infinity", lambda d, n, w: call(put(d(n, w), np.s_[:, 0], -INF)))
    yield from add("a row of minus infinity", lambda d, n, w: call(put(d(n, w), 0, -INF)))
    yield from add("hidden NaN", lambda d, n, w: masked(d, n, w, NAN))
    yield from add("hidden infinity", lambda d, n, w: masked(d, n, w, INF), SINGLE)
    yield from add("hidden maximum", lambda d, n, w: masked(d, n, w, 6e4), SINGLE)
    yield from add(
        "masked and far below zero",
        lambda d, n, w: call(d(n, w, scale=1e29, mean=-1e30), where=d.mask(n, w)),
        WIDE,
    )
    yield from add(
        "only minus infinity visible",
        lambda d, n, w: call(put(d(n, w), 0, -INF), where=put(d.mask(n, w), (0, 0), True)),
        SINGLE,
    )
    yield from add("mask of columns", lambda d, n, w: call(d(n, w), where=d.mask(w)), SINGLE)
    yield from add("mask of rows", lambda d, n, w: call(d(n, w), where=d.mask(n, 1)), SINGLE)
    yield from add("first axis", lambda d, n, w: call(d(n, w, scale=3), 0))
    yield from add(
        "first axis masked", lambda d, n, w: call(d(n, w), 0, where=d.mask(n, w)), SINGLE
    )
    for axis in (1, (0, 2), (-1, 1)):
        yield from add(f"axis {axis}", lambda d, n, w, a=axis: call(d(n, 3, w), a), SINGLE)
    yield from add("one value", lambda d, n, w: call(d(n, 1)), SINGLE)
    for name, build in {
        "a vocabulary": lambda d, n, w: call(d(n, w, scale=3)),
        "a vocabulary down the first axis": lambda d, n, w: call(d(w, n, scale=3), 0),
    }.items():
        yield from add(name, build, SINGLE, size=(2, 49152), large=True)


def _norm(op: str, parameters: int) -> Iterator[Numeric]:
    def affine(d: Draw, x: Any, **options: Any) -> Arguments:
        return call(x, *(d(x.shape[-1]) for _ in range(parameters)), **options)

    add = family(op)
    yield from _values(op, affine)
    yield from add("no weight", lambda d, n, w: call(d(n, w, scale=3)))
    yield from add("weight alone", lambda d, n, w: call(d(n, w), d(w)), SINGLE)
    yield from add("large eps", lambda d, n, w: call(d(n, w), eps=0.5), SINGLE)
    yield from add("zeros with no eps", lambda d, n, w: call(put(d(n, w), 0, 0), eps=0.0))
    yield from add("tiny with no eps", lambda d, n, w: call(d(n, w, scale=1e-25), eps=0.0), WIDE)
    yield from add("tiny", lambda d, n, w: call(d(n, w, scale=1e-25)), WIDE)
    yield from add("NaN weight", lambda d, n, w: call(d(n, w), put(d(w), 0, NAN)), SINGLE)
    yield from add("one row", lambda d, n, w: affine(d, d(n * w)), SINGLE)
    yield from add("three axes", lambda d, n, w: affine(d, d(n, 3, w)), SINGLE)
    yield from add("one value", lambda d, n, w: call(d(n, 1)), SINGLE)
    yield from add(
        "half weight", lambda d, n, w: call(d(n, w), d(w, dtype="bfloat16", mean=1)), SINGLE
    )


def _layer_norm() -> Iterator[Numeric]:
    def constant(d: Draw, n: int, w: int) -> Any:
        return d.full(d.within(1e15, n, 1), n, w)

    add = family("layer_norm")
    yield from _norm("layer_norm", 2)
    yield from add("bias alone", lambda d, n, w: call(d(n, w), None, d(w)), SINGLE)
    yield from add("mean of 100", lambda d, n, w: call(d(n, w, mean=100)))
    yield from add("mean of 40,000", lambda d, n, w: call(d(n, w, mean=4e4)), WIDE)
    yield from add("long rows with a mean", lambda d, n, w: call(d(n, w, mean=1e3)), size=(2, 3074))
    yield from add("constant rows", lambda d, n, w: call(constant(d, n, w), d(w), d(w)))
    yield from add("constant rows with no eps", lambda d, n, w: call(constant(d, n, w), eps=0.0))


def _activation(op: str, prefix: str = "", **options: Any) -> Iterator[Numeric]:
    def sweep(d: Draw, n: int, w: int, limit: float) -> Arguments:
        return call(d.full(np.linspace(-limit, limit, n * w).reshape(n, w), n, w), **options)

    add = family(op)
    for case in (
        *_values(op, lambda d, x: call(x, **options)),
        *add("from -10 to 10", lambda d, n, w: sweep(d, n, w, 10), size=(2, 3074)),
        *add("from -800 to 800", lambda d, n, w: sweep(d, n, w, 800), WIDE, size=(2, 3074)),
        *add("no axes", lambda d, n, w: call(d(), **options), SINGLE),
    ):
        yield case.renamed(prefix + case.name) if prefix else case


def _rope() -> Iterator[Numeric]:
    def steps(count: int, start: int = 0) -> Any:
        return np.arange(start, start + count, dtype=np.int32)

    add = family("rope")
    for case in _values("rope", lambda d, x: call(x[None], steps(len(x)))):
        if case.name != "largest values":  # a turn can carry those past the dtype's range
            yield case.resized(2048, 128) if case.bench == "large" else case
    yield from add("interleaved", lambda d, n, w: call(d(1, n, w), steps(n), interleaved=True))
    yield from add("another base", lambda d, n, w: call(d(1, n, w), steps(n), base=1e5), SINGLE)
    yield from add("late positions", lambda d, n, w: call(d(1, n, w), steps(n, 70001)))
    yield from add("negative positions", lambda d, n, w: call(d(1, n, w), steps(n, -3)), SINGLE)
    yield from add(
        "fractional positions",
        lambda d, n, w: call(d(1, n, w), d(n, scale=100, mean=3000, dtype="float32")),
    )
    for kind in ("uint8", "int64"):
        yield from add(
            f"{kind} positions",
            lambda d, n, w, t=kind: call(d(1, n, w), d.ids(256, n, dtype=t)),
            SINGLE,
        )
    yield from add("heads", lambda d, n, w: call(d(2, 2, n, w), steps(n)), SINGLE)
    yield from add(
        "positions for each sequence",
        lambda d, n, w: call(d(2, 2, n, w), d.ids(50, 2, 1, n)),
        SINGLE,
    )


def row_cases() -> Iterator[Numeric]:
    yield from _softmax("softmax")
    yield from _softmax("log_softmax")
    yield from _layer_norm()
    yield from _norm("rms_norm", 1)
    yield from _activation("gelu")
    yield from _activation("gelu", "tanh form, ", approximate=True)
    yield from _activation("silu")
    yield from _rope()
