"""What arraybridge needs to know about an array library."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base import dtypes as _dtypes
from .._base.types import Array, Device, DType, Namespace

_DLPACK_CPU = 1


class Backend:
    """An array library: its Array API namespace and the types of its arrays.

    Every method has a default that uses the standard alone. Subclass it to override those
    that the library does differently.
    """

    refused_types: tuple[type, ...] = ()
    """Subclasses of the array types whose meaning an operation would drop."""

    dtype_advice: str = ""
    """Added to the error for a dtype that a device lacks, if there is a way to get it."""

    def __init__(self, namespace: Any, array_types: Iterable[type]) -> None:
        self.namespace: Namespace = namespace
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

    def why_unusable(self, device: Device) -> str | None:
        """The reason why a listed device cannot be used, such as a driver that is too old.

        It is asked only when that device is named or targets are listed, so it may start a driver.
        """
        return None

    def device_of(self, x: Any) -> str | None:
        """The label of the device that holds ``x``, or None for an array that fits any."""
        devices = self.devices()
        if len(devices) == 1:
            return next(iter(devices))
        return next((label for label, device in devices.items() if device == x.device), None)

    def device_like(self, x: Any) -> Device:
        """The ``device=`` argument that makes a new array beside ``x``."""
        return getattr(x, "device", None)

    def device_scope(self, x: Any) -> AbstractContextManager[Any]:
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

    def to_numpy(self, x: Any) -> np.ndarray:
        """The values of ``x`` on the host. The result may share its memory."""
        if hasattr(x, "to_device") and len(devices := self.devices()) > 1:
            x = x.to_device(next(iter(devices.values())))
        if hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] != _DLPACK_CPU:
            with suppress(BufferError, TypeError):  # it may have another way to the host
                return np.from_dlpack(x, device="cpu")
        return np.asarray(x) if hasattr(x, "__array__") else np.from_dlpack(x)

    def from_numpy(self, array: np.ndarray, device: Device) -> Array:
        """A host array's values on a device. The array is dense, and the backend may keep it."""
        return self.namespace.asarray(array, device=device)

    def from_list(self, value: Any, dtype: DType, device: Device) -> Array:
        """A nested list or a number that was given beside this library's arrays."""
        return self.namespace.asarray(value, dtype=dtype, device=device)

    def to_device(self, x: Any, device: Device) -> Array:
        """Move an array to another device of the same library."""
        return x.to_device(device)

    def call_key(self, operands: tuple[Any, ...]) -> Hashable | None:
        """A key that is equal only for calls whose operands differ in nothing but their values.

        A call whose key was seen before skips the checks, and None turns that off. The first
        operand is an array of this library. The others are unchecked, and may be None.
        """
        key: tuple[object, ...] = ()
        for x in operands:
            if x is not None and not (hasattr(x, "shape") and hasattr(x, "dtype")):
                return None
            key += (x is None or (type(x), x.shape, x.dtype, getattr(x, "device", None)),)
        return key

    def synchronize(self, device: Device) -> None:
        """Wait until the device has done all the work that was queued."""

    def finish(self, x: Any) -> Array:
        """Compute ``x`` if it is lazy, and wait for it. Benchmarks call this inside the timing."""
        self.synchronize(self.device_like(x))
        return x

    def readable(self, x: Any) -> bool:
        """Whether the values of ``x`` can be read now without stalling a device or a compiler."""
        return True

    def tracing(self) -> bool:
        """Whether a compiler is reading this very Python code, and would compile observers too."""
        return False

    def extremes(self, x: Any) -> tuple[int, int]:
        """The least and the greatest value of a readable integer array that is not empty."""
        return int(self.namespace.min(x)), int(self.namespace.max(x))

    def compile(self, op: str, body: Callable[..., Any]) -> Callable[..., Any]:
        """The function to call in place of a portable body, or of a layer's own arithmetic.

        It gets the same arguments. Those that are not arrays are settings.
        """
        return body

    def writable(self, x: Any) -> bool:
        """Whether ``x`` may take part in an assignment in place, unseen by any gradient."""
        return False

    function_protocol: str = ""
    """A method like ``__array_function__``, through which the library's functions reach a
    foreign argument. With it, code that `compile` traces may call them."""

    def jit(self, program: Any) -> Callable[..., Any] | None:
        """Compile an `arraybridge.Program` for `compile`, or return None to run it as it is."""
        return None

    def write_at(self, buffer: Any, new: Any, start: Any, *, axis: int) -> Array:
        """In a compiled function: ``buffer`` with ``new`` from the 0-d index ``start`` on.

        The buffer is not used again, so this may write in place.
        """
        first = int(start)
        place = slice(first, first + new.shape[axis])
        buffer[(..., place, *[slice(None)] * (-axis - 1))] = new
        return buffer

    def value_and_grad(
        self, function: Callable[[Sequence[Any]], Any], arrays: Sequence[Any]
    ) -> tuple[Array, Sequence[Array]]:
        """The scalar ``function(arrays)``, and its gradient for each array: zeros if it is unused.

        A library with gradients overrides this. It must not change the arrays, and should nest.
        """
        raise NotImplementedError

    def register_layer(self, cls: type) -> None:
        """Make a subclass of `Module` known to the library. It is called once for each."""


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
