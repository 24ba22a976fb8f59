"""Cases for the matrix products, the table look-up and attention.

For `linear` and `quantized_linear`, ``n`` counts outputs, so that it is the weight that grows to a
kernel's thresholds. For `attention` it counts queries.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._base.dtypes import INTEGERS
from .case import SINGLE, WIDE, Arguments, Builder, Numeric, call, family, typical
from .draw import Draw, put

NAN, INF = float("nan"), float("inf")


def _matmul() -> Iterator[Numeric]:
    def plain(d: Draw, n: int, w: int) -> Arguments:
        return call(d(n, w), d(w, min(n, w)))

    def small(d: Draw, *shape: int) -> Any:
        return d.ids(11, *shape, dtype=d.dtype.name)

    add = family("matmul")
    yield from typical("matmul", plain, large=(512, 576))
    yield from add("short sums", plain, size=(6, 3))
    yield from add("long sums", plain, size=(3, 3072))
    yield from add(
        "long sums of one sign",
        lambda d, n, w: call(d(n, w, mean=2), d(w, 3, mean=2)),
        size=(3, 3072),
    )
    yield from add("large values", lambda d, n, w: call(d.within(1e15, n, w), d(w, 6)), WIDE)
    yield from add(
        "large terms that cancel",
        lambda d, n, w: call(d.full(300, n, w), d.full(np.resize([[300], [-300]], (w, 1)), w, 6)),
    )
    yield from add(
        "NaN", lambda d, n, w: call(put(d(n, w), (0, 0), NAN), put(d(w, 6), (-1, -1), NAN))
    )
    yield from add(
        "NaN times zero", lambda d, n, w: call(d.full(0, n, w), put(d(w, 6), (0, 0), NAN)), SINGLE
    )
    shapes: dict[str, Builder] = {
        "matrix by vector": lambda d, n, w: call(d(n, w), d(w)),
        "vector by matrix": lambda d, n, w: call(d(w), d(w, n)),
        "vector by vector": lambda d, n, w: call(d(w), d(w)),
        "stack by matrix": lambda d, n, w: call(d(2, n, w), d(w, 6)),
        "matrix by stack": lambda d, n, w: call(d(n, w), d(2, w, 6)),
        "vector by stack": lambda d, n, w: call(d(w), d(2, w, n)),
        "stacks that broadcast": lambda d, n, w: call(d(2, 1, n, w), d(3, w, 6)),
    }
    for name, build in shapes.items():
        yield from add(name, build, ("float16", "float32", "int32"))
    yield from add("small integers", lambda d, n, w: call(small(d, n, w), small(d, w, 6)), INTEGERS)
    yield from add("integers that wrap", plain, INTEGERS)
    yield from add("complex", plain, ("complex64", "complex128"))
    for dtype, left, right in (
        ("float64", "float32", "float64"),
        ("float32", "float16", "float32"),
        ("float32", "bfloat16", "float16"),
        ("int16", "int8", "uint8"),
    ):
        yield from add(
            f"{left} by {right}",
            lambda d, n, w, a=left, b=right: call(d(n, w, dtype=a), d(w, 6, dtype=b)),
            (dtype,),
        )
    yield from add("integers by floats", lambda d, n, w: call(d.ids(9, n, w), d(w, 6)))


def _linear() -> Iterator[Numeric]:
    def rows(*leading: int, weight: str | None = None, out_in: bool = False) -> Builder:
        def build(d: Draw, n: int, w: int) -> Arguments:
            matrix = d(n, w, dtype=weight).T if out_in else d(w, n, dtype=weight)
            return call(d(*leading, w), matrix, d(n))

        return build

    add = family("linear")
    yield from typical("linear", rows(4), large=(1536, 576))
    yield from add("no bias", lambda d, n, w: call(d(4, w), d(w, n)))
    yield from add("short sums", rows(4), size=(6, 3))
    yield from add("long sums", rows(3), size=(3, 3072))
    yield from add("square weight", lambda d, n, w: call(d(4, w), d(w, w), d(w)), SINGLE)
    yield from add("a vector", rows(), SINGLE)
    yield from add("leading axes", rows(2, 3), ("float16", "float32"))
    for out_in in (False, True):
        order = "out_in" if out_in else "in_out"
        for count in (1, 7, 16, 35):
            name = f"{count} rows, {order}"
            yield from add(name, rows(count, out_in=out_in), WIDE, size=(7, 67))
        for half in ("float16", "bfloat16"):
            for count in (1, 7, 35):
                build = rows(count, weight=half, out_in=out_in)
                yield from add(f"{count} rows, {order}, {half} weight", build, SINGLE, size=(7, 67))
    yield from add("half weight", rows(4, weight="bfloat16"), ("float64",))
    yield from add(
        "subnormal half weight",
        lambda d, n, w: call(d(4, w), d(w, n, scale=1e-6, dtype="float16")),
        SINGLE,
    )
    for half in ("float16", "bfloat16"):
        yield from add(
            f"NaN in a {half} weight",
            lambda d, n, w, t=half: call(d(4, w), put(d(w, n, dtype=t), (-1, 0), NAN)),
            SINGLE,
        )
    yield from add(
        "NaN", lambda d, n, w: call(put(d(4, w), (1, -1), NAN), d(w, n), put(d(n), 0, NAN))
    )
    yield from add(
        "NaN times zero", lambda d, n, w: call(d.full(0, 4, w), put(d(w, n), (0, 0), NAN)), SINGLE
    )
    yield from add(
        "one outlier", lambda d, n, w: call(put(d(4, w), np.s_[:, 0], 9e3), d(w, n), d(n))
    )
    yield from add(
        "a bias that cancels",
        lambda d, n, w: call(d(4, w, scale=0.1, mean=1), d.full(1, w, n), d.full(-w, n)),
    )


def _quantized_linear() -> Iterator[Numeric]:
    def rows(
        bits: int, *leading: int, bias: bool = True, nan: bool = False, scale: str = "float32"
    ) -> Builder:
        def build(d: Draw, n: int, w: int) -> Arguments:
            group = 64 if bits == 8 else 32
            groups = -(-w // group)
            top = 2 ** (bits - 1)
            codes: Any = put(d.ids(2 * top, n, groups * group) - top, np.s_[:, w:], 0).astype(
                np.int8
            )
            if bits == 4:
                halves = (codes + 8).astype(np.uint8).reshape(n, groups, 2, 16)
                codes = (halves[:, :, 0] + 16 * halves[:, :, 1]).reshape(n, groups * 16)
            x = d(*leading, w)
            scales = d(n, groups, scale=1 / top, dtype=scale)
            return call(put(x, (0, -1), NAN) if nan else x, codes, scales, d(n) if bias else None)

        return build

    add = family("quantized_linear")
    for bits in (8, 4):
        for case in (
            *typical("quantized_linear", rows(bits, 1), large=(1536, 576), size=(6, 128)),
            *add("a part group", rows(bits, 4), size=(7, 67)),
            *add("no bias", rows(bits, 4, bias=False), SINGLE, size=(7, 67)),
            *add("NaN", rows(bits, 4, nan=True), SINGLE, size=(7, 67)),
            *add("half scales", rows(bits, 4, scale="float16"), SINGLE, size=(7, 67)),
            *add("many rows", rows(bits, 5, 7), SINGLE, size=(7, 67)),
            *add("long sums", rows(bits), SINGLE, size=(3, 3072)),
        ):
            yield case.renamed(f"{bits} bits, {case.name}", bench=case.bench)


def _embedding() -> Iterator[Numeric]:
    add = family("embedding")
    yield from typical(
        "embedding", lambda d, n, w: call(d.ids(2 * n, n), d(2 * n, w)), large=(1024, 576)
    )
    for kind in INTEGERS:
        yield from add(
            f"{kind} ids", lambda d, n, w, t=kind: call(d.ids(12, n, dtype=t), d(12, w)), SINGLE
        )
    for kind in ("int8", "uint8"):
        yield from add(
            f"more rows than {kind} counts",
            lambda d, n, w, t=kind: call(put(d.ids(128, n, dtype=t), 0, 127), d(300, w)),
            SINGLE,
        )
    yield from add("a batch", lambda d, n, w: call(d.ids(12, 2, n), d(12, w)), SINGLE)
    yield from add("one id", lambda d, n, w: call(d.ids(12), d(12, w)), SINGLE)
    yield from add(
        "NaN and infinity in the table",
        lambda d, n, w: call(d.ids(12, n), put(put(d(12, w), 0, NAN), np.s_[1::2, 0], INF)),
    )


def _attention() -> Iterator[Numeric]:
    def heads(d: Draw, n: int, w: int, keys: int = 0, scale: float = 1) -> list[Any]:
        """Four query heads over two key heads, with a few more keys than queries."""
        keys = keys or min(n + 3, 131)
        return [d(1, 4, n, w, scale=scale), d(1, 2, keys, w, scale=scale), d(1, 2, keys, w)]

    def masked(*shape: Any, causal: bool = False) -> Builder:
        def build(d: Draw, n: int, w: int) -> Arguments:
            q, k, v = heads(d, n, w)
            sizes = [{"S": n, "T": k.shape[-2]}.get(size, size) for size in shape]
            mask = d.mask(*sizes)
            return call(
                q, k, v, mask=put(mask, 0, False) if len(shape) == 2 else mask, causal=causal
            )

        return build

    def spoiled(which: int, value: float, hide: bool = False, causal: bool = False) -> Builder:
        """Put ``value`` in the last query, key or value of the first head."""

        def build(d: Draw, n: int, w: int) -> Arguments:
            arrays = heads(d, n, w)
            arrays[which] = put(arrays[which], (0, 0, -1, 0), value)
            mask = put(d.mask(n, arrays[1].shape[-2]), np.s_[:, -1], False) if hide else None
            return call(*arrays, mask=mask, causal=causal)

        return build

    def seen_by_some(d: Draw, n: int, w: int) -> Arguments:
        q, k, v = heads(d, n, w)
        mask = put(d.mask(n, k.shape[-2]), np.s_[::2, :2], False)
        return call(q, put(k, (0, 0, 0, 0), NAN), put(v, (0, 1, 1, 0), NAN), mask=mask)

    def blind(d: Draw, n: int, w: int) -> Arguments:
        q, k, v = heads(d, n, w)
        return call(put(q, np.s_[:, :, 0], NAN), k, v, mask=put(d.mask(n, k.shape[-2]), 0, False))

    def far_below(d: Draw, n: int, w: int) -> Arguments:
        q, k, v = heads(d, n, w, scale=1e6)
        return call(np.abs(q), -np.abs(k), v, mask=d.mask(n, k.shape[-2]))

    add = family("attention")
    yield from typical(
        "attention",
        lambda d, n, w: call(*heads(d, n, w, min(n, 512)), causal=True),
        large=(512, 64),
    )
    yield from add("no mask", lambda d, n, w: call(*heads(d, n, w)))
    yield from add("causal with earlier keys", lambda d, n, w: call(*heads(d, n, w), causal=True))
    yield from add("a scale", lambda d, n, w: call(*heads(d, n, w), scale=0.5), SINGLE)
    yield from add(
        "a negative scale", lambda d, n, w: call(*heads(d, n, w), scale=-0.3, causal=True), SINGLE
    )
    yield from add(
        "a zero scale", lambda d, n, w: call(*heads(d, n, w), scale=0.0, causal=True), SINGLE
    )
    yield from add("large scores", lambda d, n, w: call(*heads(d, n, w, scale=10)))
    yield from add("scores past float16", lambda d, n, w: call(*heads(d, n, w, scale=300)))
    yield from add("huge scores", lambda d, n, w: call(*heads(d, n, w, scale=1e14)), WIDE)
    yield from add("masked scores far below zero", far_below, WIDE)
    yield from add("a query that sees nothing", masked("S", "T"))
    yield from add("a NaN query that sees nothing", blind, SINGLE)
    yield from add("mask and causal", masked("S", "T", causal=True), SINGLE)
    yield from add("mask of keys", masked(1, 1, 1, "T"), SINGLE)
    yield from add("mask for each head", masked(1, 4, "S", "T"), SINGLE)
    yield from add("NaN seen by some queries", seen_by_some, SINGLE)
    for which, part in enumerate(("query", "key", "value")):
        yield from add(f"NaN {part}", spoiled(which, NAN), ("bfloat16", "float32"))
        yield from add(f"NaN {part} under causal", spoiled(which, NAN, causal=True), SINGLE)
    for which, part in ((1, "key"), (2, "value")):
        yield from add(f"hidden NaN {part}", spoiled(which, NAN, hide=True), SINGLE)
        yield from add(f"hidden infinite {part}", spoiled(which, INF, hide=True), SINGLE)
        yield from add(f"infinite {part} under causal", spoiled(which, INF, causal=True), SINGLE)
    yield from add(
        "more queries than keys",
        lambda d, n, w: call(*heads(d, n, w, min(max(n - 2, 1), 131)), causal=True),
        SINGLE,
    )
    yield from add(
        "one query, many keys",
        lambda d, n, w: call(d(n, 2, 1, w), d(n, 1, 300, w), d(n, 1, 300, w, mean=1), causal=True),
        size=(1, 16),
    )
    yield from add(
        "no batch, narrower values",
        lambda d, n, w: call(d(2, n, w), d(2, 5, w), d(2, 5, 3)),
        SINGLE,
    )


def product_cases() -> Iterator[Numeric]:
    yield from _matmul()
    yield from _linear()
    yield from _quantized_linear()
    yield from _embedding()
    yield from _attention()
