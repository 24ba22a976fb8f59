"""Climb through the sizes on each target, and stop where the next call would take too long."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._backends.registry import LIST_BACKEND
from .._base.tables import text_table
from .._measure.profile import profile
from .calls import prepare, scaling
from .clock import seconds

_FIRST_PROBE = 8


class Rung(NamedTuple):
    size: int
    seconds: float
    flops: int


@dataclass
class Climb:
    """One target's figures."""

    target: str
    rungs: list[Rung] = field(default_factory=list)
    stopped: str = ""
    """Why the remaining sizes were not timed."""
    failed: bool = False


def climb(
    op: str, target: str, sizes: Sequence[int], dtype: str, limit: float, at: Callable[[int], Any]
) -> Climb:
    """Time the sizes in rising order. ``at`` hears of each before it starts.

    A call cannot be interrupted, so its time is foreseen from a size at least half as large.
    Sizes that are only needed for that are run, but not reported.
    """
    result = Climb(target)
    probes = [_FIRST_PROBE << step for step in range(max(sizes).bit_length())]
    last = None
    for size in sorted({*sizes, *(probe for probe in probes if probe < max(sizes))}):
        foreseen = last.seconds * (size / last.size) ** scaling(op).power if last else 0
        if foreseen > limit:
            result.stopped = f"n = {size} would take about {duration(foreseen)} a call"
            break
        at(size)
        try:
            run = prepare(op, size, target, dtype)
            # This first call also compiles. A lazy target runs calls of its own on other targets.
            flops = sum(row.flops for row in profile(run).rows if row.target == target)
            last = Rung(size, seconds(run, 0.1 if size in sizes else 0.003), flops)
        except Exception as error:  # one target's fault must not cost the others' figures
            result.stopped, result.failed = f"n = {size}: {type(error).__name__}: {error}", True
            break
        if size in sizes:
            result.rungs.append(last)
    return result


@dataclass
class Ladder:
    """Every target's figures for one operation, slowest first."""

    op: str
    dtype: str
    climbs: list[Climb]

    def __post_init__(self) -> None:
        self.climbs.sort(key=lambda climb: max(map(self._pace, climb.rungs), default=0))

    @property
    def title(self) -> str:
        return f"{self.op}, {scaling(self.op).inputs}, {self.dtype}"

    def _pace(self, rung: Rung) -> float:
        return rung.size ** scaling(self.op).power / rung.seconds

    def records(self) -> list[dict[str, Any]]:
        """A record for each rung. Past pure Python's last size, its pace there is the baseline."""
        plain = next((climb.rungs for climb in self.climbs if climb.target == LIST_BACKEND), [])
        by_size = {rung.size: rung for rung in plain}
        return [
            {
                "target": climb.target,
                "size": rung.size,
                "seconds": rung.seconds,
                "gflops": rung.flops / rung.seconds / 1e9,
                "speedup": self._pace(rung) / self._pace(by_size.get(rung.size, plain[-1]))
                if plain
                else None,
                "speedup_estimated": bool(plain) and rung.size not in by_size,
            }
            for climb in self.climbs
            for rung in climb.rungs
        ]

    def __str__(self) -> str:
        records = sorted(self.records(), key=lambda record: record["size"])
        rows = [
            [str(r["size"]), r["target"], duration(r["seconds"]), _figure(r["gflops"]), _speedup(r)]
            for r in records
        ]
        table = text_table(["n", "target", "time", "GFLOP/s", "x pure Python"], rows, words=2)
        notes = [
            f"{climb.target} stopped: {climb.stopped}" for climb in self.climbs if climb.stopped
        ]
        if any(record["speedup_estimated"] for record in records):
            notes.append("~: against pure Python's pace at the last size that it ran")
        return "\n".join([self.title, "", table, *([""] if notes else []), *notes])


def duration(time: float) -> str:
    """A time in the unit that suits it.

    >>> duration(0.0123), duration(4e-7), duration(75)
    ('12.3 ms', '0.4 us', '75 s')
    """
    unit, scale = ("s", 1) if time >= 1 else ("ms", 1e3) if time >= 1e-3 else ("us", 1e6)
    return f"{_figure(time * scale)} {unit}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _speedup(record: dict[str, Any]) -> str:
    if record["speedup"] is None:
        return ""
    return "~" * record["speedup_estimated"] + _figure(record["speedup"])
