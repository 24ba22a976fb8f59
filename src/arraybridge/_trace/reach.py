"""What a function can reach, through closures, globals, attributes and containers."""

import dis
import gc
import logging
import sys
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache, partial, partialmethod
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

from .._calls.definition import Definition
from .._layers.holders import PLAIN, SEQUENCES, Layer, attributes, children, is_leaf, search
from .._layers.transposed import Transposed
from .call_site import INSTALLED, is_users

_CODE = (FunctionType, MethodType, partial)
_TABLE: dict[str, object] = {}
_VIEWS = (MappingProxyType, *map(type, (_TABLE.keys(), _TABLE.values(), _TABLE.items())))
_DESCRIPTORS = (property, staticmethod, classmethod, cached_property, partialmethod)
_NOT_SETTINGS = ("__init__", "_abc_impl")


def is_own(module: object) -> bool:
    """Whether a module's name is that of the user's own code, as opposed to a library's."""
    found = sys.modules.get(str(module))
    file = getattr(found, "__file__", None) or ""
    built_in = module in sys.builtin_module_names
    return is_users(module) and not built_in and not file.startswith(INSTALLED)


class Names(NamedTuple):
    """The names in a function's code, that of its inner functions included."""

    every: tuple[str, ...]
    globals: tuple[str, ...]
    imports: tuple[str, ...]
    stored: tuple[str, ...]
    reads: Counter[str]
    """How many more times each is read than written. It is 0 for ``calls += 1``."""


@lru_cache(4096)
def names_in(code: CodeType) -> Names:
    codes, uses = [code], []
    for each in codes:
        codes += [inner for inner in each.co_consts if isinstance(inner, CodeType)]
        uses += [(i.opname, i.argval) for i in dis.get_instructions(each)]
    sets_items = ("STORE_SUBSCR", None) in uses
    uses = [(how, name) for how, name in uses if isinstance(name, str) and "CLOSURE" not in how]

    def used(*ways: str) -> list[str]:
        return [name for how, name in uses if how.endswith(ways)]

    reads = Counter(used("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CONST"))
    reads -= Counter(stored := used("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"))
    reads -= Counter({*used("LOAD_CONST")} if sets_items else ())
    found = used(""), used("_GLOBAL", "LOAD_NAME"), used("IMPORT_NAME"), stored
    every, scope, imports, written = [tuple(dict.fromkeys(names)) for names in found]
    return Names(every, scope, imports, written, reads)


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
    if isinstance(node, type):
        return _of_class(node) if is_own(node.__module__) else None
    if isinstance(node, ModuleType):
        if not is_own(node.__name__) or node.__name__ == "__main__":
            return None
        return {name: x for name, x in vars(node).items() if type(x) in PLAIN and name[:2] != "__"}
    if (held := children(node)) is not None:
        return held
    if isinstance(node, (Definition, logging.Logger, *_DESCRIPTORS)) or is_leaf(node):
        return None
    if is_own(type(node).__module__) or (attributes(node) and search([node])):
        return attributes(node)
    # The inner workings of a library's object change all the time, but its settings matter.
    settings = {name: x for name, x in attributes(node).items() if name[0] != "_"}
    return (settings or None) if is_users(type(node).__module__) else None


def beyond(node: Any) -> list[object]:
    """What else a node depends on. A copy of the node cannot be given others in their place."""
    if isinstance(node, FunctionType):
        inner = vars(node).get("__wrapped__")
        held = [cell.cell_contents for cell in node.__closure__ or () if _filled(cell)]
        return [] if inner is None or any(x is inner for x in held) else [inner]
    if isinstance(node, type):
        return [*node.__bases__] if is_own(node.__module__) else []
    if isinstance(node, _DESCRIPTORS):
        return [getattr(node, name, None) for name in ("fget", "__func__", "func")]
    if isinstance(node, _VIEWS):
        return gc.get_referents(node)
    if type(node) is weakref.ref:
        return [node()]
    if type(node) in (*SEQUENCES, dict, CellType, MethodType, partial):
        return []
    extra = isinstance(node, (dict, *SEQUENCES)) and getattr(node, "__dict__", node) is not node
    return [type(node), vars(node)] if extra else [type(node)]


def modules_of(function: FunctionType) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """The tables of the user's modules that a function names, and the names that it may look up."""
    if not is_own(function.__globals__.get("__name__")):
        return
    names, seen = names_in(function.__code__), set()
    package = function.__globals__.get("__package__")
    todo = [function.__globals__.get(name) for name in names.globals]
    todo += [cell.cell_contents for cell in function.__closure__ or () if _filled(cell)]
    for name in names.imports:
        ways = name, name.partition(".")[0], f"{package}.{name}".rstrip(".")
        todo += map(sys.modules.get, ways)
    for module in todo:
        if isinstance(module, ModuleType) and module not in seen and is_own(module.__name__):
            seen.add(module)
            yield vars(module), (found := [name for name in names.every if name in vars(module)])
            todo += [vars(module)[name] for name in found]


def _filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _of_class(cls: type) -> dict[str, Any]:
    return {
        name: member
        for name, member in vars(cls).items()
        if name not in _NOT_SETTINGS and (name[:2] != "__" or callable(member))
    }


def _of_function(function: FunctionType) -> dict[Any, Any]:
    cells = dict(enumerate(function.__closure__ or ()))
    if not is_own(function.__globals__.get("__name__")):
        # A library's wrapper may hold a user's function or model, among its own tables.
        held = {i: c.cell_contents for i, c in cells.items() if _filled(c)}
        return {
            i: cells[i] for i, x in held.items() if isinstance(x, (*_CODE, Layer)) or is_leaf(x)
        }
    scope = function.__globals__
    found = {name: scope[name] for name in names_in(function.__code__).globals if name in scope}
    return {**cells, **found, ...: (function.__defaults__, function.__kwdefaults__, vars(function))}
