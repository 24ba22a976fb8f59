"""Compare end results, and tell the drift that rounding explains from the drift that it does not.

A difference is explained if it is a few roundings of the result's scale, or if a rerun with other
rounding moves that value nearly as far. Reruns are made only while a difference is unexplained.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ..._base.dtypes import HALVES
from .end_result import EndResult, Leaf, gain, gap, largest
from .findings import DRIFT, Failure
from .judged_run import Run
from .reruns import Witness, epsilon
from .user_function import UserFunction

TRUSTED = "numpy"
"""Its reruns alone can explain a difference. Any other two targets must each explain the other."""
_MARGIN = 4
"""A difference may be this many times the furthest that a rerun moved the value."""
_CROWD = 10
"""A jump is explained too if reruns made as large a one in this many times more places."""
_LONGEST = 1 << 15
"""Sums of equal terms get room up to this length, which is a thousandth in float32."""


def compare(function: UserFunction, runs: list[Run]) -> None:
    """Put each run's drift in its row. The baseline is a sound run that most others agree with."""
    runs = sorted(runs, key=lambda run: run.row.target != TRUSTED)
    sound = [run for run in runs if not run.row.failures]
    best: tuple[Run, list[tuple[Run, Failure]]] = (runs[0], [])
    for i, base in enumerate(sound[:2]):
        found = [(run, _explain(function, base, run)) for run in sound if run is not base]
        failed = [(run, failure) for run, failure in found if failure]
        if i == 0 or len(failed) < len(best[1]):
            best = base, failed
        if len(failed) < max(len(found), 2):
            break
    base, failed = best
    for run, failure in failed:
        run.row.failures.append(failure)
    for run in runs:
        run.row.baseline, run.row.drift = base.row.target, None if run is base else _size(base, run)
        if (run.row.drift or 0) > 0.1 and not run.row.failures:
            run.row.notes.append("rounding moves the end result so far that it could hide a bug")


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
        a, b = run.result.get(name), base.result.get(name)
        if a and b and a.values.shape == b.values.shape and a.discrete == b.discrete:
            ours, theirs = a.values.dtype, b.values.dtype
            if ours.name == theirs.name or not (a.target and b.target):
                continue
            # A target cannot be blamed for a dtype that it lacks.
            lacking = ours.name not in base.place.dtypes or theirs.name not in run.place.dtypes
            if lacking and ours.kind == theirs.kind:
                continue
        return f"{name} is {a or 'missing'}, but {b or 'missing'} on {base.row.target}"
    return ""


class _Difference:
    """One array of the result on two targets, and how far a witness's reruns have moved it."""

    def __init__(self, name: str, base: Run, run: Run, witness: Witness) -> None:
        self.name, self.own = name, witness.run.result[name]
        self.base, self.other = base.result[name], run.result[name]
        self.apart, self.gain = gap(self.base, self.other), gain(self.base, self.other)
        self.spread, self.gain_spread = np.zeros_like(self.apart), 0.0
        self.floor = 0.0
        if not self.own.discrete:
            dtype = witness.coarsest(self.own.values.dtype.name)
            dtype = dtype if self.own.target else witness.working
            # Equal terms all round the same way, so the error of their sum grows with its length.
            roundings = max(64, min(witness.function.equal_terms, _LONGEST) / 4)
            self.floor = epsilon(dtype) * (2 if dtype in HALVES else roundings)

    def _in(self, result: EndResult | None) -> Leaf | None:
        leaf = result.get(self.name) if result else None
        return leaf if leaf and leaf.values.shape == self.apart.shape else None

    def repeats(self, result: EndResult | None) -> bool:
        """Whether an unchanged rerun gave the same values, as far as their order of sums allows."""
        leaf = self._in(result)
        floor = self.floor and self.floor * largest(self.own.values)
        return leaf is not None and not (gap(self.own, leaf) > floor).any()

    def learn_from_noise(self, result: EndResult) -> None:
        if leaf := self._in(result):
            self.spread = np.maximum(self.spread, gap(self.own, leaf))
            self.gain_spread = max(self.gain_spread, gain(self.own, leaf))

    def learn_from_precision(self, witness: Witness) -> None:
        """Count the witness's own rounding, which noise cannot show inside a library's long sum."""
        if (wide := self._in(witness.wider)) is None:
            return
        moved = gap(self.own, wide)
        if not self.own.discrete:
            # This is one draw of the rounding, so it speaks for the array as a whole.
            size = largest(moved, self.apart > 0)
            if size > largest(wide.values):  # rounding may lose a value, but does not flip it
                return
            moved = np.where(self.apart > 0, size, 0)
        # Rounding grows as precision falls. What does not is a fault in one dtype.
        if narrow := self._in(witness.narrower):
            grown = 1 if self.own.discrete else _MARGIN
            if gap(narrow, wide).max(initial=0) < grown * moved.max(initial=0):
                return
        self.spread = np.maximum(self.spread, moved)
        self.gain_spread = max(self.gain_spread, gain(self.own, wide))

    def unexplained(self) -> tuple[np.ndarray, np.ndarray]:
        """Which values are not explained so far, and how far rounding could move each."""
        if self.gain > (allowed := self.floor + _MARGIN * self.gain_spread):
            return self.apart > 0, self.apart * allowed / self.gain
        # Constants, such as the -1e9 of a mask, say nothing about the scale of the arithmetic.
        live = (self.apart > 0) | (self.spread > 0)
        reach = _MARGIN * self.spread
        bound = reach + (self.floor and self.floor * largest(self.base.values, live))
        beyond = np.asarray(self.apart > bound)
        crowd = np.sum(reach >= self.apart[beyond].max(initial=0))
        return beyond & (crowd < _CROWD * beyond.sum()), np.asarray(bound)


