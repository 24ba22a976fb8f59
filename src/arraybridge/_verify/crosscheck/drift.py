"""Compare end results, and tell the drift that rounding explains from the drift that it does not.

A difference is explained if it is a few roundings of the result's scale, or if a probe moves that
value nearly as far. Probes run only while some difference is unexplained.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._base.dtypes import HALVES
from .probes import Probe, Prober, epsilon
from .program import Program
from .report import DRIFT, Failure
from .results import Leaf, gap, largest
from .run import Run

_MARGIN = 4
"""A difference may be this many times the furthest that a probe moved the value."""
_CROWD = 10
"""A jump is explained too if probes made as large a one in this many times more places."""


def compare(program: Program, runs: list[Run]) -> None:
    """Put each run's drift in its row. The baseline is a sound run that most others agree with."""
    sound = [run for run in runs if not run.row.failures]
    best: tuple[Run, list[tuple[Run, Failure]]] = (runs[0], [])
    for i, base in enumerate(sound[:2]):
        found = [(run, _explain(program, base, run)) for run in sound if run is not base]
        failed = [(run, failure) for run, failure in found if failure]
        if i == 0 or len(failed) < len(best[1]):
            best = base, failed
        if len(failed) < max(len(found), 2):
            break
    base, failed = best
    for run in runs:
        run.row.baseline = base.row.target
        run.row.drift = None if run is base else _size(base, run)
    for run, failure in failed:
        run.row.failures.append(failure)


def _size(base: Run, run: Run) -> float:
    """The largest difference relative to its array's largest value, or the share that differ."""
    if _mismatch(base, run):
        return math.inf
    sizes = [0.0]
    for name, leaf in base.result.items():
        if (apart := gap(leaf, run.result[name])).any():
            scale = 1.0 if leaf.discrete else largest(leaf.values)
            size = float(apart.mean() if leaf.discrete else apart.max())
            sizes.append(size / scale if scale else math.inf)
    return max(sizes)


def _mismatch(base: Run, run: Run) -> str:
    """The first difference in structure, shape or dtype."""
    for name in base.result | run.result:
        ours, theirs = run.result.get(name), base.result.get(name)
        if ours is None or theirs is None or not _alike(ours, theirs, run, base):
            return f"{name} is {ours or 'missing'}, but {theirs or 'missing'} on {base.row.target}"
    return ""


def _alike(a: Leaf, b: Leaf, a_run: Run, b_run: Run) -> bool:
    if a.values.shape != b.values.shape or a.discrete != b.discrete:
        return False
    first, second = a.values.dtype, b.values.dtype
    if first.name == second.name or not (a.target and b.target):
        return True
    # A target cannot be blamed for a dtype that it lacks.
    lacking = first.name not in b_run.place.dtypes or second.name not in a_run.place.dtypes
    return lacking and first.kind == second.kind


class _Excess(NamedTuple):
    position: tuple[int, ...]
    ratio: float
    bound: float
    values: int


class _Difference:
    """One array of the result on two targets, and how far the probes have moved it."""

    def __init__(self, name: str, prober: Prober) -> None:
        self.name = name
        self.base, self.other = prober.base.result[name], prober.other.result[name]
        self.apart = gap(self.base, self.other)
        self.spread = np.zeros_like(self.apart)
        self.floor = 0.0
        if not self.base.discrete:
            held = [
                x.values.dtype.name if x.target else prober.working for x in (self.base, self.other)
            ]
            dtype = prober.coarsest(*held)
            self.floor = epsilon(dtype) * (2 if dtype in HALVES else 64)

    def learn(self, probe: Probe) -> None:
        before, after = probe.of.result[self.name], probe.result.get(self.name)
        if after is None or after.values.shape != before.values.shape:
            return
        moved = gap(before, after)
        if probe.samples is None and not before.discrete:
            # This is one draw of the run's own rounding, so it speaks for the array as a whole.
            # An overflow is not rounding, and is left out.
            moved = np.where(self.apart > 0, largest(moved, self.apart > 0), 0)
        self.spread = np.maximum(self.spread, moved)

    def excess(self) -> _Excess | None:
        """The worst value that is not explained so far."""
        # Constants, such as the -1e9 of a mask, say nothing about the scale of the arithmetic.
        live = (self.apart > 0) | (self.spread > 0)
        floor = self.floor and self.floor * largest(self.base.values, live)
        with np.errstate(all="ignore"):
            reach = _MARGIN * self.spread
            beyond = self.apart > reach + floor
            if not (count := int(beyond.sum())):
                return None
            if np.sum(reach >= self.apart[beyond].max()) >= _CROWD * count:
                return None
            ratios = np.where(beyond, self.apart / (reach + floor), 0)
        at = tuple(int(i) for i in np.unravel_index(np.argmax(ratios), ratios.shape))
        return _Excess(at, float(ratios[at]), float((reach + floor)[at]), count)


