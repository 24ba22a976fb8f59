"""What remains of a call once it has been judged."""

from dataclasses import dataclass, field

import numpy as np

from ..._proofs import Expected, Verdict, expect
from .capture import Capture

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
    error: float = 0.0
    """The largest error, relative to the largest value."""
    nonfinite: dict[str, str] = field(default_factory=dict)
    """For NaN and infinity, if the result holds them: the operand that did too, or ``""``."""
    sample: np.ndarray | None = field(default=None, repr=False, compare=False)
    """A few values of the result, by which two runs are compared along the way."""


def reference(call: Capture) -> Expected:
    return expect(call.op, (), call.arguments)


def judge(number: int, call: Capture, expected: Expected | None = None) -> Step:
    expected = expected or reference(call)
    verdict = expected.judge(call.result)
    if call.fault:
        verdict = Verdict(False, np.inf, reason=call.fault)
    with np.errstate(all="ignore"):
        return Step(
            number,
            call.target,
            call.op,
            call.kernel,
            call.layer,
            call.location,
            {name: call.arguments[name].shape for name in call.layouts},
            expected.dtype.name,
            verdict,
            _relative_error(call.result, expected) if verdict.ok else 0.0,
            _nonfinite(call),
            sample(call.result),
        )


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


def _nonfinite(call: Capture) -> dict[str, str]:
    if np.isfinite(call.result).all():
        return {}
    return {
        kind: next((name for name in call.layouts if test(call.arguments[name]).any()), "")
        for kind, test in KINDS.items()
        if test(call.result).any()
    }
