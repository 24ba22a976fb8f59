"""What a row of the race consists of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

from arraybridge._measure.clock import seconds

US = "arraybridge"

Figures = dict[str, dict[str, float]]
"""By case, then by contender. Less is better."""


class Absent(Exception):
    """A contender cannot run on this machine, for the reason given."""


class WrongAnswer(Exception):
    """A contender's answer differs from the reference."""


class Entry(NamedTuple):
    """One contender, ready to run one case."""

    answer: Callable[[], Any]
    """Gives a host array, or a dict of them, to be checked."""
    measure: Callable[[], float]


def timed(run: Callable[[], Any], to_host: Callable[[Any], Any] = np.asarray) -> Entry:
    """The entry for a call that returns its finished result."""
    return Entry(lambda: to_host(run()), partial(seconds, run, 0.012))


class Goal(NamedTuple):
    """A figure to report, and the target for it, if there is one."""

    label: str
    value: Callable[[Figures], float]
    """Raises `KeyError` if it needs a contender or a case that did not run."""
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "x"


@dataclass(frozen=True)
class Row:
    """Cases, the contenders that run them, and the goals that their figures are held to."""

    name: str
    title: str
    method: str
    cases: Mapping[str, Any]
    contenders: Mapping[str, Callable[[Any], Entry]]
    """Each makes its entry for a case, in a process of its own."""
    reference: Callable[[Any], Any]
    goals: Sequence[Goal]
    unit: str = "seconds"
    remark: Callable[[], str] = str
    """Asked after the run, for what a reader must know of the peers as they were installed."""
    rounds: int = 5
    ratios: bool = True
    """Whether the ratio of two contenders' figures means something."""
    tolerances: Mapping[str, float] = field(default_factory=dict)
    """By contender, where its error against the reference's scale may exceed float32's."""


def _speedups(figures: Figures, peers: Sequence[str], ours: str) -> list[float]:
    """For each case: the best of the peers' times over ours."""
    return [min(times[peer] for peer in peers) / times[ours] for times in figures.values()]


def mean_speedup(*peers: str, ours: str = US) -> Callable[[Figures], float]:
    return lambda figures: geometric_mean(_speedups(figures, peers, ours))


def worst_speedup(*peers: str, ours: str = US) -> Callable[[Figures], float]:
    return lambda figures: min(_speedups(figures, peers, ours))


def draw(seed: int, *shape: int) -> np.ndarray:
    """The same float32 values in every process, between -3 and 3."""
    x = np.random.default_rng(seed).random(shape, dtype=np.float32)
    x -= 0.5
    x *= 6
    return x
