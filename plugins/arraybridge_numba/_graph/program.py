"""A graph that is ready to run: its launches, the library's calls between them, and its arena."""

import functools
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any, Generic, TypeAlias

import numpy as np

from arraybridge import Graph, Node, Value

from .._compiler_thread import Unavailable
from .._frame import ABSENT
from .._layout import Layout
from .._library import Array, Library
from .launch import ARENA, NOTHING
from .lowering import Lowering
from .memory import Arena, Buffer, View, arenas, lay_out, memory_at
from .schedule import Batch, Schedule
from .script import Address, Placed, Script
from .units import Planner, layout_of

Arrays: TypeAlias = list[Any]
"""What Python holds during a call, inputs first. A NumPy scalar is an array with no axes."""
Step: TypeAlias = Callable[[Arrays, Arena], None]


def _picker(places: list[int]) -> Callable[[Arrays], tuple[Any, ...]]:
    return itemgetter(*places) if places[1:] else lambda arrays: tuple([arrays[i] for i in places])


class GraphProgram(Generic[Array]):
    """It never changes, so any number of threads may run it at once."""

    def __init__(self, graph: Graph, library: Library[Array], planner: Planner, *, watched: bool):
        self.graph, self.library, self.team = graph, library, planner.team
        lowering = Lowering(graph, library, planner, watched=watched)
        schedule = Schedule(lowering)
        self.works, self._view, self._arenas = schedule.works, lowering.view, arenas()
        batches = [step for step in schedule.steps if isinstance(step, Batch)]
        self.launches = len(batches)
        buffers = {buffer: None for batch in batches for buffer in batch.buffers()}
        # These come first in the arena, and then what each launch needs for itself.
        self.size = self._planned = lay_out(b for b in buffers if not b.held and b.kept is None)
        self._made: set[Buffer] = set()
        constants = graph.constants | schedule.constants
        given = [*graph.inputs, *constants]
        self._places = {value: place for place, value in enumerate(given)}
        self._last_use: dict[int, int] = {}
        self._steps: list[tuple[Step, list[int]]] = []
        for step in schedule.steps:
            run = self._launch(step) if isinstance(step, Batch) else self._call(step)
            self._steps.append((run, []))
        outputs = [self._places[value] for value in graph.outputs]
        for place in self._last_use.keys() - {*outputs, *range(len(given))}:
            self._steps[self._last_use[place]][1].append(place)
        self._rest = [*constants.values(), *[None] * (len(self._places) - len(given))]
        self._scalars_in = [self._places[value] for value in given if value.scalar]
        self._scalars_out = {self._places[value] for value in graph.outputs if value.scalar}
        self._outputs = _picker(outputs)

    def run(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        arrays: Arrays = [*inputs, *self._rest]
        for place in self._scalars_in:
            arrays[place] = np.asarray(arrays[place])
        arena = self._arenas.borrow(self.size)
        try:
            for step, finished in self._steps:
                step(arrays, arena)
                for place in finished:
                    arrays[place] = None
        finally:
            self._arenas.give_back(arena)
        for place in self._scalars_out:
            arrays[place] = arrays[place][()]
        return self._outputs(arrays)

    def _uses(self, values: Iterable[Value]) -> list[int]:
        """Note that the step in hand needs these, and return their places."""
        places = [self._places.setdefault(value, len(self._places)) for value in values]
        self._last_use.update(dict.fromkeys(places, len(self._steps)))
        return places

    def _operands(self, arrays: Arrays, node: Node) -> dict[Value, Any]:
        """As the library would have made them."""
        found = {x: arrays[self._places[x]] for x in node.operands}
        return {x: array[()] if x.scalar else array for x, array in found.items()}

    def _call(self, node: Node) -> Step:
        places = self._uses([*node.operands, *node.results])
        if node.name in ("asarray", "astype") and node.results[0].base:  # it returns its argument
            return lambda arrays, _: arrays.__setitem__(places[1], arrays[places[0]])
        return lambda arrays, _: self._keep(arrays, node, node.run(self._operands(arrays, node)))

    def _keep(self, arrays: Arrays, node: Node, results: tuple[Array, ...]) -> None:
        """Hold a library's results. The plans count on the layouts that the trace saw."""
        for value, x in zip(node.results, results, strict=True):
            place = self._places[value]
            if value.scalar:
                arrays[place] = np.asarray(x)
            elif value.base or 0 in value.shape or self._lies_as(x, value):
                arrays[place] = x
            else:
                low, high = (layout := layout_of(value)).reach
                arrays[place] = self.library.over(np.empty(high - low, np.uint8), layout)
                own = tuple([slice(None if stride else 1) for stride in layout.strides])
                arrays[place][own] = x[own]

    def _lies_as(self, x: Array, value: Value) -> bool:
        layout, readable = self.library.layout(0, x)
        return readable and layout.lies_as(value.strides)

    def _launch(self, batch: Batch) -> Step:
        held = {buffer: buffer.value for buffer in batch.buffers() if buffer.held and buffer.value}
        numbers = {buffer: at for at, buffer in enumerate(held)}
        pick = _picker(self._uses(held.values()))
        new = [
            (self._places[value], self.library.maker(buffer.layout))
            for buffer, value in held.items()
            if not buffer.given and buffer not in self._made
        ]
        self._made.update(held)

        def address(view: View | None) -> Address:
            if view is None:
                return NOTHING, ABSENT
            if view.buffer.kept is not None:
                return NOTHING, view.buffer.kept.ctypes.data
            if view.buffer.held:
                return numbers[view.buffer], view.offset
            return ARENA, view.buffer.offset + view.offset - self._planned

        waves = [
            [Placed(unit.compiled, [*map(address, unit.slots)], unit.node) for unit in wave]
            for wave in batch.waves
        ]
        script, library, start = Script(waves, self.team), self.library, self._planned
        self.size = max(self.size, start + script.size)

        def launch(arrays: Arrays, arena: Arena) -> None:
            for place, make in new:
                arrays[place] = make()
            given, limit, _owner = library.table(pick(arrays))
            flagged = functools.partial(self._flagged, arrays, arena, limit)
            script.run(given, limit, arena.words[start // 8 :], arena.address + start, flagged)

        return self._watched(batch.watched, launch) if batch.watched else launch

    def _watched(self, node: Node, launch: Step) -> Step:
        self._uses(node.operands)
        results = _picker(self._uses(node.results))

        def step(arrays: Arrays, arena: Arena) -> None:
            def kernel() -> tuple[Array, ...]:
                launch(arrays, arena)
                return results(arrays)

            self._keep(arrays, node, node.show(self._operands(arrays, node), "numba", kernel))

        return step

    def _flagged(
        self, arrays: Arrays, arena: Arena, limit: int, placed: Placed, slots: list[int]
    ) -> None:
        """Run a plan's repair. With none, the library raises its error, or knows the answer."""
        try:
            repair = placed.compiled.repair()
        except Unavailable:
            repair = None
        if repair:
            script = Script([[Placed(repair, [(NOTHING, at) for at in slots], None)]], self.team)
            spare = self._arenas.borrow(script.size)
            return script.run(0, limit, spare.words, spare.address, lambda *_: None)
        node, plan = placed.node, placed.compiled.plan
        assert node is not None
        operands = {
            x: self._at(self._address(x, arrays, arena), layout_of(x)) for x in node.operands
        }
        for out, x in zip(plan.results, node.run(operands), strict=False):
            self._at(slots[out.slot], out)[...] = x

    def _address(self, value: Value, arrays: Arrays, arena: Arena) -> int:
        buffer, offset, _ = self._view(value)
        if buffer.held:
            return self.library.address(arrays[self._places[value.root]]) + offset
        return arena.address + buffer.offset + offset

    def _at(self, address: int, layout: Layout) -> Array:
        return self.library.over(memory_at(address, layout), layout)
