"""The two orders of a weight's axes, and which arrays are known to be in ours."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal
from weakref import WeakValueDictionary, finalize

from .._base.types import Array

Layout = Literal["in_out", "out_in"]

# A square matrix does not show its layout. Arrays are marked, and not the dict that holds them,
# because users build new dicts to rename and to merge.
_ours: WeakValueDictionary[int, Array] = WeakValueDictionary()
_flipped: WeakValueDictionary[int, Array] = WeakValueDictionary()
_sources: dict[int, Array] = {}


def is_transposed(layout: Layout) -> bool:
    if layout not in ("in_out", "out_in"):
        raise ValueError(f'layout must be "in_out" or "out_in", not {layout!r}')
    return layout == "out_in"


def mark_as_ours(arrays: Iterable[Array], *, flipped: bool = False) -> None:
    """Remember that arrays came from one of our models, or from a file that `save` wrote.

    ``flipped`` is for the weights that the file holds as ``(out, in)``.
    """
    for x in arrays:
        with suppress(TypeError):  # its type allows no weak reference, so `fill` will ask
            _ours[id(x)] = x
            if flipped:
                _flipped[id(x)] = x


def is_ours(x: object) -> bool:
    return id(x) in _ours


def is_flipped(x: object) -> bool:
    return id(x) in _flipped


def mark_as_transpose(x: Array, source: Array) -> None:
    """Remember that a checkpoint tied ``x`` to the transpose of ``source``."""
    with suppress(TypeError):
        finalize(x, _sources.pop, id(x), None)
        _sources[id(x)] = source


def transposed_from(x: object) -> Array | None:
    return _sources.get(id(x))
