"""What a function can reach, through closures, globals, attributes and containers."""

import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from .._calls.definition import Definition
from .._layers.holders import PLAIN, Layer, attributes, children, emptied, is_leaf, refilled, search
from .._layers.transposed import Transposed
from .call_site import INSTALLED, is_users

_CODE = (FunctionType, MethodType, partial)


def is_own(module: object) -> bool:
    """Whether a module's name is that of the user's own code, as opposed to a library's."""
    found = sys.modules.get(str(module))
    file = getattr(found, "__file__", None) or ""
    built_in = module in sys.builtin_module_names
    return is_users(module) and not built_in and not file.startswith(INSTALLED)


@lru_cache(4096)
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that code may look up."""
    inner = [name for c in code.co_consts if isinstance(c, CodeType) for name in names_in(c)]
    return tuple(dict.fromkeys((*code.co_names, *inner)))


def opened(node: Any) -> Mapping[Any, Any] | None:
    """What a node leads to, or None. A function's globals are by name, and its cells by number."""
    if isinstance(node, FunctionType):
        return _of_function(node)
    if isinstance(node, CellType):
        return {"cell_contents": node.cell_contents} if _filled(node) else {}
    if isinstance(node, MethodType):
        return {"__func__": node.__func__, "__self__": node.__self__}
    if isinstance(node, partial):
        return {"func": node.func, "args": node.args, "keywords": node.keywords}
    if isinstance(node, Transposed):
        return {"source": node.source}
    if (held := children(node)) is not None:
        return held
    if isinstance(node, type | ModuleType | Definition) or not attributes(node):
        return None
    if is_own(type(node).__module__) or search([node]):
        return attributes(node)
    # The inner workings of a library's object change all the time, but its settings matter.
    return {name: x for name, x in attributes(node).items() if type(x) in PLAIN and name[0] != "_"}


def _filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _of_function(function: FunctionType) -> dict[Any, Any]:
    cells = dict(enumerate(function.__closure__ or ()))
    if not is_own(function.__globals__.get("__name__")):
        # A library's wrapper may hold a user's function or model, among its own tables.
        held = {i: c.cell_contents for i, c in cells.items() if _filled(c)}
        return {
            i: cells[i] for i, x in held.items() if isinstance(x, (*_CODE, Layer)) or is_leaf(x)
        }
    scope = function.__globals__
    found = {name: scope[name] for name in names_in(function.__code__) if name in scope}
    return {**cells, **found, ...: (function.__defaults__, function.__kwdefaults__)}


class Copy:
    """Objects with other things in place of their arrays. Only what leads to those is copied."""

    def __init__(self, roots: tuple[object, ...], replacements: dict[int, Any]) -> None:
        self._done = replacements
        self._contents: dict[int, tuple[object, dict[Any, Any]]] = {}
        self._leading = self._survey(roots)
        self.roots = self._copy(roots)
        """The copies."""

    def _survey(self, roots: object) -> set[int]:
        """Note each holder's contents, and find those from which a replacement is reached."""
        parents: dict[int, list[int]] = {}
        todo = [roots]
        while todo:
            node = todo.pop()
            if type(node) in PLAIN or id(node) in self._contents or id(node) in self._done:
                continue
            if (held := opened(node)) is not None:
                self._contents[id(node)] = node, dict(held)
                for child in held.values():
                    parents.setdefault(id(child), []).append(id(node))
                    todo.append(child)
        leading, found = set(), [*self._done]
        while found:
            if (key := found.pop()) not in leading:
                leading.add(key)
                found += parents.get(key, ())
        return leading

    def _copy(self, node: Any) -> Any:
        if id(node) in self._done or id(node) not in self._leading:
            return self._done.get(id(node), node)
        held = self._contents[id(node)][1]
        new: Any
        if isinstance(node, FunctionType):
            cells = tuple([self._copy(cell) for cell in node.__closure__ or ()])
            scope = node.__globals__
            names = [
                name for name, x in held.items() if isinstance(name, str) and id(x) in self._leading
            ]
            new = FunctionType(
                node.__code__, dict(scope) if names else scope, node.__name__, None, cells or None
            )
            self._done[id(node)] = new
            defaults = held.get(..., (node.__defaults__, node.__kwdefaults__))
            new.__defaults__, new.__kwdefaults__ = self._copy(defaults)
            new.__globals__.update({name: self._copy(held[name]) for name in names})
        elif isinstance(node, CellType):
            new = self._done[id(node)] = CellType()
            new.cell_contents = self._copy(held["cell_contents"])
        elif isinstance(node, MethodType | Transposed):
            new = type(node)(*map(self._copy, held.values()))
        elif isinstance(node, partial):
            new = partial(
                self._copy(node.func), *self._copy(node.args), **self._copy(node.keywords)
            )
        else:
            if type(empty := emptied(node)) is type(node):
                self._done[id(node)] = empty  # for a link back to it
            new = refilled(type(node), empty, {key: self._copy(x) for key, x in held.items()})
        self._done[id(node)] = new
        return new

    def changes(self) -> Iterator[tuple[Any, Any, Any, object]]:
        """Each place that has changed since: its holder, the holder's copy, its key and value."""
        for original, before in self._contents.values():
            holder = self._done.get(id(original), original)
            now = opened(holder) or {}
            for key in {*before, *now} - {...}:
                old = before.get(key, MISSING)
                if (value := now.get(key, MISSING)) is not self._done.get(id(old), old):
                    yield original, holder, key, value


MISSING = object()
