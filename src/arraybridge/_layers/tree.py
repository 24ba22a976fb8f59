"""The walk over layers and containers that names, ties and replaces their arrays."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._backends.transfer import dtype_of
from .._base.dtypes import COMPLEXES, FLOATS
from .._base.types import Array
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
    unreachable,
)
from .transposed import Transposed, as_held, as_read, transpose

T = TypeVar("T")
Key = TypeVar("Key")


class Tie(NamedTuple):
    """Says that a name stands for another name's array."""

    source: Any
    transposed: bool = False


class Inventory(NamedTuple):
    arrays: dict[str, Array]
    """Each array once, under the first name that holds it."""
    ties: dict[str, Tie]
    """All the other names."""


class Unnamed(str):
    """An attribute that dotted names leave out, so that a wrapper's arrays keep their names."""


def join(path: str, key: object) -> str:
    if type(key) is Unnamed:
        return path
    return f"{path}.{key}" if path else str(key)


def walk(node: object, path: str = "", above: tuple[int, ...] = ()) -> list[tuple[str, Any]]:
    """Every node with its dotted name, parents first. A link back to a parent is left out."""
    if id(node) in above:
        return []
    found = [(path, node)]
    if held := children(node):
        above = (*above, id(node))
        for key, child in held.items():
            name = join(path, key)
            found += [(name, child)] if type(child) in PLAIN else walk(child, name, above)
    return found


def find_ties(nodes: Mapping[Key, object]) -> dict[Key, Tie]:
    """Which places hold the same node as an earlier place, or the transpose of another's."""
    held = {place: as_held(node) for place, node in nodes.items()}
    first = {id(node): place for place, node in reversed(held.items())}
    ties = {}
    for place, node in held.items():
        if isinstance(node, Transposed) and id(node.source) in first:
            ties[place] = Tie(first[id(node.source)], True)
        elif first[id(node)] != place:
            ties[place] = Tie(first[id(node)])
    return ties


def inventory(thing: object) -> Inventory:
    """The arrays in a layer or a container, and the ties between them."""
    leaves = [(path, node) for path, node in walk(thing) if is_leaf(node)]
    if len(named := dict(leaves)) < len(leaves):
        paths = [path for path, _ in leaves]
        raise ValueError(f"two arrays have the name {max(paths, key=paths.count)!r}")
    ties = find_ties(named)
    return Inventory({path: as_read(x) for path, x in leaves if path not in ties}, ties)


def scalars(thing: object) -> dict[str, np.generic]:
    """The NumPy scalars, by name. Each may be a setting, or what arithmetic made of an array."""
    return {
        p: x for p, x in walk(thing) if isinstance(x, np.generic) and x.dtype.kind not in "SUMm"
    }


def state_names(thing: object, lists: tuple[str, ...] = ("__state__", "__computed__")) -> set[str]:
    """The names of the arrays that layers, or the classes that they inherit from, list as state."""
    return {
        name
        for path, layer in walk(thing)
        if isinstance(layer, Layer)
        for key in {k for cls in type(layer).__mro__ for x in lists for k in vars(cls).get(x, ())}
        for name, node in walk(getattr(layer, key, None), join(path, key), (id(layer),))
        if is_leaf(node)
    }


def computed_names(thing: object) -> set[str]:
    """The state that a checkpoint need not hold."""
    return state_names(thing, ("__computed__",))


def trainable_arrays(thing: object) -> dict[str, Array]:
    """The floating arrays that are not state under any of their names. A tied one appears once."""
    (arrays, ties), state = inventory(thing), state_names(thing)
    state |= {tie.source for name, tie in ties.items() if name in state}
    inexact = (*FLOATS, *COMPLEXES)
    return {n: x for n, x in arrays.items() if n not in state and dtype_of(x) in inexact}


def refuse_unreachable(caller: str, thing: object, *, copying: bool = True) -> None:
    """Raise if there are arrays where the walk does not go.

    A second reference to an array that the walk does reach harms only a copy, which would keep it.
    """
    nodes = dict(walk(thing))
    reached = set() if copying else set(map(id, nodes.values()))
    for path, node in nodes.items():
        if any(id(x) not in reached for x in out_of_reach(node)):
            raise TypeError(f"{caller}: {unreachable(path or 'the argument', node)}")
    for cls in {type(node) for node in nodes.values() if isinstance(node, Layer)}:
        for name, member in [item for base in cls.__mro__[:-1] for item in vars(base).items()]:
            if (
                isinstance(member, Layer)
                and inventory(member).arrays
                and any(type(x) is cls and name not in attributes(x) for x in nodes.values())
            ):
                raise TypeError(
                    f"{caller}: the layer {name} belongs to the class {cls.__name__}, and would "
                    "be left out; make it in __init__"
                )


KEEP = object()
Replace = Callable[[str, Any, bool], object]


def rebuild(thing: T, replace: Replace) -> T:
    """Copy layers and containers, without calling ``__init__``. What was shared stays shared.

    ``replace(path, node, in_layer)`` gives a node's replacement, or `KEEP` to look inside it.
    """
    return _rebuild(thing, "", False, replace, {})


def _rebuild(node: Any, path: str, in_layer: bool, replace: Replace, done: dict[int, Any]) -> Any:
    # A closure that called itself would be a cycle, and hold a model's copy until a collection.
    if id(node) in done:
        return done[id(node)]
    new = replace(path, node, in_layer)
    if new is KEEP:
        if (held := children(node)) is None:
            return node
        empty = emptied(node)
        if type(empty) is type(node):
            done[id(node)] = empty  # for a link back to it
        if isinstance(node, Layer) and hasattr(node, "_parts"):
            object.__setattr__(empty, "_parts", node._parts)
        within = in_layer or isinstance(node, Layer)
        inside = {k: _rebuild(x, join(path, k), within, replace, done) for k, x in held.items()}
        settings = is_record(node) and all(inside[key] is x for key, x in held.items())
        new = node if settings else refilled(type(node), empty, inside)
    if not isinstance(node, np.generic):  # two names may hold one number by chance
        done[id(node)] = new
    return new


def map_arrays(
    thing: T, convert: Callable[[str, Any], object], also: Callable[[Any], bool] | None = None
) -> T:
    """A copy with ``convert(path, array)`` in place of each array, and the same ties.

    ``also`` picks further nodes to convert, outside layers.
    """
    arrays, ties = inventory(thing)
    new = {path: convert(path, x) for path, x in arrays.items()}
    for path, tie in ties.items():
        new[path] = Transposed.of(new[tie.source]) if tie.transposed else new[tie.source]

    def replace(path: str, node: object, in_layer: bool) -> object:
        if path in new and is_leaf(node):
            return new[path] if isinstance(node, Transposed) else as_read(new[path])
        return convert(path, node) if also and not in_layer and also(node) else KEEP

    return rebuild(thing, replace)


def follow(tie: Tie, arrays: Mapping[str, Array]) -> Array:
    """The array that a tie stands for."""
    return transpose(arrays[tie.source]) if tie.transposed else arrays[tie.source]
