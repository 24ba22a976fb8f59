"""What the plugin uses of CuPy's classes, which are compiled and carry no types."""

from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np


class Device(AbstractContextManager[object], Protocol):
    id: int

    def synchronize(self) -> None: ...


class Flags(Protocol):
    forc: bool


class Array(Protocol):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    ndim: int
    size: int
    dtype: np.dtype
    device: Device
    flags: Flags

    def astype(self, dtype: np.dtype, order: str, copy: bool) -> "Array": ...
    def clip(self, min: float, max: float) -> "Array": ...
    def get(self) -> np.ndarray: ...
    def reshape(self, shape: tuple[int, ...]) -> "Array": ...
