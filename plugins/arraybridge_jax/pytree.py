"""Layers as pytrees: arrays are the leaves, and every other attribute is static."""

import copy
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax

import arraybridge as ab

_registered: weakref.WeakSet[type] = weakref.WeakSet()
_CHILD = "child"
"""The form of a place that holds an array or a layer."""
_PLAIN = frozenset({type(None), bool, int, float, str})

_known: dict[int, "_Box"] = {}
"""By id: the form of each layer whose arrays were mapped to other things, such as ``in_axes``."""


class _Box(NamedTuple):
    """The form of a layer's attributes, or of a list, tuple or dict among them."""

    kind: type
    keys: tuple[Any, ...]
    forms: tuple[Any, ...]
    has_children: bool
    default_factory: Any = None


class _Fixed(NamedTuple):
    """The form of a setting. Its type tells 1 from 1.0 and True."""

    kind: type
    value: Any


class _Unhashable:
    """Stands for a setting such as a mutable dataclass, as it was when it was flattened."""

    def __init__(self, value: Any) -> None:
        self.value, self.then = value, copy.copy(value)

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: Any) -> bool:
        try:
            return bool(self.then == other.then)
        except (AttributeError, TypeError, ValueError):  # such as arrays inside it
            return self.value is getattr(other, "value", None)


def _is_child(value: Any) -> bool:
    return isinstance(value, ab.Module | jax.Array | jax.ShapeDtypeStruct) or ab.is_array(value)


def _split(value: Any, before: Any) -> tuple[Any, Any]:
    """The form of a value, and what JAX gets to see of it."""
    kind = type(value)
    if before is _CHILD:
        return _CHILD, value
    if kind in _PLAIN:
        return _Fixed(kind, value), None
    if isinstance(value, dict):
        box, children = _split_each(kind, value, before)
        if isinstance(value, defaultdict):
            box = box._replace(default_factory=value.default_factory)
        # JAX sorts the keys of a plain dict, and could not sort all.
        return box, OrderedDict(zip(box.keys, children, strict=True))
    if isinstance(value, list | tuple):
        return _split_each(kind, dict(enumerate(value)), before)
    if _is_child(value):
        return _CHILD, value
    return _Fixed(kind, value if _hashable(value) else _Unhashable(value)), None


def _hashable(value: Hashable) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _split_each(kind: type, items: dict[Any, Any], before: Any) -> tuple[_Box, list[Any]]:
    earlier = dict(zip(before.keys, before.forms, strict=True)) if type(before) is _Box else {}
    parts = [_split(value, earlier.get(key)) for key, value in items.items()]
    forms = tuple([form for form, _ in parts])
    return _Box(kind, tuple(items), forms, any(map(_shown, forms))), [child for _, child in parts]


def _shown(form: Any) -> bool:
    return form is _CHILD or (type(form) is _Box and form.has_children)


def _join(form: Any, child: Any, leaves: list[Any]) -> Any:
    """The inverse of `_split`. What it puts in the places of children is added to ``leaves``."""
    if form is _CHILD:
        leaves.append(child)
        return child
    if type(form) is _Fixed:
        return form.value.value if type(form.value) is _Unhashable else form.value
    values = [
        _join(inner, child[key] if _shown(inner) else None, leaves)
        for key, inner in zip(form.keys, form.forms, strict=True)
    ]
    if issubclass(form.kind, dict):
        result = form.kind(form.default_factory) if form.default_factory else form.kind()
        result.update(dict(zip(form.keys, values, strict=True)))
        return result
    return getattr(form.kind, "_make", form.kind)(values)


def _flatten(layer: ab.Module) -> tuple[list[Any], _Box]:
    box, children = _split_each(type(layer), vars(layer), _known.get(id(layer)))
    return [child for form, child in zip(box.forms, children, strict=True) if _shown(form)], box


def _flatten_with_keys(layer: ab.Module) -> tuple[list[Any], _Box]:
    children, box = _flatten(layer)
    names = [name for name, form in zip(box.keys, box.forms, strict=True) if _shown(form)]
    return list(zip(map(jax.tree_util.GetAttrKey, names), children, strict=True)), box


def _unflatten(box: _Box, children: Any) -> ab.Module:
    layer: Any = object.__new__(box.kind)
    given, leaves = iter(children), []  # type: ignore[var-annotated]
    for name, form in zip(box.keys, box.forms, strict=True):
        vars(layer)[name] = _join(form, next(given) if _shown(form) else None, leaves)
    if not all(map(_is_child, leaves)):
        _known[id(layer)] = box
        weakref.finalize(layer, _known.pop, id(layer), None)
    return layer


def register(cls: type) -> None:
    """Make a class of layers a node of pytrees."""
    if cls not in _registered:
        _registered.add(cls)
        jax.tree_util.register_pytree_with_keys(cls, _flatten_with_keys, _unflatten, _flatten)
