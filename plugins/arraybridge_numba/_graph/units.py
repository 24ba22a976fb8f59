"""Turning one node, or one fused group of them, into compiled plans on views of buffers."""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from arraybridge import Node, Value

from .._kernels import ENTRIES
from .._layout import REAL, Layout, dense
from .._ops.elementwise import add_elementwise
from .._ops.embedding import plan_embedding
from .._ops.expressions import Expression, Term, kind_of
from .._plan import Plan
from .._prepare import planner
from .._team import Team
from .formulas import Unfit
from .frozen import Frozen
from .memory import Buffer, View, whole
from .script import Compiled


@dataclass(eq=False)
class Unit:
    """A compiled plan, and the memory of each of its slots."""

    compiled: Compiled
    slots: Sequence[View | None]
    writes: Sequence[Buffer]
    node: Node | None = None
    """The node that the library is to run if the plan raises its flag and has no repair."""


def layout_of(value: Value) -> Layout:
    return Layout(0, value.shape, value.strides, value.dtype)


def is_dense(layout: Layout) -> bool:
    return layout.lies_as(dense(0, layout.shape, layout.dtype, layout.order()).strides)


def overlaps_itself(layout: Layout) -> bool:
    """Whether two of its elements may share memory."""
    reach = 1
    for stride, size in sorted(zip(map(abs, layout.strides), layout.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def indexed(view: View, index: object) -> View:
    """The view that integers, forward slices, None and an ellipsis select."""
    items = index if isinstance(index, tuple) else (index,)
    if not all(x is None or x is ... or type(x) in (int, slice) for x in items):
        raise Unfit
    layout = view.layout
    outline = as_strided(np.empty(0, np.uint8), layout.shape, layout.strides)  # never read
    part = outline[items if ... in items else (*items, ...)]
    moved = (part.ctypes.data - outline.ctypes.data) * layout.itemsize
    return View(view.buffer, view.offset + moved, Layout(0, part.shape, part.strides, layout.dtype))


def reshaped(view: View, shape: Sequence[int], strides: Sequence[int]) -> View:
    return view._replace(layout=Layout(0, tuple(shape), tuple(strides), view.layout.dtype))


@functools.cache
def _parameters(op: str) -> list[str]:
    return list(inspect.signature(ENTRIES[op].is_large).parameters)


def _arguments(node: Node) -> tuple[dict[str, Value | None], dict[str, object]]:
    """The operands and the settings that an operation's planner takes, by name."""
    operation, taken = node.operation, _parameters(node.name)
    assert operation is not None
    given = dict(zip(operation.positional, node.args, strict=False)) | node.kwargs
    if not all(name in taken or operation.is_default(name, x) for name, x in given.items()):
        raise Unfit
    named = {name: given.get(name, operation.defaults.get(name)) for name in taken}
    operands = {name: named.pop(name) for name in taken if name in operation.operands}
    if not all(x is None or isinstance(x, Value) for x in operands.values()):
        raise Unfit
    return operands, named


class Planner:
    """Makes units. Equal ones share a plan, so a model's many layers cost little more than one."""

    def __init__(self, team: Team, frozen: Frozen) -> None:
        self.team, self.frozen = team, frozen
        self._known: dict[Hashable, Compiled | None] = {}

    def _compiled(
        self, key: Hashable, views: Sequence[View | None], fill: Callable[..., None]
    ) -> Compiled:
        key = (key, *[view and view.layout for view in views])
        if key not in self._known:
            plan = Plan(self.team.machine, self.team.cores, len(views))
            layouts = [view and view.layout._replace(slot=i) for i, view in enumerate(views)]
            if all(x is None or (x.size and self.supports(x.dtype)) for x in layouts):
                fill(plan, *layouts)
            self._known[key] = Compiled(plan) if plan.steps else None
        if (compiled := self._known[key]) is None:
            raise Unfit
        return compiled

    def supports(self, dtype: str) -> bool:
        return dtype in REAL and (dtype != "float16" or self.team.machine.float16)

    def elementwise(
        self, expression: Expression, operands: Sequence[View], numbers: tuple[int, ...], out: View
    ) -> Unit:
        def fill(plan: Plan, *layouts: Layout) -> None:
            if all(self.supports(term.dtype) for term in expression):
                add_elementwise(plan, expression, layouts[:-1], numbers, layouts[-1])

        views = [*operands, out]
        return Unit(self._compiled((expression, numbers), views, fill), views, [out.buffer])

    def copy(self, source: View, out: View) -> Unit:
        expression = [Term("load", source.layout.dtype, (0,))]
        if source.layout.dtype != out.layout.dtype:
            expression.append(Term("astype", out.layout.dtype, (0,)))
        return self.elementwise(tuple(expression), [source], (), out)

    def write_at(self, node: Node, buffer: View, new: View, start: View) -> Unit:
        axis = node.kwargs["axis"] % len(buffer.layout.shape)

        def fill(plan: Plan, new: Layout, start: Layout, buffer: Layout) -> None:
            shape = [*buffer.shape]
            if len(new.shape) == len(shape) and new.dtype == buffer.dtype and start.size == 1:
                room, shape[axis] = shape[axis] - new.shape[axis], new.shape[axis]
                out, place = (
                    buffer._replace(shape=tuple(shape)),
                    (start, buffer.strides[axis], room),
                )
                if room >= 0 and kind_of(start.dtype) in "iu":
                    add_elementwise(plan, (Term("load", new.dtype, (0,)),), [new], (), out, place)

        views = [new, start, buffer]
        return Unit(self._compiled(("write_at", axis), views, fill), views, [buffer.buffer], node)

    def rows(self, node: Node, table: View, ids: View, out: View) -> Unit:
        """Rows of a matrix by index. The library deals with a negative one, as with a bad one."""
        fits = len(table.layout.shape) == 2 and ids.layout.dtype in ("int32", "int64")
        if not (fits and out.layout.row_major):
            raise Unfit
        compiled = self._compiled("rows", [ids, table], plan_embedding)
        return Unit(compiled, [ids, table, out], [out.buffer], node)

    def operation(
        self, node: Node, view_of: Callable[[Value], View], results: Sequence[View]
    ) -> list[Unit]:
        """An operation's plan, the copies that it asks for, and those to the traced layouts."""
        assert node.operation is not None
        operands, settings = _arguments(node)
        views = [view_of(x) if x else None for x in operands.values()]
        units: list[Unit] = []
        for at, name in enumerate(operands):
            view, wide = views[at], results[0].layout.dtype
            narrow = view and node.operation.operands[name].name == "weight"
            if (
                view
                and narrow
                and view.layout.dtype != wide
                and not ENTRIES[node.name].narrow_weights
            ):
                views[at] = copy = whole(Buffer(dense(0, view.layout.shape, wide)))
                units.append(self.copy(view, copy))

        frozen = tuple([at for at, view in enumerate(views) if view and view in self.frozen])

        def fill(plan: Plan, *layouts: Layout | None) -> None:
            named: dict[str, Any] = dict(zip(operands, layouts, strict=True))
            plan.frozen = frozen
            planner(node.name)(plan, **named, **settings)

        compiled = self._compiled((node.name, repr(settings), frozen), views, fill)
        plan = compiled.plan
        wanted = [(view.layout.shape, view.layout.dtype) for view in results]
        if [(out.shape, out.dtype) for out in plan.results] != wanted:  # as under autocast
            raise Unfit
        targets = {out.slot: view for out, view in zip(plan.results, results, strict=True)}
        own, after = [], []
        for layout in plan.buffers:
            view = whole(Buffer(layout._replace(slot=0)))
            if (target := targets.get(layout.slot)) and layout.lies_as(target.layout.strides):
                view = target
            elif target:
                after.append(self.copy(view, target))
            own.append(view)
        slots = [*views, *own]
        for repack in plan.repacks:
            slots[repack.target.slot] = self.frozen.repacked(slots[repack.source.slot], repack)
        for x, layout in plan.copies:
            source, target = slots[x.slot], slots[layout.slot]
            assert source is not None
            assert target is not None
            sizes = layout.shape[len(layout.shape) - len(source.layout.shape) :]
            source = reshaped(
                source, [*map(min, source.layout.shape, sizes)], source.layout.strides
            )
            units.append(self.copy(source, reshaped(target, layout.shape, layout.strides)))
        slots += map(view_of, node.operands if units else ())  # the library may yet need them
        return [*units, Unit(compiled, slots, [view.buffer for view in own], node), *after]
