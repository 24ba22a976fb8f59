"""What was found on one target: a step for each judged call, and the failures among them."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ..._proofs import Expected, ExpectedTuple, Verdict, expect
from ..recordings.capture import Capture, parts
from ..recordings.operators import OperatorCall

DRIFT = "drift"
"""The ``op`` of a failure that lies in the end result and in no operation."""
_SAMPLES = 64
KINDS = {"NaN": np.isnan, "infinity": np.isinf}


@dataclass(frozen=True)
class Step:
    """One operation of a run on one target."""

    number: int
    """Its place in the run, from 1."""
    target: str
    op: str
    kernel: str
    layer: str
    location: str
    shapes: dict[str, tuple[int, ...]]
    dtype: str
    verdict: Verdict
    error: float
    """The largest error, relative to the largest value."""
    nonfinite: dict[str, str]
    """For NaN and infinity, if the result holds them: the operand that did too, or ``""``."""
    sample: np.ndarray = field(repr=False, compare=False)
    """A few values of the result, by which two runs are compared along the way."""
    rounds: bool
    """False where every value had to be exact, as in a look-up."""
    unbounded: int
    """How many values have no bound, as an index that a near tie decides."""


@dataclass(frozen=True)
class Failure:
    """An operation that broke its bound, or drift that rounding cannot explain."""

    target: str
    op: str
    location: str
    """The user's ``file:line``."""
    reason: str
    step: int | None = None
    """The operation's place in the run, from 1; for a function, the next one's. None for drift."""
    kernel: str = ""
    layer: str = ""
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    dtype: str = ""
    index: tuple[int, ...] | None = None
    """The worst element, if an element is to blame."""
    got: object = None
    expected: object = None
    bound: float = 0.0
    ratio: float = math.inf
    """The error over the bound."""
    reproducer: str = field(default="", repr=False)
    """For a library's own operator: a program that shows its fault with that library alone."""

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
    functions: Counter[str] = field(default_factory=Counter, repr=False)
    """How many calls of each standard function were judged. An operator counts as its function."""
    failures: list[Failure] = field(default_factory=list, repr=False)
    drift: float | None = None
    """The end result's relative distance from the baseline's."""
    baseline: str = ""
    nonfinite: dict[str, str] = field(default_factory=dict)
    """Where ``"NaN"`` and ``"infinity"`` first appear."""
    notes: list[str] = field(default_factory=list)
    unjudged: Counter[str] = field(default_factory=Counter)
    """How many operations or values were not judged, by the words that say why."""
    evidence: Capture | OperatorCall | None = field(default=None, repr=False, compare=False)
    """The first call that failed."""

    @property
    def status(self) -> str:
        return "failed" if self.failures else "not checked" if self.not_checked else "ok"

    @property
    def worst(self) -> Step | None:
        """The step whose error came nearest to its bound, or went furthest past it."""
        return max(self.steps, key=lambda step: step.verdict.ratio, default=None)

    def add(self, step: Step, call: Capture | OperatorCall) -> None:
        self.steps.append(step)
        self.unjudged["values were not judged, since no bound holds for them"] += step.unbounded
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


def reference(call: Capture) -> Expected | ExpectedTuple:
    return expect(call.operation, *call.operation.from_names(call.settings | call.arrays))


@np.errstate(all="ignore")
def judge(number: int, call: Capture, expected: Expected | ExpectedTuple) -> Step:
    fault = Verdict(False, np.inf, reason=call.fault)
    verdict = fault if call.fault else expected.judge(call.result)
    due = expected.parts
    results = parts(call.result)
    return Step(
        number, call.target, call.operation.name, call.kernel, call.layer, call.location,
        shapes={name: x.shape for name, x in call.arrays.items()},
        dtype=min(due, key=lambda part: part.dtype.kind in "biu").dtype.name,
        verdict=verdict,
        error=max(map(_relative_error, results, due)) if verdict.ok else 0.0,
        nonfinite=nonfinite(call.arrays, results),
        sample=sample(results[0]),
        rounds=any(np.any(part.bound) for part in due),
        unbounded=sum(int(np.sum(np.isinf(part.bound) & ~np.isnan(part.value))) for part in due),
    )  # fmt: skip


def nonfinite(arrays: dict[str, np.ndarray], results: tuple[np.ndarray, ...]) -> dict[str, str]:
    return {
        kind: next((name for name, x in arrays.items() if test(x).any()), "")
        for kind, test in KINDS.items()
        if any(test(x).any() for x in results)
    }


def sample(x: np.ndarray) -> np.ndarray:
    # Steps of the golden ratio fall in with no row length.
    spots = np.arange(min(x.size, _SAMPLES)) * 0.6180339887498949 % 1
    return x.flat[(spots * x.size).astype(np.intp)] if x.size > _SAMPLES else x.flatten()


def _relative_error(result: np.ndarray, expected: Expected) -> float:
    if result.dtype.kind in "biu":
        return 0.0
    error = np.abs(result.astype(expected.value.dtype) - expected.value)
    judged = np.isfinite(error) & np.isfinite(expected.bound)
    scale = np.max(np.abs(expected.value), where=judged, initial=0)
    return min(float(np.max(error, where=judged, initial=0) / scale), 1.0) if scale else 0.0
