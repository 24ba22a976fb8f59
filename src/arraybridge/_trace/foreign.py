"""Whether code may hand an array to something that would notice a stand-in."""

import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain
from types import CellType, CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from .._backends.registry import find_library, is_array
from .._layers.holders import PLAIN, attributes, children, is_leaf
from .._layers.module import Module
from .call_site import is_users
from .reach import is_own, names_in, opened

_KNOWN = sys.stdlib_module_names - {"ctypes", "hashlib", "struct", "zlib"}
_KNOWN |= {"numpy", "ml_dtypes", "array_api_compat", "array_api_extra", "__future__"}
_PRYING = {"isinstance", "type", "__class__", "memoryview", "frombuffer", "at", "value_and_grad"}
_PRYING |= {"to", "load"}
"""Names by which code looks at an array's class or memory, leaves it to its library, or gets an
array that is no stand-in."""


def foreign(roots: Iterable[object], arguments: Iterable[object] = ()) -> str:
    """The first such thing that some functions and arguments reach, or ``""``.

    Of a layer or a module, only what the code names is reached. A layer's call is a matter apart.
    """
    todo, names = [*roots, *arguments], dict[str, None]()
    seen: dict[int, object] = {id(x): x for x in _arrays_in(list(arguments))}
    owners: list[tuple[object, set[str]]] = []
    homes = {_package(x.__module__) for x in todo if isinstance(x, MethodType)}
    while todo:
        while todo:
            node = todo.pop()
            if type(node) in PLAIN or id(node) in seen:
                continue
            seen[id(node)] = node
            if isinstance(node, Module):
                homes.add(_package(type(node).__module__))
                owners.append((node, set()))
            elif isinstance(node, MethodType | partial) or children(node) is not None:
                todo += (opened(node) or {}).values()
                owners += [(node, set())] * is_own(type(node).__module__)
            elif library := find_library(node):
                # It stays as it is, and few libraries let their arrays work with a stranger's.
                if not (isinstance(node, np.ndarray) or library.backend.function_protocol):
                    return "an array that is no argument or attribute"
            elif _package(home := _home(node)) in _KNOWN or not is_users(home):
                if isinstance(node, FunctionType | CellType):  # it may wrap the user's code
                    todo += (opened(node) or {}).values()
            elif not (is_own(home) or _package(home) in homes or home not in sys.modules):
                if callable(node) or isinstance(node, ModuleType):
                    return _package(home)
            elif isinstance(node, FunctionType):
                used = _looked_up(node.__code__)
                if prying := _PRYING.intersection(used) or _imports(
                    names_in(node.__code__).imports
                ):
                    return min(prying)
                names |= dict.fromkeys(used)
                todo += [node.__globals__.get(name) for name in used]
                todo += [*(node.__closure__ or ()), node.__defaults__, node.__kwdefaults__]
            else:
                owners.append((node, set()))
        for owner, done in owners:
            wanted = names.keys() - done
            todo += _members(owner, wanted, first=not done)
            done |= wanted | {""}
    return ""


def _arrays_in(node: object) -> Iterator[object]:
    todo, seen = [node], set[int]()
    for x in todo:
        if type(x) not in PLAIN and not isinstance(x, Module) and id(x) not in seen:
            seen.add(id(x))
            todo += (children(x) or {}).values()
            yield from [x] * is_array(x)


def _members(owner: object, names: set[str], *, first: bool) -> list[object]:
    """What an object, a class or a module has under some names, without running a property."""
    if first and not isinstance(owner, Module):
        names = names | {"__init__" if isinstance(owner, type) else "__call__"}
    classes = (owner if isinstance(owner, type) else type(owner)).__mro__
    tables = [attributes(owner), *[vars(cls) for cls in classes if is_users(cls.__module__)]]
    found = [table[name] for table in tables for name in names.intersection(table)]
    if isinstance(owner, Module):  # it gives stand-ins for these
        found = [x for x in found if not is_leaf(x)]
    return [x.fget if isinstance(x, property) else getattr(x, "__func__", x) for x in found]


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _home(node: object) -> str:
    """The module that something comes from. A library's wrapper poses as what it wraps."""
    if isinstance(node, ModuleType):
        return node.__name__
    if isinstance(node, FunctionType):
        return str(node.__globals__.get("__name__"))
    if _package(type(node).__module__) != "builtins":
        return node.__module__ if isinstance(node, type) else type(node).__module__
    return str(getattr(node, "__module__", None) or "builtins")


@lru_cache(4096)
def _looked_up(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes in some code, but not its variables or its strings."""
    inner = [_looked_up(x) for x in code.co_consts if isinstance(x, CodeType)]
    return tuple(dict.fromkeys(chain(code.co_names, *inner)))


def _imports(modules: Iterable[str]) -> set[str]:
    return {name for name in map(_package, modules) if name not in _KNOWN and is_users(name)}
