"""What a cross-check or a replay found."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from ..._base.tensor_files import PathLike
from . import render
from .capture import Capture
from .steps import Step
from .writer import Writer

DRIFT = "drift"
"""The ``op`` of a failure that lies in the end result and in no operation."""


@dataclass(frozen=True)
class Failure:
    """An operation that broke its bound, or drift that rounding cannot explain."""

    target: str
    op: str
    location: str
    """The user's ``file:line``."""
    reason: str
    step: int | None = None
    """The operation's place in the run, from 1. None for drift."""
    kernel: str = ""
    layer: str = ""
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    dtype: str = ""
    index: tuple[int, ...] | None = None
    """The worst element, if an element is to blame."""
    got: Any = None
    expected: Any = None
    bound: float = 0.0
    ratio: float = math.inf
    """The error over the bound."""

    def __str__(self) -> str:
        return f"{self.op} on {self.target} at {self.location}: {self.reason}"


@dataclass
class Row:
    """All about one target."""

    target: str
    named: bool = False
    """Whether it was asked for by name."""
    recorded: bool = False
    """Whether its results come from a recording."""
    not_checked: str = ""
    """The reason, if the target could not do the whole run."""
    steps: list[Step] = field(default_factory=list, repr=False)
    failures: list[Failure] = field(default_factory=list, repr=False)
    drift: float | None = None
    """The end result's relative distance from the baseline's."""
    baseline: str = ""
    nonfinite: dict[str, str] = field(default_factory=dict)
    """Where ``"NaN"`` and ``"infinity"`` first appear."""
    notes: list[str] = field(default_factory=list)
    evidence: Capture | None = field(default=None, repr=False, compare=False)
    """The first call that failed."""

    @property
    def status(self) -> str:
        return "failed" if self.failures else "not checked" if self.not_checked else "ok"

    @property
    def worst(self) -> Step | None:
        """The step whose error came nearest to its bound, or went furthest past it."""
        return max(self.steps, key=lambda step: step.verdict.ratio, default=None)

    def add(self, step: Step, call: Capture) -> None:
        self.steps.append(step)
        for kind, operand in step.nonfinite.items():
            where = f"step {step.number}, {step.op}{step.layer and ' in '}{step.layer}"
            source = f"before {where}, whose {operand} holds it" if operand else f"at {where}"
            self.nonfinite.setdefault(kind, f"{source} ({step.location})")
        if not (v := step.verdict).ok:
            self.evidence = self.evidence or call
            failure = Failure(
                step.target, step.op, step.location, v.reason, step.number, step.kernel, step.layer,
                step.shapes, step.dtype, v.index, v.got, v.expected, v.bound, v.ratio,
            )  # fmt: skip
            self.failures.append(failure)


@dataclass(repr=False)
class Report:
    """A row for each target. Print it, show it in a notebook, or assert its ``ok``."""

    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    """That of the recording, for a replay."""

    @property
    def failures(self) -> list[Failure]:
        """Every failure in the order of the run, with drift last."""
        found = [failure for row in self.rows for failure in row.failures]
        return sorted(found, key=lambda failure: failure.step or math.inf)

    @property
    def not_checked(self) -> dict[str, str]:
        """The reason for each target that could not do the whole run."""
        return {row.target: row.not_checked for row in self.rows if row.not_checked}

    @property
    def ok(self) -> bool:
        """Nothing failed, something was compared, and so was each target that was named."""
        return not self.problem

    @property
    def problem(self) -> str:
        """Why the report is not ok, in a few words."""
        if count := len(self.failures):
            return f"{count:,} failure{'s' * (count > 1)}"
        if missed := [row.target for row in self.rows if row.named and row.not_checked]:
            return f"asked for, but not checked: {', '.join(missed)}"
        return "nothing was compared" if all(row.not_checked for row in self.rows) else ""

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return render.text(self)

    def __rich__(self) -> Any:
        return render.terminal(self)

    def _repr_html_(self) -> str:
        return render.html(self)

    def plot(self, path: PathLike | None = None) -> Any:
        """A matplotlib figure of error over bound along the run, also saved if a path is given."""
        return render.plot(self, path)

    def save_failure(self, path: PathLike) -> None:
        """Write the first operation that failed as a recording of its own, for a bug report."""
        rows = [row for row in self.rows if row.evidence]
        if not rows:
            raise ValueError("save_failure: no operation failed")
        row = min(rows, key=lambda row: row.failures[0].step or 0)
        assert row.evidence is not None
        with Writer(path) as writer:
            writer.add(row.evidence)
            writer.commit(self.environment if row.recorded else None)

    def to_dict(self) -> dict[str, Any]:
        """The report in values that strict JSON can hold; NaN and infinity become strings."""
        rows = [
            {
                "target": row.target,
                "recorded": row.recorded,
                "status": row.status,
                "not_checked": row.not_checked,
                "operations": len(row.steps),
                "worst_ratio": row.worst and row.worst.verdict.ratio,
                "drift": row.drift,
                "baseline": row.baseline,
                "nonfinite": row.nonfinite,
                "notes": row.notes,
            }
            for row in self.rows
        ]
        failures = [{f.name: getattr(x, f.name) for f in fields(x)} for x in self.failures]
        about = {"notes": self.notes, "environment": self.environment}
        return _plain({"ok": self.ok, "targets": rows, "failures": failures, **about})


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    finite = isinstance(value, float) and math.isfinite(value)
    return value if finite or isinstance(value, str | int | None) else str(value)
