"""Open and remake the things in which a model may keep its layers and arrays."""

import copy
import dataclasses
from collections import deque
from collections.abc import Hashable, Mapping
from types import MethodType, SimpleNamespace
from typing import Any

from torch import Tensor

import arraybridge as ab

COLLECTIONS = (list, tuple, deque, dict)


def contents(node: Any) -> Mapping[Any, Any] | None:
    """What a holder holds, by attribute, key or index. None for an array or a setting."""
    if isinstance(node, ab.Module):
        return node.__getstate__()
    if isinstance(node, COLLECTIONS):
        return node if isinstance(node, dict) else dict(enumerate(node))
    if isinstance(node, MethodType) and isinstance(node.__self__, ab.Module):
        return {"__self__": node.__self__}
    if isinstance(node, SimpleNamespace) or hasattr(type(node), "__dataclass_fields__"):
        slotted = not hasattr(node, "__dict__")
        fields = dataclasses.fields(node) if slotted else ()
        return {f.name: getattr(node, f.name) for f in fields} if slotted else vars(node)
    return None


def holds_weights(node: object, above: tuple[int, ...] = ()) -> bool:
    """Whether a node is or holds a layer or a tensor."""
    if isinstance(node, (ab.Module, Tensor)):
        return True
    inside = {} if id(node) in above else contents(node) or {}
    return any(holds_weights(child, (*above, id(node))) for child in inside.values())


def emptied(node: object) -> object:
    """What `refilled` needs of a holder besides its type, such as a deque's greatest length."""
    if isinstance(node, (list, deque, dict)) and type(node) not in (list, dict):
        (empty := copy.copy(node)).clear()
        return empty
    return node.__func__ if isinstance(node, MethodType) else None


def refilled(kind: Any, empty: Any, held: dict[Hashable, Any]) -> object:
    """A holder that is not a layer, with these contents."""
    if kind is MethodType:
        return MethodType(empty, held["__self__"])
    if issubclass(kind, tuple):
        return kind._make(held.values()) if hasattr(kind, "_make") else kind(held.values())
    if issubclass(kind, COLLECTIONS):
        made = kind() if empty is None else copy.copy(empty)
        if issubclass(kind, dict):
            made.update(held)
        else:
            made.extend(held.values())
        return made
    made = kind.__new__(kind)
    for name, value in held.items():
        object.__setattr__(made, str(name), value)
    return made
