"""A loaded backend, with the tables that each call looks things up in."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from .._base import dtypes as _dtypes
from .._base.types import Array, DType
from .backend import Backend
from .plugins import Kernel

OPERATIONS = (
    "matmul", "linear", "quantized_linear", "softmax", "log_softmax", "layer_norm", "rms_norm",
    "gelu", "silu", "embedding", "rope", "attention",
)  # fmt: skip


class Library:
    """Where a call goes: a backend and its kernels."""

    def __init__(
        self,
        name: str,
        backend: Backend,
        kernels: Iterable[tuple[str, Kernel]] = (),
        *,
        lists: bool = False,
    ) -> None:
        self.name = name
        self.backend = backend
        self.lists = lists
        """Whether the caller gave only lists, and so gets lists back."""
        self.xp = backend.namespace
        self.device_of = backend.device_of
        self.describe = backend.describe
        self.known: dict[Hashable, Callable[..., Array]] = {}
        """By operation, settings and description: how to repeat a call that passed its checks."""
        self.dtypes = backend.dtypes(None)
        self._early = {n: self.dtypes[n] for n in self.dtypes if n not in backend.late_dtypes}
        steady = {n: d for n, d in self._early.items() if n not in backend.switchable_dtypes}
        self.names = {d: name for name, d in steady.items() if isinstance(d, Hashable)}
        self.compiled: dict[str, Callable[..., Array]] = {}

        self.offered = tuple(kernels)
        self.kernels = {op: tuple(self._kernels_for(op)) for op in OPERATIONS}
        self.functions = {op: tuple(k.function for k in ks) for op, ks in self.kernels.items()}
        self.without_kernels = Library(name, backend, lists=lists) if self.offered else self

    def _kernels_for(self, operation: str) -> Iterable[Kernel]:
        for op, kernel in self.offered:
            if op == operation == "linear" and not hasattr(kernel.function, "narrow_weights"):
                yield Kernel(kernel.plugin, _widening(self.xp, kernel.function))
            elif op == operation:
                yield kernel

    def dtype_name(self, dtype: DType) -> str:
        """The name of one of the library's dtypes, whether or not operations accept it."""
        if isinstance(dtype, Hashable) and dtype in self.names:
            return self.names[dtype]
        for name, known in self._early.items():
            if known == dtype:
                return name
        # A byte-swapped dtype equals no native one, but has its name.
        name = getattr(dtype, "name", None) or str(dtype)
        if name in self.backend.late_dtypes and dtype == self.dtypes[name]:
            self.names[dtype] = name
        return name

    def target(self, label: str | None) -> str:
        """The target for a device's label."""
        return f"{self.name}:{label}" if label else self.name

    def target_of(self, x: Array) -> str:
        return self.target(self.device_of(x))

    def widest(self, kind: tuple[str, ...], like: Array) -> DType:
        """The widest dtype of a kind on the device of ``like``."""
        available = self.backend.dtypes(self.backend.device_like(like))
        return available[_dtypes.widest(kind, available)]

    def cast(self, x: Array, dtype: DType) -> Array:
        return x if x.dtype == dtype else self.xp.astype(x, dtype)

    def sum(self, x: Array, axis: int | tuple[int, ...]) -> Array:
        """A sum that keeps its axes, and its accuracy where a library adds one by one."""
        terms = math.prod([x.shape[a] for a in (axis if isinstance(axis, tuple) else (axis,))])
        wide = self.widest(_dtypes.FLOATS, x) if isinstance(terms, int) and terms > 512 else x.dtype
        return self.cast(self.xp.sum(x, axis=axis, dtype=wide, keepdims=True), x.dtype)

    def mean(self, x: Array) -> Array:
        """The mean of each row, likewise."""
        if isinstance(x.shape[-1], int):
            return self.sum(x, -1) / x.shape[-1]
        return self.xp.mean(x, axis=-1, keepdims=True)

    def arange(self, stop: Any, like: Array) -> Array:
        return self.xp.arange(stop, device=self.backend.device_like(like))


def _widening(xp: Any, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Spare a ``linear`` kernel the weights that are narrower than their input."""

    def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
        return kernel(x, weight if weight.dtype == x.dtype else xp.astype(weight, x.dtype), bias)

    def prepare(x: Array, weight: Array, bias: Array | None = None) -> Any:
        return kernel.prepare(x, weight, bias) if weight.dtype == x.dtype else None  # type: ignore[attr-defined]

    vars(linear).update(getattr(kernel, "__dict__", {}))
    if hasattr(kernel, "prepare"):
        vars(linear).update(prepare=prepare)
    return linear
