"""The ways in which one array's values can lie in memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._base.types import Array
from ..._proofs.verdict import Host
from .target import Skip, Target


def _junk(x: Host, shape: tuple[int, ...]) -> Host:
    """Surroundings that show if they are read."""
    return np.full(shape, 1 if x.dtype.kind in "biu" else np.nan, x.dtype)


def _transposed(t: Target, x: Host) -> Array:
    return t.xp.permute_dims(t.put(x.T.copy()), tuple(reversed(range(x.ndim))))


def _strided(t: Target, x: Host) -> Array:
    whole = _junk(x, (*x.shape[:-1], 2 * x.shape[-1]))
    whole[..., ::2] = x
    return t.put(whole)[..., ::2]


def _sliced(t: Target, x: Host) -> Array:
    part: Any = (..., *(slice(1, size + 1) for size in x.shape[-2:]))
    whole = _junk(x, (*x.shape[:-2], *(size + 3 for size in x.shape[-2:])))
    whole[part] = x
    return t.put(whole)[part]


def _reversed(t: Target, x: Host) -> Array:
    return t.xp.flip(t.put(np.flip(x).copy()))


def _once(x: Host, layout: str) -> Host:
    """What a broadcast layout stores. It repeats the rows, or along the axes that it names."""
    axes = [int(axis) for axis in layout.split()[2:]] or [max(x.ndim - 2, 0)]
    return x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]


def fitted(x: Host, layout: str) -> Host:
    """Values that the layout can hold."""
    return np.broadcast_to(_once(x, layout), x.shape).copy() if "broadcast" in layout else x


def _read_only(x: Host) -> Host:
    x = x.copy()
    x.flags.writeable = False
    return x


def _unaligned(x: Host) -> Host:
    view = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    view[...] = x
    return view


HOST_LAYOUTS: dict[str, Callable[[Host], Host]] = {
    "read-only": _read_only,
    "unaligned": _unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}
_VIEWS: dict[str, Callable[[Target, Host], Array]] = {
    "transposed": _transposed,
    "strided": _strided,
    "sliced": _sliced,
    "reversed": _reversed,
}
LAYOUTS = (*_VIEWS, "broadcast", *HOST_LAYOUTS)


def lay_out(t: Target, x: Host, layout: str) -> object:
    """Put the values of ``x`` on a target, in a layout or, for ``""``, plainly."""
    if not layout or not x.ndim:
        return t.put(x)
    if "broadcast" in layout:
        return t.xp.broadcast_to(t.put(_once(x, layout)), x.shape)
    if layout in _VIEWS:
        return _VIEWS[layout](t, x)
    if np.ndarray not in t.backend.array_types:
        raise Skip("only NumPy's arrays have this layout")
    return HOST_LAYOUTS[layout](x)
