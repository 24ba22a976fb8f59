"""The Array API standard's keywords, for a library that has its functions but not those."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from .._base.types import Array, Device, DType

_CREATION = (
    "arange", "asarray", "empty", "empty_like", "eye", "full", "full_like", "linspace", "ones",
    "ones_like", "zeros", "zeros_like",
)  # fmt: skip


def adapt_namespace(library: ModuleType, **own: object) -> Any:
    """A namespace for a library with one device, whose functions lack the standard's keywords.

    It adds ``device``, which it ignores, ``dtype`` in sums and products, ``copy`` in ``astype``,
    ``min`` and ``max`` in ``clip``, ``include_initial``, and ``descending`` and ``stable`` for a
    sort that is stable. ``own`` adds or replaces the library's members, before any of that.
    """
    xp: Any = ModuleType(library.__name__)
    # This leaves the inspection API out, so that `Backend` sees one device.
    members = {name: x for name, x in vars(library).items() if name[0] != "_"} | own
    adapters: dict[str, Callable[..., Any]] = {
        **dict.fromkeys(_CREATION, _created),
        "astype": _astype,
        "clip": _clip,
        "sum": _reduced,
        "prod": _reduced,
        "cumulative_sum": partial(_scanned, 0),
        "cumulative_prod": partial(_scanned, 1),
        "sort": _sort,
        "argsort": _argsort,
    }
    for name, x in members.items():
        setattr(xp, name, partial(adapters[name], xp, x) if name in adapters else x)
    return xp


def _created(xp: Any, plain: Any, *args: Any, device: Device = None, **kwargs: Any) -> Array:
    return plain(*args, **kwargs)


def _astype(
    xp: Any, plain: Any, x: Array, dtype: DType, /, *, copy: bool = True, device: Device = None
) -> Array:
    return plain(x, dtype) if copy or x.dtype != dtype else x


def _clip(xp: Any, plain: Any, x: Array, /, min: object = None, max: object = None) -> Array:
    return xp.asarray(x, copy=True) if min is None and max is None else plain(x, min, max)


def _reduced(xp: Any, plain: Any, x: Array, /, *, dtype: DType = None, **options: Any) -> Array:
    if dtype is None:
        return plain(x, **options)
    return xp.astype(plain(xp.astype(x, dtype, copy=False), **options), dtype, copy=False)


def _scanned(
    initial: int, xp: Any, plain: Any, x: Array, /, *,
    axis: int | None = None, dtype: DType = None, include_initial: bool = False,
) -> Array:  # fmt: skip
    result = _reduced(xp, plain, x, dtype=dtype, axis=axis or 0)
    if not include_initial:
        return result
    shape = list(x.shape)
    shape[axis or 0] = 1
    return xp.concat([xp.full(tuple(shape), initial, dtype=result.dtype), result], axis=axis or 0)


def _sort(
    xp: Any, plain: Any, x: Array, /, *,
    axis: int = -1, descending: bool = False, stable: bool = True,
) -> Array:  # fmt: skip
    return xp.flip(plain(x, axis=axis), axis=axis) if descending else plain(x, axis=axis)


def _argsort(
    xp: Any, plain: Any, x: Array, /, *,
    axis: int = -1, descending: bool = False, stable: bool = True,
) -> Array:  # fmt: skip
    if not descending:
        return plain(x, axis=axis)
    # Reversed twice, equal values keep their order.
    return x.shape[axis] - 1 - xp.flip(plain(xp.flip(x, axis=axis), axis=axis), axis=axis)
