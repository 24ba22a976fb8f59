"""Running a call on some library's arrays, from a plan that is remembered by the call's metadata.

Numba is imported when the first plan is made, and no sooner.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from ._frame import OPERANDS, OUT_OF_MEMORY, WORKSPACE
from ._layout import Layout, dense

if TYPE_CHECKING:
    from ._plan import Plan
    from ._team import Team

Array = Any
Key = tuple[Any, ...]
"""The operation, a tuple of its options, and (shape, strides, dtype) or None for four operands."""

Call = Callable[[Array, Array, Array, Array], Array]

_MOST_CALLS = 2048

# A fork must not catch another thread inside Numba's import or its compiler, whose locks the
# child would inherit with nobody to release them.
_planning = threading.RLock()


class Program(NamedTuple):
    """A plan with what launches it."""

    launch: Callable[..., int]
    board: int
    plan: Plan


class Library:
    """An array library, as the kernels see it. A subclass says how to reach its arrays."""

    indirect: ClassVar[bool] = False
    """Whether `address` gives an ndarray's id, and not the address of its values."""

    def __init__(self) -> None:
        self.calls: dict[Key, Call] = {}
        self.team: Team | None = None
        self.forked = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=_planning.acquire,
                after_in_parent=_planning.release,
                after_in_child=self._after_fork,
            )

    def size(self, x: Array) -> int:
        raise NotImplementedError

    def describe(self, a: Array, b: Array, c: Array, d: Array) -> tuple[Any, ...] | None:
        """Return the operands' part of a `Key`, or None to decline them."""
        raise NotImplementedError

    def layout(self, slot: int, shape: Any, strides: Any, dtype: Any) -> tuple[Layout, bool]:
        """Describe an operand, and say whether it can be read where it lies."""
        raise NotImplementedError

    def empty(self, layout: Layout) -> Array:
        raise NotImplementedError

    def address(self, x: Array) -> int:
        raise NotImplementedError

    def launching(self, program: Program, frame: int) -> Call:
        """Return `execute` for a row-major result and one frame, spelled out for speed."""
        raise NotImplementedError

    def limit(self) -> int:
        """Return the library's own limit on threads."""
        return 1 << 16

    def new_team(self) -> Team:
        from ._team import Team

        return Team()

    def accepts(self, op: str, plan: Plan) -> bool:
        return True

    def run(
        self, op: str, options: Any, a: Array, b: Array = None, c: Array = None, d: Array = None
    ) -> Array:
        call = self.prepare(op, options, a, b, c, d)
        return call if call is NotImplemented else call(a, b, c, d)

    def prepare(
        self, op: str, options: Any, a: Array, b: Array = None, c: Array = None, d: Array = None
    ) -> Call:
        """Return what runs this kind of call, or ``NotImplemented``."""
        if (described := self.describe(a, b, c, d)) is None:
            return NotImplemented
        key = (op, options, *described)
        if (call := self.calls.get(key)) is None:
            call = self._call(program) if (program := self.program(key)) else NotImplemented
            if len(self.calls) >= _MOST_CALLS:
                self.calls.clear()
            self.calls[key] = call
        return call

    def _call(self, program: Program) -> Call:
        plan = program.plan
        if len(plan.addresses) == 1 and plan.out.row_major and not (plan.copies or plan.workspace):
            return self.launching(program, plan.addresses[0])
        return partial(self.execute, program)

    def program(self, key: Key) -> Program | None:
        """Plan a kind of call. None declines it."""
        with _planning:
            from ._ops import PLANNERS

            op, options, *given = key
            plan = self._new_plan([True, *given])
            layouts: list[Layout | None] = []
            for slot, description in enumerate(given, 1):
                layout, readable = self.layout(slot, *description) if description else (None, True)
                layouts.append(layout if readable or not layout else plan.copy(layout))
            planner, operands = PLANNERS[op]
            if plan.machine.float16 or all(x.dtype != "float16" for x in layouts if x):
                planner(plan, *layouts[:operands], *options)
            return self._ready(plan) if plan.steps and self.accepts(op, plan) else None

    def execute(self, program: Program, *operands: Array) -> Array:
        plan = program.plan
        arrays: list[Array] = [self.empty(plan.out), *operands, None]
        for slot, target in plan.copies:
            copy = self.empty(target) if target.slot else arrays[0]
            copy[...] = arrays[slot]
            arrays[slot] = copy
        if plan.workspace:
            arrays[WORKSPACE] = self.empty(dense(WORKSPACE, [plan.workspace], "uint8"))
        if flags := self._launch(program, arrays):
            self.settle(program, flags, arrays)
        return arrays[0]

    def settle(self, program: Program, flags: int, arrays: list[Array]) -> None:
        """Deal with the flags that a launch returned."""
        plan = program.plan
        if flags != OUT_OF_MEMORY and plan.repair:
            with _planning:
                if plan.repaired is None:
                    again = self._new_plan([x is not None for x in arrays])
                    plan.repair(again)
                    plan.repaired = self._ready(again)
            flags = self._launch(plan.repaired, arrays)
        if flags == OUT_OF_MEMORY:
            raise MemoryError("no memory is left for a kernel's working space")

    def _launch(self, program: Program, arrays: list[Array]) -> int:
        addresses = [0 if x is None else self.address(x) for x in arrays]
        limit, flags = self.limit(), 0
        # Between frames Python looks at its signals, so Ctrl-C finds the team at rest.
        for frame in program.plan.addresses:
            flags |= program.launch(frame, program.board, limit, *addresses)
        return flags

    def _new_plan(self, present: list[Any]) -> Plan:
        from ._plan import Plan
        from ._simd import host

        if self.team is None:
            self.team = self.new_team()
            # glibc keeps freed memory only up to twice the largest block that it has seen. With
            # less, each layer's results are faulted in anew, which is a fifth of a prefill's time.
            np.empty(16 << 20, np.uint8)
        slots = sum(1 << slot for slot in range(OPERANDS - 1) if present[slot])
        return Plan(host(), self.team.cores, slots if self.indirect else 0)

    def _ready(self, plan: Plan) -> Program:
        from ._schedule import launcher

        assert self.team is not None
        plan.compile()
        self.team.start(plan.threads)
        return Program(launcher(), self.team.address, plan)

    def _after_fork(self) -> None:
        """The child has none of our threads, so it starts its own when it next makes a plan."""
        self.calls.clear()
        self.team, self.forked = None, True
        _planning.release()
