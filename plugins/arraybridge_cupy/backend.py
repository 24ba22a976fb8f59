"""CuPy's devices and dtypes, and the way to and from NumPy. Loading it needs no driver."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import cupy
import ml_dtypes
import numpy as np

import arraybridge as ab

from .namespace import Namespace

_DTYPES: dict[str, Any] = {
    **np.__array_namespace_info__().dtypes(),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
}


class CupyBackend(ab.Backend):
    def __init__(self) -> None:
        super().__init__(Namespace(), [cupy.ndarray])

    def devices(self) -> Mapping[str, Any]:
        # With no driver, counting raises and says why. Naming a device starts no context on it.
        return {str(i): cupy.cuda.Device(i) for i in range(cupy.cuda.runtime.getDeviceCount())}

    def device_of(self, x: Any) -> str:
        return str(x.device.id)

    def device_scope(self, x: Any) -> AbstractContextManager[Any]:
        return x.device

    def dtypes(self, device: Any) -> Mapping[str, np.dtype]:
        return _DTYPES

    def to_numpy(self, x: Any) -> np.ndarray:
        with x.device:  # the copy goes onto the current device's stream
            return x.get()

    def from_numpy(self, array: np.ndarray, device: Any) -> Any:
        with cupy.cuda.Device(device.id):
            return cupy.asarray(array)

    def to_device(self, x: Any, device: Any) -> Any:
        with x.device:
            x = x.astype(x.dtype, order="K", copy=not x.flags.forc)
        self.synchronize(x.device)  # the copy is queued on the other device, and would not wait
        with cupy.cuda.Device(device.id):
            return cupy.asarray(x)

    def synchronize(self, device: Any) -> None:
        device.synchronize()

    def readable(self, x: Any) -> bool:
        return False

    def writable(self, x: Any) -> bool:
        return True
