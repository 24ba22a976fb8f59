"""What the suite found on one target."""

import math
import textwrap
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from ..._calls.plan import PORTABLE
from .causes import WRONG_VALUES, cause_of
from .trial import PUBLIC

SHOWN = 8
"""How many causes a message spells out."""

_ADVICE = (
    "For attention and the norms, arraybridge keeps its conventions around a kernel that is "
    "offered as Kernel(..., ordinary=True)."
)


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
    convention: str = ""
    """What is special in the input, such as ``"eps=0"``, if typical calls go right."""

    @property
    def cause(self) -> str:
        """Equal for the failures that one repair is likely to cure."""
        cause = cause_of(self.reason)
        where = f"{self.op} [{self.kernel}]" if self.kernel else self.op
        if self.convention:
            return f"{where} differs from our convention on {self.convention}"
        if self.op == "namespace" and cause == WRONG_VALUES:
            return f"{self.case.rpartition('/')[0]} is wrong"
        return f"{where} is wrong" if cause == WRONG_VALUES else cause

    def __str__(self) -> str:
        heading = f"{self.case} [{self.kernel}]" if self.kernel else self.case
        return f"{heading}: {self.reason}\n{textwrap.indent(self.reproducer, '    ')}".rstrip()


@dataclass
class Cell:
    """The cases of one operation in one dtype."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0
    known: int = 0
    """Those that failed as a plugin said they would."""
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
    known: Counter[str] = field(default_factory=Counter)
    """How many cases failed as a plugin said they would, by its reason."""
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
        known = [f"  {count} known to fail: {reason}" for reason, count in self.known.items()]
        counts += f", {self.known.total()} known to fail" if known else ""
        return "\n".join([f"{self.target}: {counts}", *known, *skips])

    def causes(self) -> dict[str, list[Failure]]:
        """The failures by cause. What is wrong comes before what differs from a convention."""
        found: dict[str, list[Failure]] = {}
        for failure in sorted(self.failures, key=lambda failure: bool(failure.convention)):
            found.setdefault(failure.cause, []).append(failure)
        return found

    def details(self) -> str:
        """A line for each cause, and under the first few a failure in full."""
        causes, blocks = self.causes(), []
        for place, (cause, failures) in enumerate(causes.items()):
            count = len({failure.case for failure in failures})
            shown = next((failure for failure in failures if failure.reproducer), failures[0])
            example = textwrap.indent(str(shown) if place < SHOWN else shown.case, "  ")
            if count == 1 and cause == cause_of(shown.reason):
                blocks.append(str(shown))
            else:
                blocks.append(f"{cause}: {count} {'case' if count == 1 else 'cases'}\n{example}")
        if any(failure.convention for failure in self.failures):
            blocks.append(_ADVICE)
        return "\n\n".join(blocks)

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
            "known": dict(self.known),
            "failures": [asdict(failure) | {"cause": failure.cause} for failure in self.failures],
        }
