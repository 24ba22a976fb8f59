"""A weight that is the transpose of another array, and follows it."""

from typing import Any
from weakref import WeakValueDictionary, ref

from .._backends.registry import find_library, library_of
from .._base.blank import Blank
from .._base.types import Array, Shape


def transpose(x: Any) -> Any:
    """Swap the last two axes of an array, or of a shape and dtype that stand for one."""
    shape: Shape = getattr(x, "shape", ())
    if len(shape) < 2:
        return x  # a library's tree functions may have put anything in a weight's place
    if (library := find_library(x)) is None:
        return type(x)((*shape[:-2], shape[-1], shape[-2]), x.dtype)
    rank = len(shape)
    return library.xp.permute_dims(x, (*range(rank - 2), rank - 1, rank - 2))


class Transposed:
    """What a `Linear` holds in place of a weight that was given as ``(out, in)``.

    Layers that were built on one source share one of these, so they are tied to each other.
    """

    def __init__(self, source: Any) -> None:
        self.source = source
        self._view: Array | None = None

    @staticmethod
    def of(source: Any) -> Any:
        """What to hold for the transpose of an array."""
        library = find_library(source)
        if library and library.backend.tracing():
            return Transposed(source)  # a compiler cannot follow the weak tables
        if isinstance(twice := as_held(source), Transposed):
            return twice.source
        held = _by_source.setdefault(id(source), Transposed(source))
        if library and library.backend.writable(source):
            held.array()  # views are free, and one made later would make a compiler start again
        return held

    def array(self) -> Array:
        """The transpose. It is kept where it can be, since some libraries copy to make it."""
        # A view that is older than the request for a gradient would not pass one to its source.
        if getattr(self.source, "requires_grad", False):
            return transpose(self.source)
        if self._view is not None and not _left_behind(self._view, self.source):
            return self._view
        view = transpose(self.source)
        library = view is not self.source and find_library(view)
        # An array that is neither may belong to a compiler's trace, which it must not outlive.
        real = library and (library.backend.readable(view) or library.backend.writable(view))
        if real or isinstance(view, Blank):
            self._view, key, table = view, id(view), _by_view
            table[key] = ref(self, lambda _: table.pop(key, None))
        return view

    def __reduce__(self) -> tuple[Any, ...]:
        if getattr(self.array(), "requires_grad", False) and self.array() is self._view:
            return as_held, (self._view,)  # it is being trained in its own right
        return Transposed.of, (self.source,)


def _left_behind(view: Any, source: Any) -> bool:
    """Whether a tensor was given other memory, by ``.data =``, after a view of it was made."""
    if not hasattr(source, "data_ptr") or library_of(source).backend.tracing():
        return False
    return not view.requires_grad and bool(view.data_ptr() != source.data_ptr())


_by_source: WeakValueDictionary[int, Transposed] = WeakValueDictionary()
_by_view: dict[int, ref[Transposed]] = {}
"""Every walk asks this of every node, and a miss in a weak dictionary is slow."""


def as_held(x: Any) -> Any:
    """The `Transposed` whose array this is, else the argument."""
    held = _by_view[id(x)]() if id(x) in _by_view else None
    return held if held is not None and held._view is x else x


def as_read(x: Any) -> Any:
    """The array of a `Transposed`, else the argument."""
    return x.array() if type(x) is Transposed else x
