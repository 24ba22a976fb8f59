"""Where a function's arithmetic, memory traffic and time go."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._base.tables import text_table
from .._base.types import Array
from .._calls.operation import Call, observe
from . import costs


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
        return [self.op, self.target, self.kernel, *counts, *figures]


@dataclass(repr=False)
class Profile:
    """The cost of each operation, slowest first, and what the function returned."""

    rows: list[Cost]
    total: Cost
    elsewhere: float
    """The seconds spent outside kernels: in the function's own code, and in checks."""
    result: Any

    def __repr__(self) -> str:
        headers = ["operation", "target", "kernel", "calls", "FLOPs", "bytes"]
        headers += ["ms", "FLOPs/byte", "GFLOP/s", "GB/s"]
        table = text_table(headers, [row._cells() for row in (*self.rows, self.total)], words=3)
        return f"{table}\n{self.elsewhere * 1e3:.2f} ms outside kernels"


def profile(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Profile:
    """Call a function once, and count and time its operations.

    It waits for the device around each operation. Call the function once beforehand, or the
    times will include compilation.

    >>> from arraybridge import matmul
    >>> profile(matmul, [[1.0, 2.0]], [[3.0], [4.0]]).total.flops
    4
    """
    rows: dict[tuple[str, str, str], Cost] = {}
    observing = 0.0

    def measure(call: Call, proceed: Callable[[], Array]) -> Array:
        nonlocal observing
        backend = call.library.backend
        device = backend.device_like(call.args[0])
        backend.synchronize(device)
        start = time.perf_counter()
        result = proceed()
        backend.synchronize(device)
        seconds = time.perf_counter() - start
        key = (call.op, call.target, call.kernel)
        counts = [
            count(call, result) for count in (costs.multiply_adds, costs.flops, costs.traffic)
        ]
        rows.setdefault(key, Cost(*key))._add(
            Cost(*key, 1, counts[0], counts[1], counts[2], seconds)
        )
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
    return Profile(ranked, total, elapsed - observing, result)
