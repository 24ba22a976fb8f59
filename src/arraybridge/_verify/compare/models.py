"""`compare`: the first layer at which a model parts from its original.

The model runs with the original's values put in place of its own wherever the two have a layer in
common. So an error that is seen was made since the last such point, and none is inherited. The same
run with noise of a rounding's size shows how large that error may be.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..._backends.targets import placement_of
from ..._backends.transfer import dtype_of, from_host, to_host
from ..._base.dtypes import COMPLEXES, FLOATS, HALVES
from ..._base.types import Array
from ..._calls.observers import Call, observe
from ..._layers.quantized import Quantized
from ..crosscheck.findings import sample
from ..crosscheck.reruns import epsilon
from ..recordings.capture import Result, map_parts
from .distance import apart, relative, row_norms, scale_of, views, wide
from .layers import Arguments
from .pairing import Pair, largest_weight, matrix, pair
from .report import Comparison, Line, Parting, some
from .side import IN, OUT, RESULT, Point, Side, Trace, Visit, arrays_in

MARGIN = 4
"""An error may be this many times as large as what noise did."""
_NOISY_RUNS = 2
_DRAWS = 65521
"""Noise repeats after this many values. It is a prime, so that no two rows get the same."""
_UNRELATED = 0.1
"""Values this far apart, in models whose results agree, were never meant to be the same."""


def noise_of(dtype: str) -> float:
    """Half precision rounds once for each operation, and wider types at every term."""
    return epsilon(dtype) * (0.5 if dtype in HALVES else 8)


def compare(
    model: Callable[..., object],
    original: Callable[..., object],
    /,
    *args: object,
    **kwargs: object,
) -> Comparison:
    """Run two models on the same arguments, and name the first layer at which ``model`` parts.

    Each is a `Module`, a module of a library whose plugin shows its layers, or a function that
    calls one. They may lie on different targets, in different dtypes, and one may be quantized.
    Layers are paired by name or by their weights. A keyword goes to each model that takes it.

    >>> from arraybridge import Linear, quantize
    >>> layer, x = Linear(64, 8, rng=0), np.ones((2, 64), np.float32)
    >>> compare(quantize(layer), layer, x).ok, compare(Linear(64, 8, rng=1), layer, x).ok
    (True, False)
    """
    sides = Side("the model", model), Side("the original", original)
    unknown = [name for name in kwargs if not any(side.takes(name) for side in sides)]
    ours, theirs = [
        (args, {name: x for name, x in kwargs.items() if side.takes(name) or name in unknown})
        for side in sides
    ]
    with np.errstate(all="ignore"):
        return _Study(Trace(sides[0], ours), Trace(sides[1], theirs), ours, (args, kwargs)).report()


class _Goal(NamedTuple):
    """What the original has at a point of the model."""

    values: np.ndarray
    firm: bool
    """Whether the two must agree. Layers without weights may divide the work otherwise."""
    drift: float
    """How far the model is from it when it runs alone."""


class _Finding(NamedTuple):
    point: Point
    maker: str
    """The innermost layer that has been running since the values were last the original's."""
    error: float
    allowed: float
    caller: str

    @property
    def ok(self) -> bool:
        return self.error <= self.allowed


