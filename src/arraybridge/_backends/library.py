"""A backend that is loaded, with its kernels and its table of known calls."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.types import Array, DType
from .backend import Backend
from .kernel import Kernel


class Library:
    """What a call needs of its arrays' library."""

    def __init__(self, name: str, backend: Backend, kernels: dict[str, list[Kernel]]) -> None:
        self.name = name
        self.backend = backend
        self.kernels = kernels
        """By operation, in the order to try them."""
        self.xp = backend.namespace
        self.device_of = backend.device_of
        self.call_key = backend.call_key
        self.compiles = type(backend).compile is not Backend.compile
        self.known: dict[Hashable, Any] = {}
        """By operation, `Backend.call_key` and settings: the plan of each call seen before."""
        self.compiled: dict[Hashable, Callable[..., Any]] = {}
        self.record: Callable[..., Any] | None = None
        """For stand-in arrays: takes each checked call of an operation, in place of any kernel."""
        self.dtypes = backend.dtypes(None)
        # Looking up bfloat16 may import ml_dtypes, which is slow.
        early = {name: self.dtypes[name] for name in self.dtypes if name != "bfloat16"}
        self._names = {dtype: name for name, dtype in early.items() if isinstance(dtype, Hashable)}

    def dtype_name(self, dtype: DType) -> str:
        """The name of one of the library's dtypes, whether or not operations accept it."""
        if isinstance(dtype, Hashable) and dtype in self._names:
            return self._names[dtype]
        for name in ("bfloat16", *dtypes.NAMES):
            if name in self.dtypes and self.dtypes[name] == dtype:
                return name
        # A byte-swapped dtype equals no native one, but has its name.
        return getattr(dtype, "name", None) or str(dtype)

    def target(self, label: str | None) -> str:
        """The target for a device's label."""
        return f"{self.name}:{label}" if label else self.name

    def target_of(self, x: Array) -> str:
        return self.target(self.device_of(x))

    def widest(self, kind: tuple[str, ...], like: Array) -> DType:
        """The widest dtype of a kind on the device of ``like``."""
        available = self.backend.dtypes(self.backend.device_like(like))
        return available[dtypes.widest(kind, available)]

    def cast(self, x: Array, dtype: DType) -> Array:
        return x if x.dtype == dtype else self.xp.astype(x, dtype)

    def arange(self, stop: Any, like: Array) -> Array:
        return self.xp.arange(stop, device=self.backend.device_like(like))

    def quietly(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call with NumPy's floating-point warnings off, since many libraries compute with it."""
        if self.backend.tracing():
            return function(*args)
        with np.errstate(all="ignore"):
            return function(*args)
