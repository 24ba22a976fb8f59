"""Many compiled plans, laid out for one launch."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from arraybridge import Node

from .._frame import FIELDS, FIRST, LAST, NEEDS_WORKERS, SCRATCH, THREADS
from .._plan import LONGEST_FRAME, Plan, round_up, threads_for
from .._team import Team
from .launch import NOTHING, native

Address: TypeAlias = tuple[int, int]
"""The index of one of a launch's arrays, or `ARENA` or `NOTHING`; and some bytes further on."""


class Frame(NamedTuple):
    words: NDArray[np.int64]
    address: int
    cost: float
    threads: int
    scratch: int


def _frame(words: NDArray[np.int64], cost: float) -> Frame:
    return Frame(words, words.ctypes.data, cost, int(words[THREADS]), int(words[SCRATCH]))


class Compiled:
    """A finished plan. All the nodes of one shape share it."""

    def __init__(self, plan: Plan) -> None:
        plan.compile()
        self.plan, self.cost = plan, sum(step.cost for step in plan.steps)
        self.frames = [
            _frame(words, step.cost / len(step.frames))
            for step in plan.steps
            for words in step.frames
        ]
        self._repair: Compiled | None = None

    def repair(self) -> "Compiled | None":
        if self.plan.repair and not self._repair:
            self._repair = Compiled(self.plan.repairs())
        return self._repair


class Placed(NamedTuple):
    """A plan, and where each of its slots lies."""

    compiled: Compiled
    slots: Sequence[Address]
    node: Node | None


def _joined(members: Sequence[tuple[Frame, int]], cores: int) -> Frame:
    """One frame with the tasks of several, so that no thread waits between them.

    Threads are dealt runs of tasks, so each member's are spread evenly over the list.
    """
    tasks = sorted(
        ((at + 0.5) / len(own), frame.address, entry, task)
        for frame, entry in members
        for own in [range(frame.words[FIRST], frame.words[LAST])]
        for at, task in enumerate(own)
    )
    cost = sum(frame.cost for frame, _ in members)
    header = [native().side_by_side, 0, len(tasks), threads_for(len(tasks), cost, cores), 0, 0]
    assert len(header) == FIELDS
    return _frame(np.array(header + [word for task in tasks for word in task[1:]], np.int64), cost)


class Script:
    """Waves of plans. Those of one wave are independent, and run side by side."""

    def __init__(self, waves: Sequence[Sequence[Placed]], team: Team) -> None:
        self.team, self.launch = team, native().launch
        self._joined: dict[tuple[tuple[int, int], ...], Frame] = {}
        self._waves: list[tuple[int, list[tuple[Placed, int]]]] = []
        """For each stage: the stage after its wave, and that wave's plans with their entries."""
        entries: list[Address] = []
        stages: list[tuple[Frame, int]] = []
        for wave in waves:
            entries.append((NOTHING, 0))
            start, members = len(entries), []
            for placed in wave:
                members.append((placed, len(entries) + 1))
                entries += [(NOTHING, 0), *placed.slots]
            stages += self._stages(members, start)
            self._waves += [(len(stages), members)] * (len(stages) - len(self._waves))
        frames = [frame for wave in waves for placed in wave for frame in placed.compiled.frames]
        pitch = max(frame.scratch for frame in frames)
        memory = round_up(8 * len(entries), 128)
        self.size = memory + team.cores * pitch
        """The bytes that it needs at the start of the arena."""
        self.threads = max(frame.threads for frame, _ in stages)
        listed = [*entries, *[(frame.address, entry) for frame, entry in stages]]
        words = [len(entries), memory, pitch, *[word for pair in listed for word in pair]]
        self._words = np.array(words, np.int64)
        self.address = self._words.ctypes.data
        self._stops = [*_pauses([frame.cost for frame, _ in stages]), len(stages)]

    def _stages(self, members: list[tuple[Placed, int]], start: int) -> Iterator[tuple[Frame, int]]:
        for turn in range(max(len(placed.compiled.frames) for placed, _ in members)):
            due = [
                (placed.compiled.frames[turn], entry - start)
                for placed, entry in members
                if turn < len(placed.compiled.frames)
            ]
            if len(due) == 1:
                yield due[0][0], start + due[0][1]
                continue
            key = tuple([(frame.address, entry) for frame, entry in due])
            if key not in self._joined:
                self._joined[key] = _joined(due, self.team.cores)
            yield self._joined[key], start

    def run(
        self,
        given: int,
        limit: int,
        arena: NDArray[np.int64],
        address: int,
        flagged: Callable[[Placed, list[int]], None],
    ) -> None:
        """Run on the arrays in the table ``given``, and on an arena that lies at ``address``.

        ``flagged`` gets each plan that raised its flag, with its slots' addresses, once its wave is
        done. Between launches Python looks at its signals, so Ctrl-C finds the team at rest.
        """
        team, stage, repairs_at = self.team, 0, 0
        for stop in self._stops:
            while stage < stop:
                last = min(repairs_at, stop) or stop
                stage, status = self.launch(
                    self.address, team.address, limit, given, address, stage, last
                )
                if status == NEEDS_WORKERS:
                    team.start_workers(self.threads)
                elif status:
                    repairs_at = self._waves[stage - 1][0]
                if repairs_at and stage == repairs_at:
                    for placed, entry in self._waves[stage - 1][1]:
                        if arena[entry - 1]:
                            flagged(placed, arena[entry : entry + len(placed.slots)].tolist())
                    repairs_at = 0


def _pauses(costs: Sequence[float]) -> Iterator[int]:
    """The stages before which to return to Python."""
    spent = 0.0
    for stage, cost in enumerate(costs):
        if spent and spent + cost > LONGEST_FRAME:
            yield stage
            spent = 0
        spent += cost
