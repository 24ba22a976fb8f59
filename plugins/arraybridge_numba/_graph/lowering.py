"""Deciding, for each node of a graph, whether it is a view, a kernel's work, or the library's."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from arraybridge import Graph, Node, Value

from .._kernels import ENTRIES
from .._layout import dense
from .._library import Library
from .formulas import Operand, Unfit, cast, flattened, formula_of
from .memory import Buffer, View, whole
from .units import Planner, Unit, indexed, is_dense, layout_of, overlaps_itself, reshaped

_MOST_FUSED = 16  # nodes in one kernel, which bounds its compile time and the operands kept for it
_JOINS = ("concat", "concatenate", "stack")


class Work(NamedTuple):
    """Some nodes, of which only the last leaves a result, and the units that do what they do."""

    nodes: Sequence[Node]
    units: Sequence[Unit] | None
    """None if the library is to run the node."""


def is_view(node: Node) -> bool:
    return not (node.mutates or node.operation) and all(value.base for value in node.results)


class Lowering:
    """With ``watched``, no operation is fused, so that each has arrays to show to observers."""

    def __init__(self, graph: Graph, library: Library, planner: Planner, *, watched: bool) -> None:
        self.graph, self.library, self.planner, self.watched = graph, library, planner, watched
        self._views: dict[Value, View] = {}
        self._formulas: dict[Node, Operand] = {}
        self._targets: dict[Node, View] = {}
        for value in (*graph.inputs, *graph.constants):
            self.view(value).buffer.given = self.view(value).buffer.held = True
        for node in graph.nodes:
            if not is_view(node) and self._is_ours(node):
                with contextlib.suppress(Unfit):
                    self._read_formula(node)

    def view(self, value: Value) -> View:
        if value not in self._views:
            layout = layout_of(value)
            buffer = self.view(value.base).buffer if value.base else Buffer(layout, value)
            self._views[value] = View(buffer, value.offset * layout.itemsize, layout)
        return self._views[value]

    def works(self) -> Iterator[Work]:
        groups = self._groups()
        fused = {node for group in groups.values() for node in group[:-1]}
        for node in self.graph.nodes:
            if node in fused or is_view(node):
                continue
            group = groups.get(node, [node])
            try:
                yield Work(group, self._fused(group) if node in groups else self._units(node))
            except Unfit:
                for each in group:
                    for value in each.results:
                        self.view(value).buffer.given |= value.base is None
                    yield Work([each], None)

    def _is_ours(self, node: Node) -> bool:
        """Whether the kernels may stand in for the eager call, which no stranger's would take."""
        if not node.plugins <= {"numba", self.library.plugin}:
            return False
        if node.mutates:
            in_place = all(value.root is node.mutates.root for value in node.results)
            return in_place and not overlaps_itself(layout_of(node.mutates))
        return all(not value.base and is_dense(layout_of(value)) for value in node.results)

    def _read_formula(self, node: Node) -> None:
        if node.name == "__setitem__":
            target, index, new = node.args
            view = indexed(self.view(target), index)
            if isinstance(new, Value) and len(new.shape) > len(view.layout.shape):
                raise Unfit
            formula = cast(new, target.dtype)
        else:
            formula = formula_of(node, wide_factors=self.library.wide_factors)
            view = self.view(node.mutates or node.results[0])
        if not view.layout.size:
            raise Unfit
        self._formulas[node], self._targets[node] = formula, view

    def _groups(self) -> dict[Node, list[Node]]:
        """Each elementwise node that leaves a result, after the ones that are fused into it.

        A value is fused if one group alone reads it, at its own shape, with no write in between.
        """
        readers: defaultdict[Value, set[Node | None]] = defaultdict(set)
        for value in self.graph.outputs:
            readers[value.root].add(None)
        groups: dict[Node, list[Node]] = {}
        open_groups: set[Node | None] = set()
        for node in reversed(self.graph.nodes):
            last: Node | None = node
            alone = self.watched and node.operation
            if node.mutates:
                open_groups.clear()
            if node in self._formulas:
                users = set() if node.mutates or alone else readers[node.results[0]]
                user = next(iter(users)) if len(users) == 1 else None
                if (
                    user
                    and user in open_groups
                    and len(groups[user]) < _MOST_FUSED
                    and self._targets[user].layout.shape == node.results[0].shape
                ):
                    groups[last := user].insert(0, node)
                else:
                    groups[node] = [node]
                    open_groups.add(None if alone else node)
            for value in node.operands:
                stored = value.base or value is node.mutates
                readers[value.root].add(None if stored else last)
        return groups

    def _fused(self, group: Sequence[Node]) -> list[Unit]:
        *inner, last = group
        formulas = {node.results[0]: self._formulas[node] for node in inner}
        expression, values, numbers = flattened(self._formulas[last], formulas.get)
        operands, out = [self.view(value) for value in values], self._targets[last]
        if operands == [out] and len(expression) == 1:  # what `x[i] += y` ends with
            return []
        if not last.mutates or not any(x != out and x.may_overlap(out) for x in operands):
            return [self.planner.elementwise(expression, operands, numbers, out)]
        aside = whole(Buffer(dense(0, out.layout.shape, out.layout.dtype, out.layout.order())))
        first = self.planner.elementwise(expression, operands, numbers, aside)
        return [first, self.planner.copy(aside, out)]

    def _units(self, node: Node) -> list[Unit]:
        if not self._is_ours(node):
            raise Unfit
        if node.name == "write_at":
            return self._write_at(node)
        if node.mutates or not node.results:
            raise Unfit
        out, first = self.view(node.results[0]), node.args[0] if node.args else None
        if node.operation:
            if node.name not in ENTRIES:
                raise Unfit
            return self.planner.operation(node, self.view, [*map(self.view, node.results)])
        if node.name in _JOINS and isinstance(first, list | tuple):
            return self._joined(node, first, out)
        if not isinstance(first, Value):
            raise Unfit
        by_rows = node.name == "__getitem__" or (node.name, node.kwargs) == ("take", {"axis": 0})
        if by_rows and len(node.args) == 2 and isinstance(ids := node.args[1], Value):
            return [self.planner.rows(node, self.view(first), self.view(ids), out)]
        if node.name == "__getitem__":  # NumPy copies a single element
            return [self.planner.copy(indexed(self.view(first), node.args[1]), out)]
        plain = len(node.args) <= 2 and node.kwargs.keys() <= {"shape", "copy"}
        if node.name == "reshape" and plain and out.layout.row_major:
            strides = dense(0, first.shape, first.dtype).strides
            return [self.planner.copy(self.view(first), reshaped(out, first.shape, strides))]
        raise Unfit

    def _write_at(self, node: Node) -> list[Unit]:
        if not all(isinstance(x, Value) for x in node.args):
            raise Unfit
        buffer, new, start = map(self.view, node.args)
        if not new.may_overlap(buffer):
            return [self.planner.write_at(node, buffer, new, start)]
        aside = whole(Buffer(dense(0, new.layout.shape, new.layout.dtype)))
        return [self.planner.copy(new, aside), self.planner.write_at(node, buffer, aside, start)]

    def _joined(self, node: Node, pieces: Sequence[object], out: View) -> list[Unit]:
        axis = node.kwargs.get("axis", node.args[1] if node.args[1:] else 0)
        if type(axis) is not int or node.kwargs.keys() - {"axis"}:
            raise Unfit
        before, start, units = (slice(None),) * (axis % len(out.layout.shape)), 0, []
        for piece in pieces:
            if not isinstance(piece, Value) or piece.dtype != out.layout.dtype:
                raise Unfit
            if 0 not in piece.shape:
                stop = start + (1 if node.name == "stack" else piece.shape[axis])
                place = indexed(
                    out, (*before, start if node.name == "stack" else slice(start, stop))
                )
                units.append(self.planner.copy(self.view(piece), place))
                start = stop
        if not units:
            raise Unfit
        return units
