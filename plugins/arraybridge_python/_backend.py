"""What arraybridge needs to know about pure-Python arrays."""

from __future__ import annotations

from typing import Any

import arraybridge as ab

from . import xp
from .xp import _host
from .xp._dtypes import DTYPES, DType


class PythonBackend(ab.Backend):
    def __init__(self) -> None:
        super().__init__(xp, (xp.Array,))

    def devices(self) -> dict[str, str]:
        return {"": xp.Array.device}

    def device_of(self, x: xp.Array) -> str:
        return ""

    def dtypes(self, device: Any) -> dict[str, DType]:
        return DTYPES

    def writable(self, x: xp.Array) -> bool:
        return True

    def to_numpy(self, x: xp.Array) -> Any:
        return _host.to_numpy(x)

    def from_numpy(self, array: Any, device: Any) -> xp.Array:
        return _host.from_numpy(array)
