"""Which targets to check, and which are too slow for a model."""

import math
from collections.abc import Iterable, Mapping

from ..._backends.loading import TargetError
from ..._backends.registry import LIST_BACKEND
from ..._backends.targets import Placement, resolve, survey
from ..._calls.definition import Definition
from .findings import Row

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


def too_slow(row: Row, *, values: int = 0, work: int = 0) -> str:
    """The reason why a target is spared this many values or multiply-adds, or ``""``."""
    for amount, limit, unit in (values, _VALUES, "values"), (work, _WORK, "multiply-adds"):
        limit *= _PATIENCE if row.named else 1
        if row.target == LIST_BACKEND and amount > limit:
            return f"too slow for {amount:,} {unit}; its limit is {limit:,}"
    return ""


def effort(operation: Definition, arguments: Mapping[str, object]) -> int:
    """Roughly what a call costs in pure Python, where other arithmetic is five times as slow."""
    args, kwargs = operation.from_names(arguments)
    if work := operation.work(*args, **kwargs):
        return work.multiply_adds + 5 * max(work.flops - 2 * work.multiply_adds, 0)
    return 50 * sum(math.prod(getattr(x, "shape", [0])) for x in arguments.values())
