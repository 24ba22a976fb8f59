"""What ``arraybridge_runner`` returns. Nothing is imported or compiled until the first call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Generic

from .._compiler_thread import Unavailable, with_numba
from .._layout import REAL
from .._library import Array, Library
from .._prepare import team_of

if TYPE_CHECKING:
    from arraybridge import Graph

    from .program import GraphProgram
    from .units import Planner


class Runner(Generic[Array]):
    """Runs a graph on the kernels. Threads may race to plan it, and at worst do so twice."""

    def __init__(self, graph: Graph, library: Library[Array]) -> None:
        self.graph, self.library = graph, library
        written = {node.mutates.root for node in graph.nodes if node.mutates}
        self._written = [at for at, value in enumerate(graph.inputs) if value in written]
        self._programs: dict[bool, GraphProgram[Array] | None] = {}
        self._planner: Planner | None = None
        self._alike: Callable[[tuple[Array, ...]], bool] = lambda inputs: False

    def fits(self, inputs: tuple[Array, ...]) -> bool:
        return self._alike(inputs)

    def __call__(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        watched = self.graph.observed
        program = self._program(inputs, watched)
        if program is None or not self.library.begin([inputs[at] for at in self._written]):
            return self.graph.run(inputs)
        if watched:
            self.graph.explain(lambda: _described(self._program(inputs, False) or program))
        return program.run(inputs)

    def _program(self, inputs: tuple[Array, ...], watched: bool) -> GraphProgram[Array] | None:
        if watched not in self._programs:
            try:
                self._programs[watched] = self._planned(inputs, watched)
            except Unavailable:
                self._programs[watched] = None
        return self._programs[watched]

    def _planned(self, inputs: tuple[Array, ...], watched: bool) -> GraphProgram[Array] | None:
        graph = self.graph
        values = [*graph.inputs, *graph.constants, *[x for n in graph.nodes for x in n.results]]
        if not all(x.dtype in REAL or x.dtype in ("complex64", "complex128") for x in values):
            return None
        if not all(self.library.layout(0, x)[1] for x in inputs):
            return None
        team = team_of(self.library)
        with_numba(_load)
        from .frozen import Frozen
        from .program import GraphProgram
        from .units import Planner

        self._alike = self.library.alike(inputs)
        self._planner = self._planner or Planner(team, Frozen(self.graph, inputs, self.library))
        return GraphProgram(self.graph, self.library, self._planner, watched=watched)


def _load() -> None:
    from . import launch, program  # noqa: F401

    launch.native()


def _described(program: GraphProgram[Array]) -> Iterator[str]:
    """What was fused and what fell back, with like steps counted together."""
    steps = Counter(
        f"left to the library: {work.nodes[0].name} at {work.nodes[0].location}"
        if work.units is None
        else f"fused: {', '.join(node.name for node in work.nodes)}"
        for work in program.works
        if work.units is None or len(work.nodes) > 1
    )
    graph, launches = program.graph, program.launches
    yield (
        f"compiled on {graph.target}: {len(graph.nodes)} nodes in "
        f"{launches} launch{'es' * (launches != 1)} of numba's kernels"
    )
    for line, count in steps.items():
        yield f"  {line}" + f" ({count} times)" * (count > 1)
