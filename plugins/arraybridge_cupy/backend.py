"""CuPy's devices and dtypes, and the way to and from NumPy. Loading it needs no driver."""

from collections.abc import Hashable, Mapping

import cupy
import ml_dtypes
import numpy as np

import arraybridge as ab

from .namespace import Namespace
from .types import Array, Device

_DTYPES = {
    name: np.dtype(name) for name in (*np.__array_namespace_info__().dtypes(), "float16")
} | {"bfloat16": np.dtype(ml_dtypes.bfloat16)}


class CupyBackend(ab.Backend):
    def __init__(self) -> None:
        super().__init__(Namespace(), [cupy.ndarray])

    def devices(self) -> Mapping[str, Device]:
        # With no driver or an old one, counting raises and says why. No context is started.
        present = range(cupy.cuda.runtime.getDeviceCount())
        current = cupy.cuda.Device().id
        return {str(i): cupy.cuda.Device(i) for i in sorted(present, key=lambda i: i != current)}

    def device_of(self, x: Array) -> str:
        return str(x.device.id)

    def device_scope(self, x: Array) -> Device:
        return x.device

    def dtypes(self, device: Device) -> Mapping[str, np.dtype]:
        return _DTYPES

    def to_numpy(self, x: Array) -> np.ndarray:
        with x.device:  # the copy goes onto the current device's stream
            return x.get()

    def from_numpy(self, array: np.ndarray, device: Device) -> ab.Array:
        with cupy.cuda.Device(device.id):
            return cupy.asarray(array)

    def to_device(self, x: Array, device: Device) -> ab.Array:
        with x.device:
            x = x.astype(x.dtype, order="K", copy=not x.flags.forc)
        self.synchronize(x.device)  # the copy is queued on the other device, and would not wait
        with cupy.cuda.Device(device.id):
            return cupy.asarray(x)

    def call_key(self, operands: tuple[Array | None, ...]) -> Hashable | None:
        key: tuple[object, ...] = ()
        for x in operands:
            if x is None:
                key += (None,)
            elif type(x) is cupy.ndarray:
                key += (x.shape, x.strides, x.dtype, x.device.id)
            else:
                return None
        return key

    def synchronize(self, device: Device) -> None:
        device.synchronize()

    def readable(self, x: Array) -> bool:
        return False

    def writable(self, x: Array) -> bool:
        return True
