"""What the suite found on one target."""

import math
import textwrap
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from ..._calls.plan import PORTABLE
from .trial import PUBLIC

SHOWN = 8
"""How many failures a message spells out."""


@dataclass(frozen=True)
class Failure:
    """One path's failure of one case."""

    case: str
    op: str
    kernel: str
    """A plugin's name, ``"portable"``, ``"public call"``, or empty for a rule or a layer."""
    reason: str
    reproducer: str = ""
    """A Python program. Of each kernel's failures in one operation, the first few have one."""

    def __str__(self) -> str:
        heading = f"{self.case} [{self.kernel}]" if self.kernel else self.case
        return f"{heading}: {self.reason}\n{textwrap.indent(self.reproducer, '    ')}".rstrip()


@dataclass
class Cell:
    """The cases of one operation in one dtype."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0
    worst: float = 0.0
    """The largest ratio of an error to its bound."""


@dataclass
class Report:
    """The outcome of `check`."""

    target: str
    cells: dict[tuple[str, str], Cell] = field(default_factory=dict)
    """By operation and dtype. Rules have the dtype ``""``."""
    failures: list[Failure] = field(default_factory=list)
    skips: Counter[str] = field(default_factory=Counter)
    """How many cases were skipped, by reason."""
    accepted: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How many cases each kernel took, by operation and plugin."""
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def passed(self) -> int:
        return sum(cell.passed for cell in self.cells.values())

    def kernels(self, op: str) -> list[str]:
        """The plugins whose kernels took cases of an operation."""
        paths = [path for name, path in self.accepted if name == op]
        return [path for path in paths if path not in (PORTABLE, PUBLIC)]

    def summary(self) -> str:
        failed = len({failure.case for failure in self.failures})
        counts = f"{self.passed} passed, {failed} failed, {self.skips.total()} skipped"
        skips = (f"  {count} skipped: {reason}" for reason, count in self.skips.most_common())
        return "\n".join([f"{self.target}: {counts}", *skips])

    def details(self) -> str:
        """The first failures, one for each kernel before any second one."""
        seen: Counter[tuple[str, str]] = Counter()
        ranked = []
        for failure in self.failures:
            ranked.append((seen[failure.op, failure.kernel], failure))
            seen[failure.op, failure.kernel] += 1
        first = [str(failure) for _, failure in sorted(ranked, key=lambda pair: pair[0])[:SHOWN]]
        more = len(self.failures) - len(first)
        return "\n\n".join([*first, f"... and {more} more"] if more else first)

    def raise_for_failures(self) -> None:
        __tracebackhide__ = True
        if self.failures:
            raise AssertionError(f"{self.summary()}\n\n{self.details()}")

    def to_json(self) -> dict[str, Any]:
        """Plain data. JSON has no infinity, so a failure with no size has a worst ratio of None."""
        return {
            "target": self.target,
            "ok": self.ok,
            "seconds": round(self.seconds, 2),
            "results": [
                {"op": op, "dtype": dtype or None, **asdict(cell)}
                | ({} if math.isfinite(cell.worst) else {"worst": None})
                for (op, dtype), cell in self.cells.items()
            ],
            "kernels": [
                {"op": op, "plugin": plugin, "accepted": count}
                for (op, plugin), count in self.accepted.items()
            ],
            "skips": dict(self.skips),
            "failures": [asdict(failure) for failure in self.failures],
        }
