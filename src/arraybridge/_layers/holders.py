"""What can hold a model's arrays: how each kind is opened, and how it is made again."""

import copy
import logging
from collections import deque
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from types import (
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from .._backends.registry import is_array
from .._base.blank import Blank
from .transposed import Transposed

PLAIN = frozenset({type(None), bool, int, float, str})
SEQUENCES = (list, tuple, deque)


class Layer:
    """What the walk knows of `Module`."""

    # The last two are not part of a layer's state: a copy or a pickle starts without them.
    __slots__ = ("__dict__", "__weakref__", "_note", "_parts")
    _note: Any
    _parts: Any


def is_leaf(node: object) -> bool:
    """Whether a node is an array, or stands for one."""
    return isinstance(node, (Blank, Transposed)) or (not isinstance(node, Layer) and is_array(node))


def is_record(node: object) -> bool:
    """Whether a node is a dataclass or a namespace, and nothing else that the walk knows."""
    return (
        isinstance(node, SimpleNamespace) or hasattr(type(node), "__dataclass_fields__")
    ) and not (isinstance(node, (Layer, dict, *SEQUENCES)) or is_leaf(node))


@lru_cache(1024)
def _slots(cls: type) -> tuple[str, ...]:
    owners = [vars(base) for base in cls.__mro__[::-1] if base is not Layer]
    members = [item for owner in owners if "__slots__" in owner for item in owner.items()]
    return tuple(name for name, member in members if isinstance(member, MemberDescriptorType))


def attributes(node: object) -> dict[str, Any]:
    """An object's own attributes, in slots or not."""
    if isinstance(node, Layer) and type(node).__basicsize__ == Layer.__basicsize__:
        return node.__dict__  # it has no slots of its own
    held = getattr(node, "__dict__", {})
    if slots := _slots(node.__class__):  # type: ignore[arg-type]
        return {name: getattr(node, name) for name in slots if hasattr(node, name)} | held
    return held


def set_attributes(node: object, values: Mapping[str, object]) -> None:
    """The inverse of `attributes`. It goes around properties and frozen classes."""
    plain = isinstance(node, Layer) and type(node).__basicsize__ == Layer.__basicsize__
    slots = () if plain else _slots(node.__class__)  # type: ignore[arg-type]
    for name, value in values.items():
        if name in slots:
            object.__setattr__(node, name, value)
        else:
            vars(node)[name] = value


def children(node: object) -> Mapping[Any, Any] | None:
    """What a holder holds, by attribute, key or index. None for an array or a setting."""
    if isinstance(node, Layer):
        return attributes(node)
    if isinstance(node, dict):
        return node
    if isinstance(node, SEQUENCES):
        return dict(enumerate(node))
    if isinstance(node, MethodType) and isinstance(node.__self__, Layer):
        return {"__self__": node.__self__}
    return attributes(node) if is_record(node) else None


def emptied(node: Any) -> Any:
    """A holder of the same kind with no children, for `refilled`."""
    if isinstance(node, Layer):
        return object.__new__(type(node))
    if type(node) in (list, dict):
        return type(node)()
    if isinstance(node, (dict, list, deque)):
        (empty := copy.copy(node)).clear()
        return empty
    if isinstance(node, MethodType):
        return partial(MethodType, node.__func__)
    if isinstance(node, tuple):
        return getattr(node, "_make", type(node))
    return node.__class__.__new__(node.__class__)


def refilled(kind: type, empty: Any, held: Mapping[Any, Any]) -> Any:
    """Give children to what `emptied` made of a holder of this kind."""
    if kind is MethodType:
        return empty(*held.values())
    if issubclass(kind, tuple):
        return empty(held.values())
    if issubclass(kind, dict):
        for key, child in held.items():
            empty[key] = child
    elif issubclass(kind, SEQUENCES):
        empty.extend(held.values())
    else:
        set_attributes(empty, held)
    return empty


def out_of_reach(node: object) -> list[object]:
    """The arrays and layers that a node holds in some other way than as its `children`."""
    if type(node) in (*PLAIN, list, tuple) or isinstance(node, Layer) or is_leaf(node):
        return []
    if isinstance(node, (dict, *SEQUENCES)):
        return search([*attributes(node).values(), *(node if isinstance(node, dict) else ())])
    return search([node]) if children(node) is None else []


def search(nodes: Iterable[object]) -> list[object]:
    """The arrays and layers inside any objects. Code and its closures are not looked into."""
    found, todo = [], list(nodes)
    seen: dict[int, object] = {}
    while todo:
        if type(node := todo.pop()) in PLAIN or id(node) in seen:
            continue
        seen[id(node)] = node
        if isinstance(node, (type, ModuleType, FunctionType, logging.Logger)):
            continue
        if isinstance(node, Layer) or is_leaf(node):
            found.append(node)
        # The tables of operations and the seeds of generators belong to no model.
        elif not f"{type(node).__module__}".startswith(("arraybridge.", "numpy.random")):
            todo += [*attributes(node).values(), *_contents(node)]
    return found


def _contents(node: object) -> Iterable[object]:
    if isinstance(node, (dict, MappingProxyType)):
        return [*node, *node.values()]
    if isinstance(node, partial):
        return node.func, node.args, node.keywords
    if isinstance(node, MethodType):
        return [node.__self__]
    return node if isinstance(node, (set, frozenset, *SEQUENCES)) else ()


def unreachable(name: str, node: object) -> str:
    """Says what is wrong with a node for which `out_of_reach` finds something."""
    return (
        f"{name} is a {type(node).__name__} that holds arrays, which would be left out; keep them "
        "in a Module, list, tuple, deque, dict, dataclass or SimpleNamespace"
    )
