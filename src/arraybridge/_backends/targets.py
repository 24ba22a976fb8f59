"""Targets: the names of the places where arrays live."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._base import dtypes as _dtypes
from .._base.types import Device, DType, Namespace
from .backend import Backend
from .library import Library
from .loading import TargetError, plugins, specs
from .registry import LIST_BACKEND, find_library, library_named, library_of, list_library


class Placement(NamedTuple):
    """A target that is present."""

    library: Library
    label: str
    device: Device

    @property
    def target(self) -> str:
        return self.library.target(self.label)

    @property
    def dtypes(self) -> Mapping[str, DType]:
        return self.library.backend.dtypes(self.device)

    def dtype_name(self, dtype: DType) -> str:
        """The name of a dtype that was asked for. The target must have it."""
        name = dtype if isinstance(dtype, str) else self.library.dtype_name(dtype)
        if name not in _dtypes.NAMES and isinstance(dtype, type):
            name = np.dtype(dtype).name
        if name not in _dtypes.NAMES:
            raise TypeError(f"unknown dtype {dtype!r}; {self.target} has {', '.join(self.dtypes)}")
        if name not in self.dtypes:
            other = "complex64" if name in _dtypes.COMPLEXES else "float32"
            other = "int32" if name in _dtypes.INTEGERS else other
            raise TypeError(
                f'{self.target} has no {name}; convert with dtype="{other}". '
                f"{self.library.backend.dtype_advice}".strip()
            )
        return name


def _places(name: str) -> list[Placement]:
    library = library_named(name)
    try:
        devices = library.backend.devices()
    except Exception as error:
        why = f"{error} (a missing driver, or a broken plugin)"
        raise TargetError(f"{name} has no usable device: {why}") from error
    if not devices:
        raise TargetError(f"{name} finds no device")
    return [Placement(library, label, device) for label, device in devices.items()]


def resolve(target: str) -> Placement:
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
            if why := place.library.backend.why_unusable(place.device):
                raise TargetError(f"target {shown} is not available: {why}")
            return place
    present = ", ".join(place.target for place in places)
    raise TargetError(f"target {shown} is not available: this machine has {present}")


def placement_of(x: Any) -> Placement:
    library = library_of(x)
    return Placement(library, library.device_of(x) or "", library.backend.device_like(x))


def _usable(places: list[Placement], absent: dict[str, str]) -> list[Placement]:
    """Note why any cannot be used. One that cannot say its dtypes marks its plugin as broken."""
    usable = []
    for place in places:
        try:
            if why := place.library.backend.why_unusable(place.device):
                absent[place.target] = why
                continue
            dict(place.dtypes)
        except Exception as error:
            plugins().report(place.target, error)
        else:
            usable.append(place)
    return usable


def _in_order(places: list[Placement]) -> list[Placement]:
    """Sort each kind of device by number, since a backend lists its current one first."""
    kinds = [place.label.rstrip("0123456789") for place in places]
    ranks = [(kinds.index(k), len(p.label), p.label) for k, p in zip(kinds, places, strict=True)]
    return [place for _, place in sorted(zip(ranks, places, strict=True))]


def survey() -> tuple[list[Placement], dict[str, str]]:
    """Every target that is present, and the reason for each backend or plugin that is not."""
    present: list[Placement] = []
    absent: dict[str, str] = {}
    for name in sorted(specs(), key=lambda name: (name != LIST_BACKEND, name != "numpy", name)):
        try:
            present += _in_order(_usable(_places(name), absent))
        except TargetError as error:
            absent[name] = str(error)
    absent |= dict.fromkeys(sorted(plugins().disabled), "turned off by ARRAYBRIDGE_DISABLE")
    return present, {name: f"broken: {why}" for name, why in plugins().broken.items()} | absent


def targets() -> list[str]:
    """The targets that are present on this machine. It imports every installed array library."""
    return [place.target for place in survey()[0]]


def target_of(x: object) -> str:
    """The target that holds an array.

    >>> target_of(np.zeros(3)), target_of([1.0])
    ('numpy', 'python')
    """
    return placement_of(x).target if find_library(x) else _library_of_value(x).name


def synchronize(target: str) -> None:
    """Wait until a target has done all the work that was queued on it."""
    place = resolve(target)
    place.library.backend.synchronize(place.device)


def backend_of(x: object) -> Backend:
    """The `Backend` of an array, or of a target."""
    return (resolve(x).library if isinstance(x, str) else _library_of_value(x)).backend


watched_namespace: list[Callable[[Library], Namespace]] = []
"""While a check follows some code, `namespace` asks the last of these."""


def namespace(*arrays: object) -> Namespace:
    """The Array API namespace of some arrays, for ``reshape``, ``concat`` and the rest.

    Lists, numbers and None beside an array are ignored.
    """
    found = None
    for x in arrays:
        if (library := find_library(x)) is None:
            continue
        if found is not None and library.name != found.name:
            raise TypeError(
                f"namespace: one array is on {found.name} and another on {library.name}; "
                "move one with arraybridge.to"
            )
        found = found if found and found.record else library
    if found is None and not arrays:
        raise TypeError("namespace: give at least one array")
    found = found or _library_of_value(arrays[0])
    return watched_namespace[-1](found) if watched_namespace else found.xp


def _library_of_value(x: Any) -> Library:
    if isinstance(x, np.generic):
        return library_named("numpy")
    return list_library() if isinstance(x, list | tuple | int | float | complex) else library_of(x)