def _explain(program: Program, base: Run, run: Run) -> Failure | None:
    """Give a failure if rounding cannot explain how ``run`` differs from ``base``."""
    prober = Prober(program, base, run)
    probes: list[list[np.ndarray]] = []
    if reason := _mismatch(base, run):
        # A near tie may decide a shape, as when generation stops at an end token.
        if _shapes(run.result) != _shapes(base.result) and any(
            probe.samples is not None and _shapes(probe.result) != _shapes(base.result)
            for probe in prober
        ):
            return None
        return _failure(run, program.location, reason)

    differences = [_Difference(name, prober) for name in base.result]
    pending = iter(prober)
    while differences := [difference for difference in differences if difference.excess()]:
        if (probe := next(pending, None)) is None:
            return _unexplained(program, prober, differences[0], probes)
        if probe.samples is not None:
            probes.append(probe.samples)
        for difference in differences:
            difference.learn(probe)
    return None


def _shapes(result: dict[str, Leaf]) -> dict[str, tuple[int, ...]]:
    return {name: leaf.values.shape for name, leaf in result.items()}


def _unexplained(
    program: Program, prober: Prober, difference: _Difference, probes: list[list[np.ndarray]]
) -> Failure:
    excess = difference.excess()
    assert excess is not None
    at, base, run = excess.position, prober.base, prober.other
    got, expected = difference.other.values.item(at), difference.base.values.item(at)
    reason = (
        f"{difference.name}{list(at) or ''} is {got!r:.200}, but {expected!r:.200} on "
        f"{base.row.target}; rounding does not explain {excess.values:,} of "
        f"{difference.apart.size:,} values"
    )
    if math.isfinite(excess.ratio):
        reason += f", and could move this one by {excess.bound:.3g}"
    location, layer, hint = _parting(prober, probes)
    return _failure(
        run,
        location or program.location,
        f"{reason}. {hint}",
        layer=layer,
        shapes={difference.name: difference.apart.shape},
        dtype=difference.other.values.dtype.name,
        index=at,
        got=got,
        expected=expected,
        bound=excess.bound,
        ratio=excess.ratio,
    )


def _parting(prober: Prober, probes: list[list[np.ndarray]]) -> tuple[str, str, str]:
    """The location and layer of the first operation that the two runs reach with other values."""
    previous = "the start"
    for i, (a, b) in enumerate(zip(prober.base.row.steps, prober.other.row.steps, strict=False)):
        assert a.sample is not None and b.sample is not None  # noqa: PT018
        parted = a.op != b.op or a.sample.shape != b.sample.shape
        if not parted:
            near = [p[i] for p in probes if i < len(p) and p[i].shape == a.sample.shape]
            moved = max((gap(Leaf(a.sample), Leaf(x)).max(initial=0) for x in near), default=0)
            own = (a.error + b.error + epsilon(prober.working)) * largest(a.sample)
            parted = gap(Leaf(a.sample), Leaf(b.sample)).max(initial=0) > _MARGIN * (moved + own)
        if parted:
            hint = f"The runs have parted by step {b.number} ({b.op}), and seem alike at {previous}"
            return b.location, b.layer, hint
        previous = f"step {b.number} ({b.op}, {b.location})"
    if not prober.other.row.steps:
        return "", "", "No operation was seen, so the cause is in the function's own code"
    return "", "", f"The runs still seem alike at {previous}"


def _failure(run: Run, location: str, reason: str, **details: object) -> Failure:
    return Failure(run.row.target, DRIFT, location, reason, **details)  # type: ignore[arg-type]
