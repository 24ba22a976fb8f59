"""Running a compiled plan on a library's arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic

from ._compiler_thread import Unavailable
from ._frame import NEEDS_WORKERS, NULL_OPERAND, OUT_OF_MEMORY
from ._library import Array, Library, Result

if TYPE_CHECKING:
    from ._plan import Plan
    from ._team import Team


class Program(Generic[Array]):
    """A compiled plan, the team that runs it, and the library that holds its memory."""

    def __init__(self, plan: Plan, team: Team, library: Library[Array]) -> None:
        self.plan, self.team, self.library = plan, team, library
        self.frames = plan.compile()
        self._repair: Program[Array] | None = None

    def function(self) -> Callable[..., Result[Array]]:
        """Return the quickest function of the operands that does what `run` does."""
        plan = self.plan
        if len(self.frames) > 1 or plan.copies or plan.buffers != plan.results:
            return self.run
        if not all(out.row_major for out in plan.results):
            return self.run
        return (self.library.tuple_launch if plan.results[1:] else self.library.single_launch)(self)

    def run(self, *operands: Array | None) -> Result[Array]:
        arrays = (*operands, *map(self.library.empty, self.plan.buffers))
        for x, target in self.plan.copies:
            source, copy = arrays[x.slot], arrays[target.slot]
            assert source is not None
            assert copy is not None
            sizes = target.shape[len(target.shape) - len(x.shape) :]
            copy[...] = source if sizes == x.shape else source[tuple(map(slice, sizes))]
        return self.finish(self.launch(arrays), arrays)

    def launch(self, arrays: tuple[Array | None, ...]) -> int:
        """Run every frame on the arrays of these slots, and return the worst status."""
        flag = 0
        # Between frames Python looks at its signals, so Ctrl-C finds the team at rest.
        for frame in self.frames:
            while (status := self.library.launch(self, frame, arrays)) == NEEDS_WORKERS:
                self.team.start_workers(self.plan.threads)
            if status < 0:
                return status
            flag |= status
        return flag

    def finish(self, status: int, arrays: tuple[Array | None, ...]) -> Result[Array]:
        """Do what the status of a launch calls for, and return the result, or decline the call."""
        plan = self.plan
        if status == NEEDS_WORKERS:
            status = self.launch(arrays)
        if status > 0:
            if not plan.repair:  # a bad index, which the next in line reports
                return NotImplemented
            try:
                # Another thread may replace the attribute while this one runs the frames.
                repair = self._repair = self._repair or Program(
                    plan.repairs(), self.team, self.library
                )
            except Unavailable:
                return NotImplemented
            status = repair.launch(arrays)
        if status == NULL_OPERAND:
            return NotImplemented
        if status == OUT_OF_MEMORY:
            raise MemoryError("no memory is left for a kernel's working space")
        results = [x for out in plan.results if (x := arrays[out.slot]) is not None]
        return results[0] if len(results) == 1 else tuple(results)
