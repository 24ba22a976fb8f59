"""Which targets to check, and which are too slow for a model."""

import math
from collections.abc import Iterable, Mapping

from ..._backends.loading import TargetError
from ..._backends.registry import LIST_BACKEND
from ..._backends.targets import Placement, resolve, survey
from .findings import Row

Shapes = Mapping[str, tuple[int, ...]]

# Pure Python gets through about this much in a second or two.
_VALUES, _WORK = 250_000, 20_000_000
_PATIENCE = 10
"""How much more a target may take when it was asked for by name."""


def choose(
    targets: str | Iterable[str] | None,
) -> tuple[list[tuple[Row, Placement | None]], list[str]]:
    """A fresh row for each target, with its place unless it is absent; and notes on the broken."""
    if targets is None:
        places, absent = survey()
        broken = [f"{name} was left out: {why}" for name, why in absent.items() if "broken" in why]
        return [(Row(place.target), place) for place in places], broken
    chosen: dict[str, tuple[Row, Placement | None]] = {}
    for name in [targets] if isinstance(targets, str) else targets:
        try:
            place = resolve(name)
        except TargetError as error:
            chosen[name] = Row(name, named=True, not_checked=str(error)), None
        else:
            chosen[place.target] = Row(place.target, named=True), place
    if not chosen:
        raise ValueError("targets is empty; name at least one, or leave it out for all of them")
    return list(chosen.values()), []


def is_slow(row: Row) -> bool:
    return row.target == LIST_BACKEND


def too_slow(row: Row, *, values: int = 0, work: int = 0) -> str:
    """The reason why a target is spared this many values or multiply-adds, or ``""``."""
    for amount, limit, unit in (values, _VALUES, "values"), (work, _WORK, "multiply-adds"):
        limit *= _PATIENCE if row.named else 1
        if is_slow(row) and amount > limit:
            return f"too slow for {amount:,} {unit}; its limit is {limit:,}"
    return ""


def effort(op: str, shapes: Shapes) -> int:
    """Roughly what a call costs in pure Python, counted in multiply-adds."""
    if op == "attention":
        return math.prod(shapes["q"][:-1]) * shapes["k"][-2] * (2 * shapes["q"][-1] + 50)
    product = op in ("matmul", "linear", "quantized_linear")
    each = 5 + next(iter(shapes.values()))[-1] if product else 50
    return math.prod(result_shape(op, shapes)) * each


def result_shape(op: str, shapes: Shapes) -> tuple[int, ...]:
    """The shape of the right answer to a checked call."""
    first, *others = shapes.values()
    if op == "matmul":
        (second,) = others
        rank = max(len(first), len(second))
        pairs = zip(*[(1,) * (rank - len(s)) + s for s in (first, second)], strict=True)
        stack = [m if n == 1 else n for m, n in pairs][:-2]
        return (*stack, *first[-2:-1], *second[1:][-1:])
    if op == "embedding":
        return (*first, shapes["table"][1])
    last = {"linear": ("weight", 1), "quantized_linear": ("codes", 0), "attention": ("v", -1)}
    return (*first[:-1], shapes[last[op][0]][last[op][1]]) if op in last else first
