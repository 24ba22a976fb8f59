"""CuPy's Array API namespace, with each function run on the device of its arguments.

CuPy itself computes on the *current* device, wherever the arguments are, and array-api-compat
ignores most ``device=`` arguments.
"""

import functools
from collections.abc import Callable
from types import ModuleType

import cupy
from array_api_compat import cupy as standard

from .types import Array, Device


def on_own_device(function: Callable[..., object]) -> Callable[..., object]:
    """Run on the ``device=`` given, or else on that of the first array."""

    @functools.wraps(function)
    def run(*args: object, **kwargs: object) -> object:
        device = kwargs.get("device")
        if device is None:
            device = _first_device(args)
        if device is None:
            return function(*args, **kwargs)
        with device if isinstance(device, cupy.cuda.Device) else cupy.cuda.Device(device):
            return function(*args, **kwargs)

    return run


def _first_device(args: tuple[object, ...]) -> Device | None:
    for arg in args:
        first = arg[0] if isinstance(arg, list | tuple) and arg else arg
        if isinstance(first, cupy.ndarray):
            return first.device
    return None


def _clip(x: Array, /, min: object = None, max: object = None) -> Array:
    """array-api-compat's own indexes with masks, which makes the host wait for the device."""
    if isinstance(min, float) and isinstance(max, float) and x.dtype.kind == "f":
        return x.clip(min, max)
    return standard.clip(x, min, max)


class Namespace(ModuleType):
    def __init__(self, inner: ModuleType = standard) -> None:
        super().__init__(inner.__name__)
        self._inner = inner
        if inner is standard:
            self.clip = on_own_device(_clip)

    def __getattr__(self, name: str) -> object:
        value = getattr(self._inner, name)
        if name in ("linalg", "fft"):
            value = Namespace(value)
        elif callable(value) and not isinstance(value, type):
            value = on_own_device(value)
        setattr(self, name, value)
        return value

    def __dir__(self) -> list[str]:
        return dir(self._inner)
