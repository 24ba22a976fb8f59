"""A layer taken apart one level at a time, for a library that has trees of its own."""

import copy
from collections.abc import Hashable, Iterable
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from .._backends.registry import is_array
from .holders import (
    PLAIN,
    Layer,
    attributes,
    children,
    emptied,
    is_leaf,
    is_record,
    out_of_reach,
    refilled,
    search,
    unreachable,
)
from .transposed import Transposed, as_held, as_read
from .tree import KEEP, Tie, find_ties, rebuild

Path = tuple[Hashable, ...]

_CHILD = "child"
"""The form of a place that holds an array or a layer."""


class _Setting(NamedTuple):
    """The form of anything else. Its type tells 1 from 1.0 and True."""

    kind: type
    value: Any


class _Unhashable:
    """Stands for a setting such as a mutable dataclass, as it was when the layer was split."""

    def __init__(self, value: object) -> None:
        self.value, self.then = value, copy.copy(value)

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: Any) -> bool:
        try:
            return bool(self.then == other.then)
        except (AttributeError, TypeError, ValueError):
            return self.value is getattr(other, "value", None)


class _Link(NamedTuple):
    """The form of a place that is tied to another."""

    source: Path
    transposed: bool
    lazy: bool
    """Whether the place holds a `Transposed`, as opposed to its array."""


class Form(NamedTuple):
    """All that a layer or a container holds, but for its arrays and inner layers."""

    kind: type
    keys: tuple[Hashable, ...]
    forms: tuple[object, ...]
    shown: tuple[Hashable, ...]
    """The keys of the children."""
    empty: _Setting | None
    """What a container is without its children."""
    links: frozenset[tuple[Path, _Link]] = frozenset()


class Parts:
    """A layer as its ``children`` and a hashable ``form``, for a library's own tree functions.

    A child is an array, a layer, or the `Parts` of a container. ``form.shown`` has their keys, and
    ``form.kind`` the type of what holds them. A tied array is a child once, so the layers that
    share it are opened like containers. Children may be replaced by anything before `join`.

    >>> from arraybridge import Linear
    >>> parts = Parts.of(Linear(2, 3))
    >>> parts.form.shown
    ('weight', 'bias')
    >>> Parts(parts.form, [x[..., :1] for x in parts.children]).join()
    Linear(weight=(2, 1), bias=(1,))
    """

    __slots__ = ("children", "form")

    def __init__(self, form: Form, children: Iterable[Any]) -> None:
        self.form, self.children = form, list(children)

    @staticmethod
    def of(layer: Layer) -> "Parts":
        """Take a layer apart."""
        before = getattr(layer, "_parts", None)
        links = _links(layer, before)
        ends = [end for path, link in links.items() for end in (path, link.source)]
        opened = {end[:i] for end in ends for i in range(len(end))}
        parts = _split(layer, children(layer), (), before, links, opened)
        if links:
            parts.form = parts.form._replace(links=frozenset(links.items()))
        return parts

    def join(self) -> Any:
        """The layer. Its ties are those of the form, even if two children are one array."""
        return _join(_apart(self, set()), (), self, {})


def _is_child(node: object) -> bool:
    """Arrays and layers, and what a library has in place of an array, with a shape and a dtype."""
    if isinstance(node, Layer) or is_leaf(node):
        return True
    like = hasattr(type(node), "shape") and hasattr(type(node), "dtype")
    return like and not (isinstance(node, np.generic) or is_record(node))


def _gather(node: object, path: Path, found: dict[Path, object], seen: set[int]) -> None:
    """The arrays and layers in a node. A layer that comes a second time is not entered."""
    if (held := children(node)) is None:
        if _is_child(node):
            found[path] = node
        return
    if isinstance(node, Layer):
        found[path] = node
    if isinstance(node, Layer) or is_record(node):
        if id(node) in seen:
            return
        seen.add(id(node))
    for key, child in held.items():
        if type(child) not in PLAIN:
            _gather(child, (*path, key), found, seen)
    if not isinstance(node, Layer):
        seen.discard(id(node))


def _identities(nodes: Iterable[object], found: set[int]) -> bool:
    """Add the ids of all arrays and layers, but give up at any sign of a tie or an odd holder.

    Every level of every model comes through here, and few have ties, so it builds no paths.
    """
    for node in nodes:
        if (kind := type(node)) in PLAIN:
            continue
        if kind is list or kind is tuple:
            inside = node
        elif id(node) in found or as_held(node) is not node:
            return False
        elif isinstance(node, Layer):
            found.add(id(node))
            inside = attributes(node).values()
        elif is_array(node):
            found.add(id(node))
            continue
        elif kind is FunctionType:
            continue
        else:
            return False
        if not _identities(inside, found):  # type: ignore[arg-type]
            return False
    return True


