"""The one list of cases, and the further sizes that a target's kernels call for."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

from ..._base.dtypes import HALVES
from .case import Case, Numeric
from .layer_cases import layer_cases
from .layouts import LAYOUTS
from .product_cases import product_cases
from .row_cases import row_cases
from .rules import rules

_MEASURED = {"linear": 1, "quantized_linear": 1}
"""The argument whose count of values a threshold speaks of, where it is not the first."""

_MASKED = {"softmax": "hidden NaN", "log_softmax": "hidden NaN", "attention": "mask for each head"}
_KEPT = ("no mask",)


def _is_typical(case: Numeric) -> bool:
    return case.name.endswith("typical") and not case.name.startswith("tanh")


def _layouts(case: Numeric) -> Iterator[Numeric]:
    """Lay the first argument out apart from the rest, since a kernel may check only one."""
    masked = _MASKED.get(case.op) == case.name
    if not (_is_typical(case) or masked):
        return
    parts: dict[str, tuple[int, ...]] = {} if masked else {"input": (0,)}
    if len(case.arguments().arrays()) > 1:
        parts["other arrays"] = (1, 2, 3)
    few = {"float32": LAYOUTS, "float16": ("transposed", "unaligned", "byte-swapped")}
    for layout in few.get(case.dtype, ()):
        for part, positions in parts.items():
            name = f"{case.name}, {layout} {part}"
            yield replace(case.renamed(name), layout=layout, laid_out=positions)


def _signature(case: Numeric) -> str:
    """What a compiler specialises on."""
    return repr(case.arguments().map(lambda _, x: (x.shape, x.dtype)))


@cache
def _usual_signatures(op: str, dtype: str) -> set[str]:
    found = (case for case in cases() if (case.op, case.dtype) == (op, dtype))
    usual = (c for c in found if c.name.endswith("typical") or c.name in _KEPT)
    return {_signature(case) for case in usual if isinstance(case, Numeric)}


def needs_own_compile(case: Case) -> bool:
    """Whether a half-precision case has shapes or options that the usual ones lack."""
    if not isinstance(case, Numeric) or case.dtype not in HALVES:
        return False
    return case.large or _signature(case) not in _usual_signatures(case.op, case.dtype)


@cache
def cases() -> tuple[Case, ...]:
    """Every case. The list is the same on every machine, and making it loads no other library."""
    plain = [*product_cases(), *row_cases()]
    laid_out = [variant for case in plain for variant in _layouts(case)]
    return (*plain, *laid_out, *layer_cases(), *rules())


def benchmarks() -> tuple[Case, ...]:
    """A small and a large typical case of each operation and layer, to time with `Case.prepare`."""
    return tuple(case for case in cases() if case.bench)


def values_in(case: Numeric) -> int:
    """The count that a kernel compares with its thresholds."""
    args = case.arguments().args
    operand = args[_MEASURED.get(case.op, 0)]
    packed = case.op == "quantized_linear" and operand.dtype == "uint8"
    return operand.size * (2 if packed else 1)


def around(thresholds: Iterable[int], given: Iterable[Case]) -> Iterator[Numeric]:
    """Resize cases to meet a kernel's thresholds.

    Typical calls go just below and above each. A kernel may decline everything small, so every
    other case is repeated above the lowest, and in float32 above the highest too.
    """
    limits = sorted({int(limit) for limit in thresholds if limit > 0})
    for case in given if limits else ():
        if not isinstance(case, Numeric) or case.large:
            continue
        count, width = case.size
        width += 96 if 16 < width < 100 else 0
        each = values_in(case.resized(2, width)) - values_in(case.resized(1, width))
        if _is_typical(case):
            sides = [(limit, side) for limit in limits for side in ("below", "above")]
        else:
            chosen = {limits[0], limits[-1] if case.dtype == "float32" else limits[0]}
            sides = [(limit, "above") for limit in sorted(chosen) if values_in(case) <= limit]
        for limit, side in sides if each else ():
            count = limit // each + 1 if side == "above" else (limit - 1) // each
            # Packed weights may be counted by the byte, which takes twice as many.
            count *= 2 if side == "above" and case.name.startswith("4 bits") else 1
            if count:
                resized = case.renamed(f"{case.name}, {side} {limit}").resized(count, width)
                yield replace(resized, large=limit > 1 << 14)
