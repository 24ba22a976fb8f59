"""Cross a case with memory layouts, with special values and with a kernel's thresholds."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

import ml_dtypes
import numpy as np

from ..._base.dtypes import FLOATS
from ..._proofs.arguments import Arguments, Builder
from ..._proofs.draw import INF, NAN, Draw, put
from ..._proofs.expect import proof_of
from .case import Case, OperationCase
from .layouts import LAYOUTS

_LAYOUTS = {"float32": LAYOUTS, "float16": ("transposed", "unaligned", "byte-swapped")}


def layouts(case: OperationCase) -> Iterator[OperationCase]:
    """Lay the first argument out apart from the rest, since a kernel may check only one."""
    values = case.arguments().values()
    arrays = {i: x for i, x in enumerate(values) if isinstance(x, np.ndarray)}
    first, *others = arrays
    variants = [
        (layout, part, positions)
        for layout in _LAYOUTS.get(case.dtype, ())
        for part, positions in (("input", [first]), ("other arrays", others))
        if positions
    ]
    # Masks are often views that repeat along some axes, and kernels treat each pattern apart.
    variants += [
        (f"broadcast along {' '.join(map(str, axes))}", "in the mask", [i])
        for i, x in arrays.items()
        if x.dtype == bool and case.dtype == "float32"
        for count in range(x.ndim)
        for axes in combinations(range(x.ndim), count + 1)
    ]
    for layout, part, positions in variants:
        renamed = case.renamed(f"{case.name}, {layout} {part}")
        yield replace(renamed, layout=layout, laid_out=positions, both_sides=False)


def _spoiled(build: Builder, position: int, value: float, d: Draw, n: int, w: int) -> Arguments:
    def spoil(i: int, x: np.ndarray) -> np.ndarray:
        return put(x, tuple(d.rng.integers(x.shape)), value) if i == position else x

    return build(d, n, w).map(spoil)


def special_values(case: OperationCase) -> Iterator[OperationCase]:
    """Put one special value into one floating operand at a time."""
    host, proof = case.arguments(), proof_of(case.operation)
    names = [*case.operation.positional, *map(str, range(len(host.args)))][: len(host.args)]
    for i, (name, x) in enumerate(zip([*names, *host.kwargs], host.values(), strict=True)):
        if not isinstance(x, np.ndarray) or x.dtype.name not in FLOATS:
            continue
        values = {"NaN": NAN, "+inf": INF} | ({} if i else {"-inf": -INF})
        # A body that is its own reference has not promised to keep its steps from overflowing.
        if (proof.expected or proof.reference) and x.dtype != np.float16:
            values["a huge value"] = float(ml_dtypes.finfo(x.dtype).max) / 4
        for label, value in values.items():
            build = partial(_spoiled, case.build, i, value)
            yield replace(
                case.renamed(f"{case.name}, {label} in {name}"), build=build, both_sides=False
            )


def _counts(case: OperationCase) -> np.ndarray:
    args, kwargs = case.arguments()
    return np.array(proof_of(case.operation).counts(*args, **kwargs))


def around(thresholds: Iterable[int], given: Iterable[Case]) -> Iterator[OperationCase]:
    """Resize cases to meet a kernel's thresholds.

    Typical calls go just below and above each. A kernel may decline everything small, so every
    other case is repeated above the lowest, and in float32 above the highest too.
    """
    limits = sorted({int(limit) for limit in thresholds if limit > 0})
    for case in given if limits else ():
        if not isinstance(case, OperationCase) or case.large:
            continue
        count, width = case.size
        width += 96 if 16 < width < 100 else 0
        each = _counts(case.resized(2, width)) - _counts(case.resized(1, width))
        if case.both_sides:
            sides = [(limit, side) for limit in limits for side in ("below", "above")]
        else:
            chosen = {limits[0], limits[-1] if case.dtype == "float32" else limits[0]}
            sides = [(limit, "above") for limit in sorted(chosen) if _counts(case).min() <= limit]
        for limit, side in sides if each.all() else ():
            if count := limit // each.min() + 1 if side == "above" else (limit - 1) // each.max():
                resized = case.renamed(f"{case.name}, {side} {limit}").resized(int(count), width)
                yield replace(resized, large=limit > 1 << 14)