def _links(layer: Layer, before: Form | None) -> dict[Path, _Link]:
    if before is None and _identities([layer], set()):
        return {}
    found: dict[Path, object] = {}
    _gather(layer, (), found, set())
    ties: dict[Path, Tie] = find_ties(found)
    links = {p: _Link(*tie, isinstance(found[p], Transposed)) for p, tie in ties.items()}
    # Where arrays were mapped to other things, such as axes, identity says nothing.
    for path, link in before.links if before else ():
        if link.source not in found:
            links[path] = link
    return links


def _split(
    node: Any, held: Any, path: Path, before: object, links: dict[Path, _Link], opened: set[Path]
) -> Parts:
    earlier = dict(zip(before.keys, before.forms, strict=True)) if type(before) is Form else {}
    forms: list[object] = []
    shown = {}
    for key, value in held.items():
        place, was = (*path, key), earlier.get(key)
        form: object = _CHILD
        if links and place in links:
            form = links[place]
        elif place not in opened and (was is _CHILD or type(was) is _Link):
            shown[key] = as_read(value)
        elif type(value) in PLAIN:
            form = _Setting(type(value), value)
        elif place not in opened and _is_child(value):
            shown[key] = as_read(value)
        elif out_of_reach(value):
            name = ".".join(map(str, place))
            raise TypeError(unreachable(f"a layer's attribute {name}", value))
        elif (inside := children(value)) is None or (
            is_record(value) and type(was) is not Form and not _holds_arrays(value)
        ):
            form = _setting(value)
        else:
            inner = _split(value, inside, place, getattr(value, "_parts", was), links, opened)
            form = inner.form
            if inner.form.shown:
                shown[key] = inner
        forms.append(form)
    kind = type(node)
    plain = kind in (list, dict) or isinstance(node, Layer) or is_record(node)
    empty = None if plain else _setting(node.__func__ if kind is MethodType else emptied(node))
    return Parts(Form(kind, tuple(held), tuple(forms), tuple(shown), empty), shown.values())


def _holds_arrays(record: object) -> bool:
    found: dict[Path, object] = {}
    _gather(record, (), found, set())
    return bool(found or search([record]))


def _setting(value: object) -> _Setting:
    try:
        hash(value)
    except TypeError:
        return _Setting(type(value), _Unhashable(value))
    return _Setting(type(value), value)


def _value(setting: _Setting) -> Any:
    return setting.value.value if type(setting.value) is _Unhashable else setting.value


def _apart(parts: Parts, seen: set[int]) -> Parts:
    """Copy any array that an earlier child holds too, since the two would count as tied."""
    for i, child in enumerate(parts.children):
        if type(child) is Parts:
            _apart(child, seen)
            continue
        if isinstance(child, np.generic):  # arithmetic makes these of 0-d arrays
            child = np.asarray(child)
        if _is_child(child):
            if not _identities([child], ids := set[int]()):
                found: dict[Path, object] = {}
                _gather(child, (), found, set())
                ids = set(map(id, found.values()))
            if not seen.isdisjoint(ids):
                child = rebuild(child, _copy)
            seen |= ids
        parts.children[i] = child
    return parts


def _copy(path: str, node: object, in_layer: bool) -> object:
    return copy.copy(as_read(node)) if _is_child(node) and not isinstance(node, Layer) else KEEP


def _join(parts: Parts, path: Path, root: Parts, layers: dict[Path, object]) -> Any:
    form = parts.form
    if form.empty is None:
        new: Any = object.__new__ if issubclass(form.kind, Layer) else form.kind.__new__
        empty = layers[path] = new(form.kind)
    else:
        empty = _value(form.empty)
        empty = copy.copy(empty) if type(empty) is form.kind else empty
    given = dict(zip(form.shown, parts.children, strict=True))
    held = {}
    for key, inner in zip(form.keys, form.forms, strict=True):
        if inner is _CHILD:
            held[key] = given[key]
        elif isinstance(inner, _Setting):
            held[key] = _value(inner)
        elif isinstance(inner, Form):
            held[key] = _join(given.get(key) or Parts(inner, ()), (*path, key), root, layers)
        elif isinstance(inner, _Link):
            value = layers[inner.source] if inner.source in layers else _at(root, inner.source)
            value = Transposed.of(value) if inner.transposed else value
            held[key] = value if inner.lazy else as_read(value)
    if form.kind is MethodType:
        return MethodType(empty, *held.values())
    if isinstance(empty, Layer) and not _only_arrays(parts):
        object.__setattr__(empty, "_parts", form)
    return refilled(form.kind, empty, held)


def _at(parts: Any, path: Path) -> object:
    for key in path:
        parts = parts.children[parts.form.shown.index(key)]
    return parts


def _only_arrays(parts: Parts) -> bool:
    return all(_only_arrays(x) if type(x) is Parts else _is_child(x) for x in parts.children)
