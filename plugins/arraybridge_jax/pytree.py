"""Layers as pytrees: each distinct array is a leaf, and ties and settings are static."""

import weakref
from collections import deque
from collections.abc import Hashable, Iterable
from typing import Any

from jax import tree_util

import arraybridge as ab

_registered: weakref.WeakSet[type] = weakref.WeakSet()


def _flatten(node: ab.Module | ab.Parts) -> tuple[list[object], Any]:
    parts = node if isinstance(node, ab.Parts) else ab.Parts.of(node)
    return parts.children, parts.form


def _flatten_with_keys(node: ab.Module | ab.Parts) -> tuple[list[tuple[Hashable, object]], Any]:
    children, form = _flatten(node)
    key: type = tree_util.GetAttrKey
    if issubclass(form.kind, dict):
        key = tree_util.DictKey
    elif issubclass(form.kind, list | tuple | deque):
        key = tree_util.SequenceKey
    return list(zip(map(key, form.shown), children, strict=True)), form


def _unflatten(form: Any, children: Iterable[object]) -> ab.Module:
    return ab.Parts(form, children).join()


def register(cls: type) -> None:
    """Make a class of layers a node of pytrees."""
    if not _registered:
        _registered.add(ab.Parts)
        tree_util.register_pytree_with_keys(ab.Parts, _flatten_with_keys, ab.Parts, _flatten)
    if cls not in _registered:
        _registered.add(cls)
        tree_util.register_pytree_with_keys(cls, _flatten_with_keys, _unflatten, _flatten)
