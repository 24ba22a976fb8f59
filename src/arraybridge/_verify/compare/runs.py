"""The first call at which two recorded runs part.

A call makes a difference if it breaks its bound in either run, if its settings differ, or if an
operand that no recorded call gave differs by more than the calls before it explain. Any other
difference is inherited, or is rounding.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from ..._base.dtypes import COMPLEXES, FLOATS
from ..._base.tensor_files import PathLike, open_tensors
from ..._proofs import Verdict
from ..crosscheck import functions
from ..crosscheck.findings import judge, reference
from ..recordings.capture import Capture, parts
from ..recordings.format import STANDARD
from ..recordings.operators import operators_of
from ..recordings.reader import FUNCTION, OPERATOR, Entry, Recording, View
from .distance import relative
from .models import MARGIN, noise_of
from .report import Comparison, Line, Parting

_LOOK_AHEAD = 256
"""So many calls that only one run made may lie between two that both made."""
_RECENT = 16
"""Code that was not recorded is taken to work on the results of the last so many calls."""


def compare_runs(first: PathLike, second: PathLike) -> Comparison:
    with open_tensors(first) as a, open_tensors(second) as b, np.errstate(all="ignore"):
        return _Runs(Recording(first, a), Recording(second, b)).report()


def _aligned(a: list[object], b: list[object]) -> Iterator[tuple[int | None, int | None]]:
    """The places of the calls in two runs, side by side. None stands beside one that is alone."""
    places: dict[object, deque[int]] = defaultdict(deque)
    for j, key in enumerate(b):
        places[key].append(j)
    i = j = 0
    while i < len(a):
        best: tuple[float, int, int] = math.inf, min(_LOOK_AHEAD, len(a) - i), 0
        for skip, key in enumerate(a[i : i + _LOOK_AHEAD]):
            if skip >= best[0]:
                break
            while places[key] and places[key][0] < j:
                places[key].popleft()
            if places[key] and (gap := places[key][0] - j) < _LOOK_AHEAD:
                best = min(best, (skip + gap, skip, gap))
        cost, skip, gap = best
        yield from ((at, None) for at in range(i, i + skip))
        yield from ((None, at) for at in range(j, j + gap))
        i, j = i + skip, j + gap
        if cost < math.inf:
            yield i, j
            i, j = i + 1, j + 1
    yield from ((None, at) for at in range(j, len(b)))


def _key(entry: Entry) -> object:
    return entry.op, tuple(view.shape for view in parts(entry.result))


class _Cause(NamedTuple):
    reason: str
    """Empty where rounding is the cause."""
    error: float
    allowed: float
    call: tuple[int, Entry] | None = None
    """An earlier call that is to blame."""


class _Runs:
    def __init__(self, *recordings: Recording) -> None:
        self.recordings, self._operators = recordings, cache(operators_of)
        self._given: set[tuple[str, str]] = set()
        """The pairs of tensors whose difference is accounted for."""
        self._alone: dict[tuple[int, str], tuple[int, Entry]] = {}
        """By run and tensor: the call that gave it, if the other run made no such call."""
        self._recent = deque([0.0], _RECENT)
        self.rows: list[Line] = []
        self.failures: list[Parting] = []

    def report(self) -> Comparison:
        entries = [[entry for entry, _ in recording.entries] for recording in self.recordings]
        unpaired: list[list[str]] = [[], []]
        trailing: list[tuple[int, int, Entry]] = []
        for at in _aligned(*[list(map(_key, run)) for run in entries]):
            if at[0] is not None and at[1] is not None:
                self._compare(at[0], at[1])
                trailing = []
                continue
            side = int(at[0] is None)
            place = at[side] or 0
            entry = entries[side][place]
            unpaired[side].append(f"step {place + 1} ({entry.op.removeprefix(STANDARD)})")
            self._alone |= {(side, view.tensor): (place, entry) for view in parts(entry.result)}
            if not (verdict := self._verdict(side, place) or Verdict(True)).ok:
                self._fail(place, entry, f"in {self.recordings[side].path}, {verdict.reason}")
            trailing.append((side, place, entry))
        for side, place, entry in trailing[:1] if self.rows else ():
            self._fail(place, entry, f"only {self.recordings[side].path} makes this call")
        notes = []
        for recording in self.recordings:
            facts = ", ".join(f"{name} {value}" for name, value in recording.environment.items())
            notes.append(f"{recording.path} was recorded with {facts}")
            notes += [f"{recording.path} ended with {recording.error}"] * bool(recording.error)
            if lost := recording.omitted + sum(recording.not_judged.values()):
                notes.append(f"{lost:,} calls ran, but are not in {recording.path}")
        sides = {"first run": unpaired[0], "second run": unpaired[1]}
        return Comparison(self.rows, self.failures, sides, notes, "call")

    def _fail(
        self, place: int, entry: Entry, reason: str, error: float = math.inf, allowed: float = 0
    ) -> None:
        op, texts = entry.op.removeprefix(STANDARD), entry.texts
        found = Parting(texts["layer"], reason, error, allowed, op, texts["location"], place + 1)
        self.failures.append(found)

    def _verdict(self, side: int, place: int) -> Verdict | None:
        """A call against its reference, or None if nothing here can judge it."""
        recording = self.recordings[side]
        entry, why = recording.entries[place]
        if why not in ("", FUNCTION, OPERATOR):
            return None
        loaded = recording.load_operator(entry) if why else recording.load(entry)
        with suppress(Exception):  # a reference may refuse its values
            if isinstance(loaded, Capture):
                return judge(place, loaded, reference(loaded)).verdict
            if why == FUNCTION:
                return None if functions.obstacle(loaded) else functions.verdict_on(loaded)[0]
            operators = self._operators(loaded.target.partition(":")[0])
            if operators and not operators.obstacle(loaded):
                return operators.judge(loaded).verdict
        return None

    def _distance(self, views: tuple[View, View]) -> tuple[float, float]:
        """How far apart two arrays are, and how far a rounding of the coarser goes."""
        a, b = views
        rounding = max(
            (noise_of(v.dtype) for v in views if v.dtype in FLOATS + COMPLEXES), default=0
        )
        if a == b or (a.shape == b.shape and 0 in a.shape):
            return 0.0, rounding
        if a.shape != b.shape:
            return math.inf, rounding
        x, y = (recording.array(v) for recording, v in zip(self.recordings, views, strict=True))
        return relative(x, y), rounding

    def _explained(self, rounding: float) -> float:
        return MARGIN * (max(self._recent) + rounding)

    def _by_operands(self, a: Entry, b: Entry) -> _Cause | None:
        """A difference that comes in with a weight, an input, or code that was not recorded."""
        causes = []
        for name in [name for name in a.views if name in b.views]:
            views = a.views[name], b.views[name]
            if (tensors := (views[0].tensor, views[1].tensor)) in self._given:
                continue
            self._given.add(tensors)
            size, rounding = self._distance(views)
            if size > (most := self._explained(rounding)):
                first, second = map(self._alone.get, enumerate(tensors))
                what = f"its operand {name}"
                what = "only one run makes this call, and its result" if first or second else what
                reason = f"{what} differs by {size:.2g}, where earlier calls explain {most:.2g}"
                causes.append(_Cause(reason, size, most, first or second))
        return next(iter(causes), None)

    def _by_settings(self, a: Entry, b: Entry, drift: float, rounding: float) -> _Cause | None:
        for name in a.settings | b.settings if drift > MARGIN * rounding else ():
            was, now = _setting(a, name, b), _setting(b, name, a)
            if was != now and name != "dtype":
                reason = f"{name} is {was:.100} in the first run, and {now:.100} in the second"
                return _Cause(reason, drift, MARGIN * rounding)
        return None

    def _by_values(self, at: tuple[int, int], drift: float, rounding: float) -> _Cause:
        """The call's own error, which is measured by its bound where a reference has one."""
        verdicts = [self._verdict(side, place) for side, place in enumerate(at)]
        for recording, verdict in zip(self.recordings, verdicts, strict=True):
            if verdict is not None and not verdict.ok:
                return _Cause(
                    f"in {recording.path}, {verdict.reason}", drift, min(drift, 1) / verdict.ratio
                )
        if None not in verdicts:
            return _Cause("", rounding * max(v.ratio for v in verdicts if v), rounding)
        most = self._explained(rounding)
        reason = f"no reference judges it here, and its results differ by {drift:.2g}"
        return _Cause(reason if drift > most else "", drift, most)

    def _compare(self, i: int, j: int) -> None:
        a, b = self.recordings[0].entries[i][0], self.recordings[1].entries[j][0]
        results = list(zip(parts(a.result), parts(b.result), strict=True))
        drift, rounding = max(map(self._distance, results))
        cause = _Cause("", 0.0, rounding)
        if drift:
            cause = (
                self._by_operands(a, b)
                or self._by_settings(a, b, drift, rounding)
                or self._by_values((i, j), drift, rounding)
            )
        if cause.reason:
            place, entry = cause.call or (i, a)
            self._fail(place, entry, cause.reason, cause.error, cause.allowed)
        self._given.update((x.tensor, y.tensor) for x, y in results)
        self._recent.append(drift)
        label = " in ".join(filter(None, (a.op.removeprefix(STANDARD), a.texts["layer"])))
        self.rows.append(Line(f"{i + 1} {label}", f"step {j + 1}", "order", *cause[1:3], drift))


def _setting(entry: Entry, name: str, other: Entry) -> str:
    """A setting's text. One that a release added later is missing from older files."""
    return (
        "an array"
        if name in entry.views
        else repr(entry.settings.get(name, other.settings.get(name)))
    )
