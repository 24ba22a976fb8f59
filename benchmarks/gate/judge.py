"""Decide which benchmarks got slower, on a machine whose speed drifts.

Noise is of two kinds. A neighbour slows the machine for a while: the commits take turns of a few
milliseconds, so that it slows both. And a process may be lucky in where its memory lies, for as
long as it lives: a suspect is measured again in fresh processes before it raises an alarm.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from ..lane import Lane
from . import runner
from .runner import Broken, Listed

FACTOR = 1.15
_SUSPECT = 1.1
_SCREEN_TURNS, _TRIAL_TURNS = 4, 12
_TO_CONVICT, _TO_ACQUIT, _MOST_RETRIALS = 5, 2, 15
"""The lead that slow retrials must gain over the others, or the others over them."""


class Trial(NamedTuple):
    """One benchmark in one pair of processes."""

    base: float
    new: float
    ratio: float


@dataclass
class Outcome:
    slower: dict[str, Trial] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    uncompared: dict[str, str] = field(default_factory=dict)
    trials: dict[str, list[Trial]] = field(default_factory=lambda: defaultdict(list))
    skipped: int = 0


def decided(ratios: Sequence[float]) -> bool | None:
    """Whether a benchmark is slower, from its screening and its retrials. None: try again."""
    screening, *retrials = ratios
    lead = sum(1 if ratio > FACTOR else -1 for ratio in retrials)
    if lead >= _TO_CONVICT:
        return True
    cleared = screening <= _SUSPECT or lead <= -_TO_ACQUIT or len(retrials) >= _MOST_RETRIALS
    return False if cleared else None


def alternate(base: Callable[[], float], new: Callable[[], float], turns: int) -> Trial:
    """Each ratio comes from two turns in a row, and neither commit always goes first."""
    pairs = [(base(), new()) if turn % 2 else (new(), base())[::-1] for turn in range(turns)]
    ratio = median(after / before if before else 1.0 + after for before, after in pairs)
    return Trial(median(pair[0] for pair in pairs), median(pair[1] for pair in pairs), ratio)


class Comparison:
    """The suite on two installed commits."""

    def __init__(self, base: Path, new: Path, suite: Path, say: Callable[[str], Any]) -> None:
        self.sites, self.suite, self.say = (base, new), suite, say
        self.outcome = Outcome()
        self.current = "the suite's import"

    def run(self, wanted: Callable[[str], Any]) -> Outcome:
        with self._fresh() as lanes:
            self.before, self.after = (lane(runner.listing) for lane in lanes)
        backends = defaultdict(list)
        # Peak memory is a whole process's, so it goes before anything else has run there.
        for label in sorted(filter(wanted, self.after), key=lambda label: "peakmem_" not in label):
            backends[self.after[label].backend].append(label)
        for label in filter(wanted, self.before.keys() - self.after.keys()):
            self.outcome.uncompared[label] = "it was removed"
        for backend, labels in backends.items():
            turns = _SCREEN_TURNS
            while labels:
                again = " again" if turns == _TRIAL_TURNS else ""
                self.say(f"{backend or 'the rest'}: measuring {len(labels)}{again}")
                with self._fresh() as lanes:
                    labels = [label for label in labels if self._undecided(label, lanes, turns)]
                turns = _TRIAL_TURNS
        return self.outcome

    @contextmanager
    def _fresh(self) -> Iterator[tuple[Lane, Lane]]:
        with Lane() as base, Lane() as new:
            for lane, site in zip((base, new), self.sites, strict=True):
                lane(runner.start, site, self.suite)
            yield base, new

    def _undecided(self, label: str, lanes: tuple[Lane, Lane], turns: int) -> bool:
        base, new = lanes
        self.current = label
        try:
            if not self._enter(label, base, new):
                return False
            trial = alternate(lambda: base(runner.turn), lambda: new(runner.turn), turns)
        except Broken as error:
            self.outcome.broken[label] = str(error)
            return False
        trials = self.outcome.trials[label]
        trials.append(trial)
        slower = decided([trial.ratio for trial in trials])
        if slower:
            self.outcome.slower[label] = sorted(trials, key=lambda t: t.ratio)[len(trials) // 2]
        return slower is None

    def _enter(self, label: str, base: Lane, new: Lane) -> bool:
        """Set the benchmark up on both commits, and say whether it can be compared."""
        before: Listed | None = self.before.get(label)
        with ThreadPoolExecutor(1) as beside:
            earlier = beside.submit(lambda: before is not None and base(runner.enter, before))
            runs = new(runner.enter, self.after[label])
        ran = not earlier.exception() and earlier.result()
        if ran and not runs:
            raise Broken("It ran on the base, and is now skipped.")
        if not runs:
            self.outcome.skipped += 1
        elif before is None or not ran:
            self.outcome.uncompared[label] = "it does not run on the base"
        elif before.version != self.after[label].version:
            self.outcome.uncompared[label] = "its work changed"
        return runs and label not in self.outcome.uncompared
