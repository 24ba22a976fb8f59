"""Ordering a graph's work into launches, and each launch into waves of independent units."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from arraybridge import Node, Value

from .formulas import LARGEST_FILL
from .lowering import Lowering, Work, is_view
from .memory import Buffer
from .units import Unit

# A unit moves up to run beside others only within these limits, since their memory adds up. Longer
# work hides the wait between waves anyway.
_WAVES_BACK = 4
_WIDEST_WAVE = 8
_LONGEST_WAVE = 10_000_000


@dataclass(eq=False)
class Batch:
    """What one launch runs."""

    waves: list[list[Unit]] = field(default_factory=list)
    watched: Node | None = None
    """The operation that this is all of, if observers are to see it."""

    def buffers(self) -> dict[Buffer, None]:
        units = [unit for wave in self.waves for unit in wave]
        return {view.buffer: None for unit in units for view in unit.slots if view}


def _is_small_source(node: Node) -> bool:
    return not node.operands and sum(math.prod(x.shape) for x in node.results) <= LARGEST_FILL


class Schedule:
    """``steps`` are launches and nodes for the library, in the order to run them."""

    def __init__(self, lowering: Lowering) -> None:
        self.lowering = lowering
        self.steps: list[Batch | Node] = []
        self.works = list(lowering.works())
        nodes = lowering.graph.nodes
        self._unmade = {value: node for node in nodes if is_view(node) for value in node.results}
        self._exposed = {node.mutates.root for node in nodes if node.mutates}
        self._batch, self._earlier_waves, self._floor = Batch(), 0, 0
        for work in self.works:
            self._add(work)
        self._hand_to_python(lowering.graph.outputs)
        made_once = {step for step in self.steps if isinstance(step, Node) and self._is_fixed(step)}
        self.constants = {node.results[0]: node.run({})[0] for node in made_once}
        """The results of nodes that need not run again."""
        self.steps = [step for step in self.steps if step not in made_once]

    def _is_fixed(self, node: Node) -> bool:
        """Whether a node makes the same small array every time, which only the kernels read."""
        made = node.name in ("arange", "asarray", "eye", "linspace") and _is_small_source(node)
        return made and node.results[0] not in self._exposed

    def _add(self, work: Work) -> None:
        node = work.nodes[-1]
        if work.units is None:
            if not _is_small_source(node):  # one of those can run before the launch in hand
                self._hand_to_python(node.operands)
            self.steps.append(node)
            self._hold(node.results)
        elif node.operation and self.lowering.watched:
            self._hand_to_python(node.operands)
            self._hold(node.results)
            self._batch.watched = node
            for unit in work.units:
                self._place(unit, alone=False)
            self._flush()
        else:
            for unit in work.units:
                self._place(unit, alone=node.mutates is not None)

    def _place(self, unit: Unit, *, alone: bool) -> None:
        """A write in place runs ``alone``, after all before it, as it may alias anything."""
        waves, base = self._batch.waves, self._earlier_waves
        buffers = [view.buffer for view in unit.slots if view]
        ready = max(self._floor, *[buffer.written + 1 for buffer in buffers]) - base
        for at in range(max(ready, len(waves) - _WAVES_BACK, 0), 0 if alone else len(waves)):
            cost = sum(other.compiled.cost for other in (*waves[at], unit))
            if len(waves[at]) < _WIDEST_WAVE and cost < _LONGEST_WAVE:
                break
        else:
            at = len(waves)
            waves.append([])
        waves[at].append(unit)
        if alone:
            self._floor = base + at + 1
        for buffer in unit.writes:
            buffer.written = base + at
        for buffer in buffers:
            buffer.first = base + at if buffer.first < 0 else min(buffer.first, base + at)
            buffer.last = max(buffer.last, base + at)

    def _flush(self) -> None:
        if self._batch.waves:
            self.steps.append(self._batch)
            self._earlier_waves += len(self._batch.waves)
        self._batch = Batch()

    def _hold(self, values: Iterable[Value]) -> None:
        for value in values:
            self.lowering.view(value).buffer.held = True

    def _hand_to_python(self, values: list[Value]) -> None:
        """End the launch, and have the library make those of these values that are views."""
        self._flush()
        self._hold(values)
        self._exposed.update(value.root for value in values)
        self.steps += self._viewers(values)

    def _viewers(self, values: list[Value]) -> Iterator[Node]:
        waiting = values[::-1]
        while waiting:
            node = self._unmade.get(waiting[-1])
            if node is None:
                waiting.pop()
            elif sources := [value for value in node.operands if value in self._unmade]:
                waiting += sources
            else:
                self._hold(node.operands)
                yield node
                for value in node.results:
                    del self._unmade[value]
