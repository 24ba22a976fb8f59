"""The ways in which one array's values can lie in memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._proofs.precision import Host
from .site import Site, Skip


def _junk(x: Host, shape: tuple[int, ...]) -> Host:
    """Surroundings that show if they are read."""
    return np.full(shape, 1 if x.dtype.kind in "biu" else np.nan, x.dtype)


def _transposed(site: Site, x: Host) -> Any:
    return site.xp.permute_dims(site.put(x.T.copy()), tuple(reversed(range(x.ndim))))


def _strided(site: Site, x: Host) -> Any:
    whole = _junk(x, (*x.shape[:-1], 2 * x.shape[-1]))
    whole[..., ::2] = x
    return site.put(whole)[..., ::2]


def _sliced(site: Site, x: Host) -> Any:
    part: Any = (..., *(slice(1, size + 1) for size in x.shape[-2:]))
    whole = _junk(x, (*x.shape[:-2], *(size + 3 for size in x.shape[-2:])))
    whole[part] = x
    return site.put(whole)[part]


def _reversed(site: Site, x: Host) -> Any:
    return site.xp.flip(site.put(np.flip(x).copy()))


def _broadcast(site: Site, x: Host) -> Any:
    return site.xp.broadcast_to(site.put(x[_first(x)]), x.shape)


def _first(x: Host) -> Any:
    return np.s_[..., :1, :] if x.ndim > 1 else np.s_[:1]


def repeated(x: Host) -> Host:
    """Values that the layout "broadcast" can hold."""
    return np.broadcast_to(x[_first(x)], x.shape).copy()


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
_VIEWS: dict[str, Callable[[Site, Host], Any]] = {
    "transposed": _transposed,
    "strided": _strided,
    "sliced": _sliced,
    "reversed": _reversed,
    "broadcast": _broadcast,
}
LAYOUTS = (*_VIEWS, *HOST_LAYOUTS)


def lay_out(site: Site, x: Host, layout: str) -> Any:
    """Put the values of ``x`` on a target, in a layout or, for ``""``, plainly."""
    if not layout or not x.ndim:
        return site.put(x)
    if layout in _VIEWS:
        return _VIEWS[layout](site, x)
    if np.ndarray not in site.backend.array_types:
        raise Skip("only NumPy's arrays have this layout")
    return HOST_LAYOUTS[layout](x)
