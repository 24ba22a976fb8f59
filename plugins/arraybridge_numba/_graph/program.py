"""A graph that is ready to run: its launches, the library's calls between them, and its arena."""

import functools
from collections.abc import Callable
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

Arrays: TypeAlias = dict[Value, Any]
"""What Python holds during a call. A NumPy scalar is held as an array with no axes."""
Step: TypeAlias = Callable[[Arrays, Arena], None]


def _as_given(arrays: Arrays, values: list[Value]) -> Arrays:
    """The values as the library would have made them."""
    return {value: arrays[value][()] if value.scalar else arrays[value] for value in values}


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
        self._last_use: dict[Value, int] = {}
        self._steps: list[tuple[Step, list[Value]]] = []
        for step in schedule.steps:
            run = self._launch(step) if isinstance(step, Batch) else self._call(step)
            self._steps.append((run, []))
        for value in self._last_use.keys() - {*graph.outputs, *graph.inputs, *graph.constants}:
            self._steps[self._last_use[value]][1].append(value)
        self._scalars = [value for value in (*graph.inputs, *graph.constants) if value.scalar]

    def run(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        arrays: Arrays = dict(zip(self.graph.inputs, inputs, strict=True))
        arrays.update(self.graph.constants)
        for value in self._scalars:
            arrays[value] = np.asarray(arrays[value])
        arena = self._arenas.borrow(self.size)
        try:
            for step, finished in self._steps:
                step(arrays, arena)
                for value in finished:
                    del arrays[value]
        finally:
            self._arenas.give_back(arena)
        return tuple([arrays[x][()] if x.scalar else arrays[x] for x in self.graph.outputs])

    def _uses(self, values: list[Value]) -> list[Value]:
        self._last_use.update(dict.fromkeys(values, len(self._steps)))
        return values

    def _call(self, node: Node) -> Step:
        operands = self._uses(node.operands)
        self._uses([*node.results])
        return lambda arrays, _: self._keep(arrays, node, node.run(_as_given(arrays, operands)))

    def _keep(self, arrays: Arrays, node: Node, results: tuple[Array, ...]) -> None:
        """Hold a library's results. The plans count on the layouts that the trace saw."""
        for value, x in zip(node.results, results, strict=True):
            if value.scalar:
                arrays[value] = np.asarray(x)
            elif value.base or 0 in value.shape or self._lies_as(x, value):
                arrays[value] = x
            else:
                low, high = (layout := layout_of(value)).reach
                arrays[value] = self.library.over(np.empty(high - low, np.uint8), layout)
                own = tuple([slice(None if stride else 1) for stride in layout.strides])
                arrays[value][own] = x[own]

    def _lies_as(self, x: Array, value: Value) -> bool:
        layout, readable = self.library.layout(0, x)
        return readable and layout.lies_as(value.strides)

    def _launch(self, batch: Batch) -> Step:
        held = {buffer: buffer.value for buffer in batch.buffers() if buffer.held and buffer.value}
        numbers = {buffer: at for at, buffer in enumerate(held)}
        roots = self._uses([*held.values()])
        new = [(x, b.layout) for b, x in held.items() if not b.given and b not in self._made]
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
            for value, layout in new:
                arrays[value] = library.empty(layout)
            given, limit, _owner = library.table(tuple(map(arrays.__getitem__, roots)))
            flagged = functools.partial(self._flagged, arrays, arena, limit)
            script.run(given, limit, arena.words[start // 8 :], arena.address + start, flagged)

        return self._watched(batch.watched, launch) if batch.watched else launch

    def _watched(self, node: Node, launch: Step) -> Step:
        operands = self._uses(node.operands)

        def step(arrays: Arrays, arena: Arena) -> None:
            def kernel() -> tuple[Array, ...]:
                launch(arrays, arena)
                return tuple([arrays[value] for value in node.results])

            self._keep(arrays, node, node.show(_as_given(arrays, operands), "numba", kernel))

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
            return self.library.address(arrays[value.root]) + offset
        return arena.address + buffer.offset + offset

    def _at(self, address: int, layout: Layout) -> Array:
        return self.library.over(memory_at(address, layout), layout)
