"""Where a function's arithmetic, memory traffic and time go."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._backends.transfer import dtype_of
from .._base.dtypes import host_dtype
from .._base.tables import text_table
from .._base.types import Array
from .._calls.definition import Work
from .._calls.observers import Call, observe
from .._calls.shapes import count
from .._trace.call_site import LayerNamer


@dataclass
class Cost:
    """The calls of one operation that one kernel took."""

    op: str
    target: str = ""
    kernel: str = ""
    calls: int = 0
    multiply_adds: int = 0
    flops: int = 0
    bytes: int = 0
    seconds: float = 0.0
    counted: bool = True
    """False for an operation that gives no ``cost``, whose FLOPs are left out."""

    @property
    def flops_per_byte(self) -> float:
        return self.flops / self.bytes if self.bytes else 0.0

    def _add(self, other: "Cost") -> None:
        for name in ("calls", "multiply_adds", "flops", "bytes", "seconds"):
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def _cells(self) -> list[str]:
        rates = [n / self.seconds / 1e9 if self.seconds else 0.0 for n in (self.flops, self.bytes)]
        counts = [f"{n:,}" for n in (self.calls, self.flops, self.bytes)]
        figures = [f"{x:.2f}" for x in (self.seconds * 1e3, self.flops_per_byte, *rates)]
        if not self.counted:
            counts[1] = figures[1] = figures[2] = "?"
        return [self.op, self.target, self.kernel, *counts, *figures]


@dataclass(repr=False)
class Profile:
    """The cost of each operation, slowest first, and what the function returned."""

    rows: list[Cost]
    total: Cost
    elsewhere: float
    """The seconds spent outside kernels: in the function's own code, and in checks."""
    result: Any
    layers: list[Cost]
    """The same calls by layer, in the order in which they ran. ``op`` holds the layer's name."""

    def by_layer(self, depth: int | None = None) -> "Profile":
        """The view with a row for each layer, or for each name's first ``depth`` parts."""
        rows: dict[str, Cost] = {}
        for cost in self.layers:
            name = ".".join(cost.op.split(".")[:depth])
            rows.setdefault(name, Cost(name))._add(cost)
        return replace(self, rows=list(rows.values()))

    def __repr__(self) -> str:
        headers = ["operation", "target", "kernel", "calls", "FLOPs", "bytes"]
        headers += ["ms", "FLOPs/byte", "GFLOP/s", "GB/s"]
        cells = [headers, *[row._cells() for row in (*self.rows, self.total)]]
        if by_layer := bool(self.rows) and not self.rows[0].target:
            cells = [[row[0], *row[3:]] for row in cells]
            cells[0][0] = "layer"
        table = text_table(cells[0], cells[1:], words=1 if by_layer else 3)
        return f"{table}\n{self.elsewhere * 1e3:.2f} ms outside kernels"


def _traffic(call: Call, result: Array | tuple[Array, ...], read: Mapping[str, int]) -> int:
    """Bytes, if each operand is read once and the result is written once."""
    operands = zip(call.operation.roles(len(call.operands)), call.operands, strict=True)
    parts = [("", part) for part in (result if isinstance(result, tuple) else (result,))]
    return sum(
        read.get(name, count(x.shape)) * host_dtype(dtype_of(x)).itemsize
        for name, x in (*operands, *parts)
        if x is not None
    )


def profile(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Profile:
    """Call a function once, and count and time its operations.

    It waits for the device around each operation. Call the function once beforehand, or the
    times will include compilation.

    >>> from arraybridge import matmul
    >>> profile(matmul, [[1.0, 2.0]], [[3.0], [4.0]]).total.flops
    4
    """
    rows: dict[tuple[str, str, str], Cost] = {}
    layers: dict[str, Cost] = {}
    observing, namer = 0.0, LayerNamer()

    def measure(call: Call, proceed: Callable[[], Array]) -> Array:
        nonlocal observing
        backend = call.library.backend
        device = backend.device_like(next(x for x in call.operands if x is not None))
        backend.synchronize(device)
        start = time.perf_counter()
        result = proceed()
        backend.synchronize(device)
        seconds = time.perf_counter() - start
        key = (call.op, call.target, call.kernel)
        work = call.operation.work(*call.args, **call.kwargs)
        flops, multiply_adds, read = work or Work(0)
        cost = Cost(*key, 1, multiply_adds, flops, _traffic(call, result, read or {}), seconds)
        rows.setdefault(key, Cost(*key, counted=work is not None))._add(cost)
        layer = namer.innermost() or "-"
        layers.setdefault(layer, Cost(layer))._add(cost)
        observing += time.perf_counter() - start
        return result

    with observe(measure):
        begin = time.perf_counter()
        result = function(*args, **kwargs)
        elapsed = time.perf_counter() - begin
    total = Cost("total")
    for row in rows.values():
        total._add(row)
    ranked = sorted(rows.values(), key=lambda row: -row.seconds)
    return Profile(ranked, total, elapsed - observing, result, list(layers.values()))