class _Study:
    def __init__(self, ours: Trace, theirs: Trace, given: Arguments, every: Arguments) -> None:
        self.ours, self.theirs, self.given = ours, theirs, given
        self.pairs, self.notes = pair(ours, theirs), list[str]()
        self.padding = _padding(list(arrays_in(every)))
        self.leaves = set(ours.leaves), set(theirs.leaves)
        found = ((point, self._goal(point)) for point in ours.values)
        self.goals = {point: goal for point, goal in found if goal}
        seen = {*_computed(ours), *_computed(theirs)}
        # Other libraries' models compute some parts in float32 whatever their dtype.
        seen |= {"float32"} if ours.side.foreign or theirs.side.foreign else set()
        self.dtype = max(seen & {*FLOATS, *COMPLEXES} | {"float64"}, key=epsilon)
        self.noise = noise_of(self.dtype)

    def _kept(self, x: np.ndarray) -> np.ndarray:
        """An array without its padding, where each model may put what it likes."""
        keep = self.padding
        return x[keep] if keep is not None and x.shape[:2] == keep.shape else x

    def _goal(self, point: Point) -> _Goal | None:
        own = self.ours.values[point]
        if point.way == RESULT:
            offers, count = self.theirs.at(*point[:3]), len(self.ours.at(*point[:3]))
            # An output class begins with its result, and may go on with anything.
            due = offers[point.place :][: count == len(offers) or not point.place]
            firm = any(x.shape == own.shape for x in due)
            offers = due if firm else offers
        elif found := self.pairs.get(point.layer):
            offers = self.theirs.at(found.theirs[0], point.call, point.way)
            firm = point.layer in self.leaves[0] and found.theirs[0] in self.leaves[1]
            firm = firm and point.place == 0
            if found.features is not None and point.way == OUT:
                parts = [self.theirs.at(twin, point.call, OUT)[0] for twin in found.theirs]
                if len({x.shape[:-1] for x in parts}) > 1:
                    return None
                offers = [np.concatenate(parts, axis=-1)[..., found.features]]
        else:
            return None
        whole = own.dtype.kind in "biu"
        if not own.size or (not firm and (whole or (not point.layer and point.way != RESULT))):
            return None
        fitting = [
            y for x in offers if (x.dtype.kind in "biu") == whole for y in views(x, own.shape)
        ]
        goals = [_Goal(x, firm, relative(self._kept(own), self._kept(x))) for x in fitting]
        return min(goals, key=lambda goal: goal.drift, default=None)

    def _run(
        self, forced: set[Point], seed: int | None = None
    ) -> Iterator[tuple[Point, np.ndarray, tuple[Visit, ...]]]:
        """Run the model with the original's values at some points, and with noise if seeded."""
        seen, rng = [], np.random.default_rng(seed)
        draws = rng.standard_normal(_DRAWS) * self.noise

        def shaken(x: np.ndarray, times: float = 1) -> np.ndarray:
            if seed is None or x.dtype.kind in "biu":
                return x
            shares = np.resize(np.roll(draws, rng.integers(_DRAWS))[: x.size], x.shape)
            return np.asarray(x * (1 + times * shares))

        def probe(point: Point, x: np.ndarray, running: tuple[Visit, ...]) -> np.ndarray | None:
            if (goal := self.goals.get(point)) is None or goal.values.shape != x.shape:
                return None
            seen.append((point, np.array(self._kept(x)), running))
            if not (seed or point in forced):
                return None
            # A table that is stored narrow must not round the original's rows.
            stored = x.dtype.name in HALVES and self.dtype not in HALVES
            values = shaken(goal.values if point in forced else x)
            return values.astype(np.float32 if stored else x.dtype)

        def disturb(call: Call, proceed: Callable[[], Result]) -> Result:
            # An angle is as exact as its position allows, so a far token turns less exactly.
            far = call.arguments.get("positions")
            times = 1.0 if far is None or self.dtype in HALVES else 1 + _largest(far) / 32

            def moved(x: Array) -> Array:
                host = to_host(x)
                return from_host(shaken(host, times), placement_of(x), host.dtype.name, copy=True)

            return map_parts(moved, proceed())

        with observe((lambda _, proceed: proceed()) if seed is None else disturb):
            self.ours.side.run(self.given, probe)
        return iter(seen)

    def _measure(self, forced: set[Point]) -> list[_Finding]:
        seen = list(self._run(forced))
        got = {point: x for point, x, _ in seen}
        reach: dict[Point, Any] = dict.fromkeys(got, 0.0)
        for seed in range(1, _NOISY_RUNS + 1):
            for point, x, _ in self._run(forced, seed):
                if point in got:
                    moved = np.nan_to_num(apart(x, got[point]), posinf=0)
                    reach[point] = np.maximum(reach[point], moved)
        findings, since = [], tuple[Visit, ...]()
        for point, x, running in seen:
            both = [visit for visit in running if visit in since]
            maker = both[-1][0] if both else ""
            if point.way == OUT and self.goals[point].firm:
                maker = point.layer
            want = self._kept(self.goals[point].values)
            scale, error = scale_of(want), apart(x, want)
            allowed = MARGIN * reach[point]
            if x.dtype.kind not in "biu":
                allowed = np.maximum(allowed, MARGIN * self.noise * scale)
                allowed = allowed + self._storage(point, maker, scale)
            row = int(np.argmax(np.nan_to_num(error / allowed, nan=0, posinf=np.inf)))
            allowed = np.broadcast_to(allowed, error.shape)
            caller = next((name for name, _ in running[::-1] if name != point.layer), "")
            sizes = float(error[row] / scale[row]), float(allowed[row] / scale[row])
            found = _Finding(point, maker, *sizes, caller)
            findings.append(found)
            if found.ok or point in forced:
                since = (*running, point[:2]) if point.way == IN else running[:-1]
        return findings

    @cached_property
    def _coarseness(self) -> dict[str, float]:
        """For each layer: the share by which storage has moved the weights that it uses itself."""

        def share(trace: Trace, name: str) -> float:
            if isinstance(layer := trace.side.layers[name], Quantized):
                return 2.0 ** (1 - layer.bits)
            halves = {dtype_of(x) for x in trace.side.weights[name]} & {*HALVES}
            return max(map(epsilon, halves), default=0) / 2

        found: dict[str, float] = {}
        for name in self.ours.calls:
            own, twins = share(self.ours, name), self.pairs.get(name, Pair((), "")).theirs
            other = max((share(self.theirs, twin) for twin in twins), default=0)
            found[name] = (
                0.0 if own == other or self._same_weights(name, twins) else max(own, other)
            )
        for name, inner in self.ours.inside.items():
            hidden = [found[n] for n in inner if n not in self.pairs]
            found[name] = max([found.get(name, 0.0), *hidden])
        return found

    def _same_weights(self, name: str, twins: tuple[str, ...]) -> bool:
        """Whether a narrow weight lost nothing, as when the other was widened from it."""
        if name not in self.leaves[0] or not twins or twins[0] not in self.leaves[1]:
            return False
        a, b = matrix(self.ours, name), matrix(self.theirs, twins[0])
        if a is None or b is None:
            return False
        # Each must hold only values that the other's dtype has. Ones would, so biases count too.
        pairs = (
            (self.ours.side.weights[name], b.dtype),
            (self.theirs.side.weights[twins[0]], a.dtype),
        )
        samples = [(sample(to_host(x)), dtype) for held, dtype in pairs for x in held]
        return all((wide(x.astype(dtype)) == wide(x)).all() for x, dtype in samples)

    def _storage(self, point: Point, maker: str, scale: np.ndarray) -> np.ndarray:
        """How far each row may be off because weights were quantized or narrowed."""
        share, entering = self._coarseness.get(maker, 0.0), self.goals.get(point._replace(way=IN))
        if share and point.way == OUT and entering and entering.values.dtype.name in FLOATS:
            # The errors of a product's terms add up, however the terms themselves cancel.
            x, twin = self._kept(entering.values), self.pairs[point.layer].theirs[0]
            inputs = row_norms(x)
            for trace, name in (self.theirs, twin), (self.ours, point.layer):
                flat = (
                    bool(trace.side.weights[name]) and len(largest_weight(trace, name).shape) == 2
                )
                if flat and inputs.shape == scale.shape and (w := matrix(trace, name)) is not None:
                    typical = math.sqrt(np.mean(np.square(w[:: -(-len(w) // 256)], dtype=float)))
                    width = self.goals[point].values.shape[-1]
                    scale = np.maximum(scale, inputs * typical * math.sqrt(width))
                    break
        return 3 * share * scale

    def _forgive(self) -> None:
        """Leave out the points that differ by design, which shows in that the results agree."""
        ends = [point for point, goal in self.goals.items() if point.way == RESULT and goal.firm]
        odd = [p for p, goal in self.goals.items() if goal.firm and goal.drift > _UNRELATED]
        if not (ends and odd) or self.dtype in HALVES or any(self._coarseness.values()):
            return
        if all(found.ok for found in self._measure(set()) if found.point in ends):
            self.goals = {p: goal for p, goal in self.goals.items() if goal.drift <= _UNRELATED}
            self._note_forgiven(odd)

    def _undone(self, findings: list[_Finding]) -> list[Point]:
        """The points whose difference the model undoes by the next, as when it scales a look-up.

        There the original's values spoil the next point, which is right when the model runs alone.
        """
        firm = [(found, self.goals[found.point]) for found in findings]
        firm = [(found, goal) for found, goal in firm if goal.firm]
        return [
            first.point
            for (first, goal), (second, later) in pairwise(firm)
            if min(first.error, goal.drift, second.error) > _UNRELATED
            and not (first.ok or second.ok)
            and later.drift < min(second.error / 10, _UNRELATED)
        ]

    def _note_forgiven(self, points: list[Point]) -> None:
        if names := [self.ours.side.title(point.layer) for point in points]:
            self.notes.append(
                f"Not compared, as they differ with no effect on the result: {some(names)}"
            )

    def report(self) -> Comparison:
        self._forgive()
        firm = {point for point, goal in self.goals.items() if goal.firm}
        findings = self._measure(firm) if self.goals else []
        if undone := self._undone(findings):
            self._note_forgiven(undone)
            self.goals = {point: goal for point, goal in self.goals.items() if point not in undone}
            findings = self._measure(firm := firm.difference(undone))
        # A loose point that differs counts only if the next firm one does, or its caller fails.
        guilty = {found.maker for found in findings if found.point in firm and not found.ok}
        counted, spoilt = [], not any(point.way == RESULT for point in firm)
        for found in reversed(findings):
            if found.point in firm:
                spoilt = not found.ok
            loose = found.point.way != RESULT and (spoilt or found.caller in guilty)
            if found.ok or found.point in firm or loose:
                counted.append(found)
        counted.reverse()
        if not all(found.ok for found in counted):
            # An error in the residual stream stays there until those points are set right too.
            points = {found.point for found in counted}
            self.goals = {point: goal for point, goal in self.goals.items() if point in points}
            counted = self._measure(points)
        return self._summary(counted)

    def _summary(self, findings: list[_Finding]) -> Comparison:
        title, ours, theirs = self.ours.side.title, self.ours, self.theirs
        made: dict[str, list[_Finding]] = {}
        for found in findings:
            made.setdefault(found.maker, []).append(found)
        drift = {
            p.layer: goal.drift for p, goal in self.goals.items() if p.way != IN and not p.place
        }
        finished = [point.layer for point in ours.values if point.way == OUT]
        lines = []
        for name in dict.fromkeys([*finished, *made]):
            twins, by, _ = self.pairs.get(name, Pair((), ""))
            line = Line(title(name), " + ".join(map(theirs.side.title, twins)), by)
            if name in made:
                worst = max(made[name], key=lambda f: (not f.ok, f.error / (f.allowed or 1)))
                line = line._replace(error=worst.error, allowed=worst.allowed)
            lines.append(line._replace(drift=drift.get(name)))
        failures = {}
        for found in findings:
            if not found.ok and found.maker not in failures:
                failures[found.maker] = Parting(
                    title(found.maker), self._reason(found), *found[2:4]
                )
        results = ours.at("", 0, RESULT), theirs.at("", 0, RESULT)
        if not any(found.point.way == RESULT for found in findings):
            a, b = (
                ", ".join(f"{x.dtype} {x.shape}" for x in xs[:3]) or "no array" for xs in results
            )
            reason = f"the result is {a}, but the original's is {b}"
            if ours.bare and theirs.bare:
                failures.setdefault("", Parting(title(""), reason))
            else:
                self.notes.append(f"The results were not compared: {reason}")
        if self.padding is not None:
            self.notes.append("Padded positions were not compared")
        used = {twin for found in self.pairs.values() for twin in found.theirs}
        unpaired = {
            "model": [title(name) for name in ours.leaves if name not in self.pairs],
            "original": [theirs.side.title(name) for name in theirs.leaves if name not in used],
        }
        idle = [n for n, held in ours.side.weights.items() if held and n and n not in ours.calls]
        if idle:
            self.notes.append(f"Not called, so not compared by themselves: {some(idle)}")
        return Comparison(lines, list(failures.values()), unpaired, self.notes)

    def _reason(self, found: _Finding) -> str:
        point = found.point
        what = f"the {point.way} of {point.layer}" if point.layer else "the result"
        what = f"its {point.way}" if point.layer == found.maker != "" else what
        what += f" in call {point.call + 1}" if point.call else ""
        if math.isinf(found.error):
            return f"{what} is not finite on one side only"
        return (
            f"{what} is off by {found.error:.2g} of its size, where rounding explains "
            f"{found.allowed:.2g}"
        )


def _computed(trace: Trace) -> set[str]:
    """The dtypes that a model computes in. A look-up gives only that of its table."""
    return {
        x.dtype.name
        for point, x in trace.values.items()
        if point.way != OUT or any(y.dtype.kind not in "biu" for y in trace.at(*point[:2], IN))
    }


def _largest(positions: object) -> float:
    return float(np.abs(to_host(positions)).max(initial=0))


def _padding(arrays: list[Array]) -> np.ndarray | None:
    """The argument, if any, that marks one run of real tokens in each row of a batch."""
    for x in arrays:
        if len(x.shape) == 2 and sum(y.shape[:2] == x.shape for y in arrays) > 1:
            host = to_host(x)
            keep = host == 1
            edges = np.count_nonzero(keep[:, 1:] != keep[:, :-1], axis=1)
            marks = (keep | (host == 0)).all() and (edges <= 1).all()
            # Token types look alike, but no row of theirs is all ones.
            full = host.dtype == bool or keep.all(1).any() or keep[:, 0].all()
            if marks and full and keep.any(1).all() and not keep.all():
                return keep
    return None
