"""What arraybridge needs to know about an array library."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base import dtypes as _dtypes
from .._base.types import Array, Device, DType


class Backend:
    """An array library: its Array API namespace and the types of its arrays.

    Every method has a default that uses the standard alone. Subclass it to override those
    that the library does differently.
    """

    refused_types: tuple[type, ...] = ()
    """Subclasses of the array types whose meaning an operation would drop."""

    warns: bool = True
    """Whether the library's arithmetic can raise NumPy's floating-point warnings."""

    dtype_advice: str = ""
    """Added to the error for a dtype that a device lacks, if there is a way to get it."""

    switchable_dtypes: tuple[str, ...] = ()
    """Dtypes that a user can turn off at run time, so that each call has to ask `dtypes`."""

    late_dtypes: tuple[str, ...] = ()
    """Dtypes that are slow to look up in `dtypes`, which is put off until one is used."""

    one_device: bool = False
    """Whether all arrays are known to lie on one device, so that no call need compare them."""

    compiles: bool = False
    """Whether portable bodies should go through `compile`."""

    describe: Callable[[Any, Any, Any, Any], Hashable] | None = None
    """Lets a call skip the checks that an earlier one passed. It gets an array of this library and
    three unchecked operands or None. It returns None, or a key that is equal only for operands that
    differ in nothing but their values."""

    def __init__(self, namespace: Any, array_types: Iterable[type]) -> None:
        self.namespace = namespace
        self.array_types = tuple(array_types)

    def devices(self) -> Mapping[str, Device]:
        """The devices that are present, by label; the first is the default.

        The label follows the backend's name in a target, and ``""`` gives the bare name.
        Raise, with the reason, if there is none.
        """
        if not hasattr(self.namespace, "__array_namespace_info__"):
            return {"": None}
        info = self.namespace.__array_namespace_info__()
        found = sorted(info.devices(), key=lambda device: device != info.default_device())
        return {_label(device) if len(found) > 1 else "": device for device in found}

    def device_of(self, x: Array) -> str | None:
        """The label of the device that holds ``x``, or None for an array that fits any."""
        devices = self.devices()
        if len(devices) == 1:
            return next(iter(devices))
        return next((label for label, device in devices.items() if device == x.device), None)

    def device_like(self, x: Array) -> Device:
        """The ``device=`` argument that makes a new array beside ``x``."""
        return getattr(x, "device", None)

    def device_scope(self, x: Array) -> AbstractContextManager[Any]:
        """A block in which portable bodies and layers compute on the device of ``x``.

        Only a library that computes on a "current" device needs it.
        """
        return nullcontext()

    def dtypes(self, device: Device) -> Mapping[str, DType]:
        """The dtypes that a device has, by name. For None, all that the library has."""
        xp = self.namespace
        found = {name: getattr(xp, name) for name in _dtypes.NAMES if hasattr(xp, name)}
        if device is None or not hasattr(xp, "__array_namespace_info__"):
            return found
        listed = xp.__array_namespace_info__().dtypes(device=device)
        return {n: dtype for n, dtype in found.items() if n in listed or n in _dtypes.HALVES}

    def to_numpy(self, x: Array) -> np.ndarray:
        """The values of ``x`` on the host. The result may share its memory."""
        if hasattr(x, "to_device") and len(devices := self.devices()) > 1:
            x = x.to_device(next(iter(devices.values())))
        return np.asarray(x) if hasattr(x, "__array__") else np.from_dlpack(x)

    def from_numpy(self, array: np.ndarray, device: Device) -> Array:
        """A host array's values on a device. The array is dense, and the backend may keep it."""
        return self.namespace.asarray(array, device=device)

    def from_list(self, value: Any, dtype: DType, device: Device) -> Array:
        """A nested list or a number that was given beside this library's arrays."""
        return self.namespace.asarray(value, dtype=dtype, device=device)

    def to_device(self, x: Array, device: Device) -> Array:
        """Move an array to another device of the same library."""
        return x.to_device(device)

    def reshape(self, x: Array, shape: tuple[Any, ...]) -> Array:
        """The namespace's ``reshape``, for a library that has a cheaper way to call it."""
        return self.namespace.reshape(x, shape)

    def synchronize(self, device: Device) -> None:
        """Wait until the device has done all the work that was queued."""

    def finish(self, x: Array) -> Array:
        """Compute ``x`` if it is lazy, and wait for it. Benchmarks call this inside the timing."""
        self.synchronize(self.device_like(x))
        return x

    def readable(self, x: Array) -> bool:
        """Whether the values of ``x`` can be read now without stalling a device or a compiler."""
        return True

    def tracing(self) -> bool:
        """Whether a compiler is reading this very Python code, and would compile observers too."""
        return False

    def extremes(self, x: Array) -> tuple[int, int]:
        """The least and the greatest value of a readable integer array that is not empty."""
        return int(self.namespace.min(x)), int(self.namespace.max(x))

    def compile(self, op: str, body: Callable[..., Array]) -> Callable[..., Array]:
        """The function to call in place of a portable body. Both have a kernel's signature."""
        return body

    def stand_in(self, value: Any) -> Any:
        """A list or a number to take the dtype from, in place of one that a compiler is tracing."""
        return value

    def writable(self, x: Array) -> bool:
        """Whether ``x`` may take part in an assignment in place, unseen by any gradient."""
        return False

    def register_layer(self, cls: type) -> None:
        """Make a subclass of `Module` known to the library. It is called once for each."""

    def small_matmul(self, a: Any, b: Any) -> Any:
        """Multiply two unchecked arguments of one type, or return ``NotImplemented``.

        It runs before any check, to keep tiny products cheap, so it must decline all input that
        is not plainly right.
        """
        return NotImplemented

    def small_linear(self, x: Any, weight: Any, bias: Any) -> Any:
        """The same for `linear`. Only ``x`` and ``weight`` are known to be of one type."""
        return NotImplemented

    def small_embedding(self, ids: Any, table: Any) -> Any:
        """The same for `embedding`. Only ``table`` is known to be an array of this library."""
        return NotImplemented


def _label(device: Device) -> str:
    """The last word of a device's name: ``Device('gpu:1')`` gives ``gpu:1``."""
    return re.findall(r"[\w:]+", str(device))[-1]


@dataclass(frozen=True)
class BackendSpec:
    """A backend that is not loaded yet."""

    name: str
    """The first part of its targets, such as ``"acme"`` in ``"acme:0"``."""
    package: str
    """The module that must be imported before any of its arrays can exist."""
    load: Callable[[], Backend]
    """Imports the library and returns the backend."""
    extra: str | None = None
    """The extra of arraybridge that installs the library, for bundled backends."""
