"""`Module`, and the walk over layers and containers that names, ties and replaces their arrays."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from .._backends.loading import register_layer
from .._backends.registry import is_array, library_of, load_imported
from .._base.blank import Blank
from .._base.types import Array


class Module:
    """The base of every layer and model.

    Keep arrays, layers, and lists, tuples or dicts of them as attributes, and define
    ``__call__``. Any other attribute is a setting. There is no need to call ``__init__``.
    """

    # Notes are not part of a layer's state: a copy or a pickle starts without one.
    __slots__ = ("__dict__", "__weakref__", "_note")
    _note: Any

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        register_layer(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        load_imported()
        return object.__new__(cls)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        load_imported()  # unpickling the arrays may just have imported their library
        vars(self).update(state)

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def parameters(self) -> dict[str, Array]:
        """Every array by its dotted name. An array that is tied to another appears once."""
        return inventory(self).arrays

    def __repr__(self) -> str:
        own = [f"{name}={tuple(x.shape)}" for name, x in vars(self).items() if _is_leaf(x)]
        inner = [name for name, x in vars(self).items() if isinstance(x, Module)]
        return f"{type(self).__name__}({', '.join(own + inner)})"


class Transpose(NamedTuple):
    """The note of a layer whose ``weight`` is the transpose of an array that others may hold."""

    weight: Array
    source: Array


class Tie(NamedTuple):
    """Says that a name stands for another name's array."""

    source: str
    transposed: bool = False


class Inventory(NamedTuple):
    arrays: dict[str, Array]
    """Each array once, under the first name that holds it."""
    ties: dict[str, Tie]
    """All the other names."""


def transpose(x: Array) -> Array:
    if isinstance(x, Blank):
        return Blank(x.shape[::-1], x.dtype)
    return library_of(x).xp.permute_dims(x, (1, 0))


def _is_leaf(node: Any) -> bool:
    return isinstance(node, Blank) or (not isinstance(node, Module) and is_array(node))


def _children(node: Any) -> dict[Any, Any]:
    if isinstance(node, Module):
        return vars(node)
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    return node if isinstance(node, dict) else {}


def _join(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)


def walk(node: Any, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Every node with its dotted name, parents first. A link back to a parent is left out."""
    if id(node) not in above:
        yield path, node
        for key, child in _children(node).items():
            yield from walk(child, _join(path, key), (*above, id(node)))


def inventory(thing: Any) -> Inventory:
    """The arrays in a layer or a container, and the ties between them."""
    nodes = list(walk(thing))
    held = {id(node) for _, node in nodes if _is_leaf(node)}
    notes = [getattr(node, "_note", None) for _, node in nodes if isinstance(node, Module)]
    sources = {
        id(note.weight): id(note.source)
        for note in notes
        if isinstance(note, Transpose) and id(note.source) in held
    }
    leaves = [(path, node) for path, node in nodes if id(node) in held]
    if len(dict(leaves)) < len(leaves):
        paths = [path for path, _ in leaves]
        raise ValueError(f"two arrays have the name {max(paths, key=paths.count)!r}")
    first = {id(node): path for path, node in reversed(leaves)}
    found = Inventory({}, {})
    for path, node in leaves:
        root, transposed = id(node), False
        while root in sources:
            root, transposed = sources[root], not transposed
        if first[root] == path:
            found.arrays[path] = node
        else:
            found.ties[path] = Tie(first[root], transposed)
    return found


KEEP: Any = object()
Replace = Callable[[str, Any, bool], Any]


def rebuild(thing: Any, replace: Replace) -> Any:
    """Copy layers and containers, without calling ``__init__``. What was shared stays shared.

    ``replace(path, node, in_layer)`` gives a node's replacement, or `KEEP` to look inside it.
    """
    return _rebuild(thing, "", False, replace, {})


def _rebuild(node: Any, path: str, in_layer: bool, replace: Replace, done: dict[int, Any]) -> Any:
    # A closure that called itself would be a cycle, and hold a model's copy until a collection.
    if id(node) in done:
        return done[id(node)]

    def inside() -> dict[Any, Any]:
        within = in_layer or isinstance(node, Module)
        children = _children(node).items()
        return {k: _rebuild(child, _join(path, k), within, replace, done) for k, child in children}

    if (new := replace(path, node, in_layer)) is KEEP:
        new = node
        if isinstance(node, Module):
            new = done[id(node)] = object.__new__(type(node))
            vars(new).update(inside())
            note = getattr(node, "_note", None)
            if isinstance(note, Transpose) and note.weight is vars(new).get("weight"):
                new._note = note
        elif isinstance(node, dict):
            new = done[id(node)] = node.copy()
            new.update(inside())
        elif isinstance(node, list | tuple):
            new = getattr(node, "_make", type(node))(inside().values())
    done[id(node)] = new
    return new


def map_arrays(
    thing: Any, convert: Callable[[str, Any], Array], also: Callable[[Any], bool] | None = None
) -> Any:
    """A copy with ``convert(path, array)`` in place of each array, and the same ties.

    ``also`` picks further nodes to convert, outside layers.
    """
    arrays, ties = inventory(thing)
    new = {path: convert(path, x) for path, x in arrays.items()}
    new |= {path: follow(tie, new) for path, tie in ties.items()}

    def replace(path: str, node: Any, in_layer: bool) -> Any:
        if path in new and _is_leaf(node):
            return new[path]
        return convert(path, node) if also and not in_layer and also(node) else KEEP

    result = rebuild(thing, replace)
    for path, node in walk(result):
        tie = ties.get(_join(path, "weight"))
        if tie and tie.transposed and isinstance(node, Module):
            node._note = Transpose(vars(node)["weight"], new[tie.source])
    return result


def follow(tie: Tie, arrays: dict[str, Array]) -> Array:
    """The array that a tie stands for."""
    return transpose(arrays[tie.source]) if tie.transposed else arrays[tie.source]
