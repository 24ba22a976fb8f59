"""Decide which benchmarks got slower, on a machine whose speed drifts.

Noise is of two kinds. A neighbour slows the machine for a while: the commits take turns of a few
milliseconds, so that it slows both. And a process may be lucky in where its memory lies, for as
long as it lives: a suspect is measured again in fresh processes before it raises an alarm.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from statistics import median
from typing import NamedTuple

from .builds import Build
from .lane import Broken, Lane, start
from .project import GateError

FACTOR = 1.15
_SUSPECT = 1.1
_SCREEN_TURNS, _TRIAL_TURNS = 8, 12
_TO_CONVICT, _TO_ACQUIT, _MOST_RETRIALS = 5, 2, 15
"""The lead that slow retrials must gain over the others, or the others over them."""
_IMPORT_TIMEOUT = 600


class Listed(NamedTuple):
    """One benchmark with one choice of its parameters."""

    name: str
    group: str
    """Benchmarks of one group share their processes."""
    version: str
    unit: str
    timeout: float | None


class Trial(NamedTuple):
    """One benchmark in one pair of processes."""

    base: float
    new: float
    ratio: float


@dataclass
class Outcome:
    slower: list[str] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)
    uncompared: dict[str, str] = field(default_factory=dict)
    trials: dict[str, list[Trial]] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)

    def typical(self, label: str) -> Trial:
        """The trial with the median ratio."""
        trials = sorted(self.trials[label], key=lambda trial: trial.ratio)
        return trials[len(trials) // 2]

    @property
    def status(self) -> int:
        return 2 if self.broken or not self.trials else int(bool(self.slower))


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
    ratio = median(_ratio(*pair) for pair in pairs)
    return Trial(median(pair[0] for pair in pairs), median(pair[1] for pair in pairs), ratio)


def _ratio(before: float, after: float) -> float:
    """Above 1 if the figure rose. A tracked figure may be zero or negative."""
    return 1 + (after - before) / abs(before) if before else math.inf if after > 0 else 1.0


class Comparison:
    """A suite on two installed commits. ``timeout`` serves benchmarks that state none."""

    def __init__(
        self, base: Build, new: Build, suite: Path, timeout: float, say: Callable[[str], object]
    ) -> None:
        self.builds, self.suite, self.timeout, self.say = (base, new), suite, timeout, say
        self.outcome = Outcome()

    def run(self, wanted: Callable[[str], object]) -> Outcome:
        with self._fresh():
            pass
        groups = defaultdict(list)
        for label in filter(wanted, self.after):
            groups[self.after[label].group].append(label)
        for label in filter(wanted, sorted(self.before.keys() - self.after.keys())):
            self.outcome.uncompared[label] = "it was removed"
        for group, labels in groups.items():
            while labels:
                again = " again" * (labels[0] in self.outcome.trials)
                self.say(f"Measuring {len(labels)}{again}{group and ': '}{group}")
                labels = self._round(labels)
        return self.outcome

    @contextmanager
    def _fresh(self) -> Iterator[tuple[Lane, Lane]]:
        """A new process for each commit, which has imported the suite."""
        with (
            ThreadPoolExecutor(1) as self.beside,
            start(self.builds[0], self.suite) as base,
            start(self.builds[1], self.suite) as new,
        ):
            # A file of the suite may import what the base does not have yet.
            earlier = self.beside.submit(base, _IMPORT_TIMEOUT, "listing", True)
            try:
                found = new(_IMPORT_TIMEOUT, "listing", False), earlier.result()
            except Broken as error:
                raise GateError(f"the benchmarks do not load on both commits.\n{error}") from None
            self.after, self.before = ({k: Listed(**v) for k, v in x.items()} for x in found)
            yield base, new

    def _round(self, labels: list[str]) -> list[str]:
        """Measure these in one pair of processes, and return those that need another."""
        undecided = []
        with self._fresh() as lanes:
            for done, label in enumerate(labels, 1):
                try:
                    if self._enter(label, *lanes) and self._judge(label, *lanes) is None:
                        undecided.append(label)
                except Broken as error:
                    self.outcome.broken[label] = str(error)
                except _BaseFailed as error:
                    self.outcome.uncompared[label] = f"it fails on the base ({error})"
                else:
                    continue
                return labels[done:] + undecided  # a process may be dead, or half set up
        return undecided

    def _judge(self, label: str, base: Lane, new: Lane) -> bool | None:
        timeout = self.after[label].timeout or self.timeout
        turns = _TRIAL_TURNS if label in self.outcome.trials else _SCREEN_TURNS
        trial = alternate(lambda: base(timeout, "turn"), lambda: new(timeout, "turn"), turns)
        for lane in base, new:
            lane(timeout, "leave")
        self.outcome.units[label] = self.after[label].unit
        trials = self.outcome.trials.setdefault(label, [])
        trials.append(trial)
        if slower := decided([trial.ratio for trial in trials]):
            self.outcome.slower.append(label)
        return slower

    def _enter(self, label: str, base: Lane, new: Lane) -> bool:
        """Set the benchmark up on both commits, and say whether it can be compared."""
        before, after = self.before.get(label), self.after[label]
        timeout = after.timeout or self.timeout
        earlier = self.beside.submit(lambda: before and base(timeout, "enter", before.name))
        runs = new(timeout, "enter", after.name)
        if error := earlier.exception():
            raise _BaseFailed(str(error).splitlines()[-1])
        ran = earlier.result()
        if ran and not runs:
            raise Broken("It ran on the base, and is now skipped.")
        if not runs:
            self.outcome.skipped.append(label)
        elif before is None or not ran:
            self.outcome.uncompared[label] = "it does not run on the base"
        elif before.version != after.version:
            self.outcome.uncompared[label] = "its work changed"
        else:
            return True
        for lane in compress((base, new), (ran, runs)):
            lane(timeout, "leave")
        return False


class _BaseFailed(Exception):
    """A benchmark that is broken only on the base, which the new commit may have fixed."""