def _explain(function: UserFunction, base: Run, run: Run) -> Failure | None:
    """Give a failure if rounding cannot explain how ``run`` differs from ``base``."""
    pairs = [(base, run), (run, base)]
    pairs = [pair for pair in pairs if pair[0].row.target == TRUSTED] or pairs
    return next(filter(None, (ask(Witness(function, *pair), base, run) for pair in pairs)), None)


def ask(witness: Witness, base: Run, run: Run) -> Failure | None:
    """The same, by the reruns of one witness."""
    failure = partial(Failure, run.row.target, DRIFT, witness.function.location)
    if reason := _mismatch(base, run):
        # A near tie may decide a shape, as when generation stops at an end token.
        own = witness.run.result.shapes
        tie = run.result.shapes != base.result.shapes
        tie = tie and witness.unchanged is not None and witness.unchanged.shapes == own
        return None if tie and any(r.shapes != own for r in witness.noisy()) else failure(reason)

    def left(differences: list[_Difference]) -> list[_Difference]:
        return [each for each in differences if each.unexplained()[0].any()]

    if not (pending := left([_Difference(name, base, run, witness) for name in base.result])):
        return None
    for each in pending:
        if not each.repeats(witness.unchanged):
            return failure(
                f"{each.name} differs from {base.row.target}'s, and also between two runs on "
                f"{witness.run.row.target}; pass any random generator or state as an argument"
            )
    for result in witness.noisy():
        for each in pending:
            each.learn_from_noise(result)
        if not (pending := left(pending)):
            return None
    for each in pending:
        each.learn_from_precision(witness)
    return _describe(pending[0], witness, base, run) if (pending := left(pending)) else None


def _describe(difference: _Difference, witness: Witness, base: Run, run: Run) -> Failure:
    beyond, bounds = difference.unexplained()
    ratios = np.where(beyond, np.nan_to_num(difference.apart / bounds, nan=1, posinf=np.inf), 0)
    at = tuple(int(i) for i in np.unravel_index(np.argmax(ratios), ratios.shape))
    got, expected = difference.other.values.item(at), difference.base.values.item(at)
    reason = (
        f"{difference.name}{list(at) or ''} is {got!r:.200}, but {expected!r:.200} on "
        f"{base.row.target}; rounding does not explain {beyond.sum():,} of {beyond.size:,} values"
    )
    if math.isfinite(ratios[at]):
        reason += f", and could move this one by {bounds[at]:.3g}"
    failure = Failure(
        run.row.target, DRIFT, witness.function.location, reason,
        shapes={difference.name: beyond.shape}, dtype=difference.other.values.dtype.name,
        index=at, got=got, expected=expected, bound=float(bounds[at]), ratio=float(ratios[at]),
    )  # fmt: skip
    return _locate(failure, witness, base, run)


def _locate(failure: Failure, witness: Witness, base: Run, run: Run) -> Failure:
    """Point a failure at the first operation that the two runs reach with other values."""
    previous = "the start"
    for i, (a, b) in enumerate(zip(base.row.steps, run.row.steps, strict=False)):
        parted = a.op != b.op or a.sample.shape != b.sample.shape
        if not parted:
            own = a.sample if witness.run is base else b.sample
            near = [s[i] for s in witness.samples if i < len(s) and s[i].shape == own.shape]
            moved = max((gap(Leaf(own), Leaf(x)).max(initial=0) for x in near), default=0)
            moved += (a.error + b.error + epsilon(witness.working)) * largest(own)
            parted = gap(Leaf(a.sample), Leaf(b.sample)).max(initial=0) > _MARGIN * moved
        if parted:
            hint = f"The runs have parted by step {b.number} ({b.op}), and seem alike at {previous}"
            reason = f"{failure.reason}. {hint}"
            return replace(failure, location=b.location, layer=b.layer, reason=reason)
        previous = f"step {b.number} ({b.op}, {b.location})"
    unseen = "No operation was seen, so the cause is in the function's own code"
    hint = f"The runs still seem alike at {previous}" if run.row.steps else unseen
    return replace(failure, reason=f"{failure.reason}. {hint}")
