"""Targets: the names of the places where arrays live."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _dtypes
from ._backend import Backend
from ._registry import (
    LIST_BACKEND,
    TargetError,
    find_route,
    list_route,
    plugins,
    route_named,
    route_of,
    specs,
)
from ._route import Route
from ._types import Array, Device, DType


class Place(NamedTuple):
    """A target that is present."""

    route: Route
    label: str
    device: Device

    @property
    def target(self) -> str:
        return self.route.target(self.label)

    @property
    def dtypes(self) -> Mapping[str, DType]:
        return self.route.backend.dtypes(self.device)

    def dtype_name(self, dtype: DType) -> str:
        """The name of a dtype that was asked for. The target must have it."""
        name = dtype if isinstance(dtype, str) else self.route.dtype_name(dtype)
        if name not in _dtypes.NAMES and isinstance(dtype, type):
            name = np.dtype(dtype).name
        if name not in _dtypes.NAMES:
            raise TypeError(f"unknown dtype {dtype!r}; {self.target} has {', '.join(self.dtypes)}")
        if name not in self.dtypes:
            other = "complex64" if name in _dtypes.COMPLEXES else "float32"
            other = "int32" if name in _dtypes.INTEGERS else other
            raise TypeError(
                f'{self.target} has no {name}; convert with dtype="{other}". '
                f"{self.route.backend.dtype_advice}".strip()
            )
        return name


def _places(name: str) -> list[Place]:
    route = route_named(name)
    try:
        devices = route.backend.devices()
    except Exception as error:
        raise TargetError(f"{name} has no usable device: {error}") from error
    if not devices:
        raise TargetError(f"{name} finds no device")
    return [Place(route, label, device) for label, device in devices.items()]


def resolve(target: str) -> Place:
    """Find a target. A name that stops short, such as a backend's alone, means its first device."""
    if not isinstance(target, str):
        raise TypeError(f'a target is a string such as "numpy", not {type(target).__name__}')
    shown = repr(target if len(target) < 80 else f"{target[:77]}...")
    try:
        places = _places(target.partition(":")[0][:80])
    except TargetError as error:
        raise TargetError(f"target {shown} is not available: {error}") from error.__cause__
    for place in places:
        if f"{place.target}:".startswith(f"{target}:"):
            return place
    present = ", ".join(place.target for place in places)
    raise TargetError(f"target {shown} is not available: this machine has {present}")


def place_of(x: Array) -> Place:
    route = route_of(x)
    return Place(route, route.device_of(x) or "", route.backend.device_like(x))


def survey() -> tuple[list[Place], dict[str, str]]:
    """Every target that is present, and the reason for each backend or plugin that is not."""
    present, absent = [], {}
    for name in sorted(specs(), key=lambda name: (name != LIST_BACKEND, name != "numpy", name)):
        try:
            present += _places(name)
        except TargetError as error:
            absent[name] = str(error)
    absent |= dict.fromkeys(sorted(plugins().disabled), "turned off by ARRAYBRIDGE_DISABLE")
    return present, {name: f"broken: {why}" for name, why in plugins().broken.items()} | absent


def targets() -> list[str]:
    """The targets that are present on this machine. It imports every installed array library."""
    return [place.target for place in survey()[0]]


def target_of(x: Array) -> str:
    """The target that holds an array.

    >>> target_of(np.zeros(3)), target_of([1.0])
    ('numpy', 'python')
    """
    return _route_of_value(x).name if find_route(x) is None else route_of(x).target_of(x)


def synchronize(target: str) -> None:
    """Wait until a target has done all the work that was queued on it."""
    place = resolve(target)
    place.route.backend.synchronize(place.device)


def backend_of(x: Array | str) -> Backend:
    """The `Backend` of an array, or of a target."""
    return (resolve(x).route if isinstance(x, str) else _route_of_value(x)).backend


def namespace(*arrays: Array) -> Any:
    """The Array API namespace of some arrays, for ``reshape``, ``concat`` and the rest.

    Lists, numbers and None beside an array are ignored.
    """
    found = None
    for x in arrays:
        if (route := find_route(x)) is None:
            continue
        if found is not None and route is not found:
            raise TypeError(
                f"namespace: one array is on {found.name} and another on {route.name}; "
                "move one with arraybridge.to"
            )
        found = route
    if found is None and not arrays:
        raise TypeError("namespace: give at least one array")
    return (found or _route_of_value(arrays[0])).xp


def _route_of_value(x: Any) -> Route:
    if isinstance(x, np.generic):
        return route_named("numpy")
    return list_route() if isinstance(x, list | tuple | int | float | complex) else route_of(x)
