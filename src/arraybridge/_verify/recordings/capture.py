"""One call of an operation, copied to the host as it was."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._backends.targets import target_of
from ..._backends.transfer import to_host
from ..._base.types import Array
from ..._calls.observers import Call
from ..._layers.tree import Module
from . import call_site
from .memory_layout import Layout, layout_of


@dataclass(frozen=True)
class Capture:
    op: str
    arguments: dict[str, Any]
    """By name: the operands as host arrays or None, and the settings."""
    layouts: dict[str, Layout]
    """One for each array among the arguments."""
    result: np.ndarray
    target: str
    kernel: str
    layer: str
    location: str
    fault: str = ""
    """What the kernel did wrong apart from the values that it returned."""


def named_arguments(call: Call) -> dict[str, Any]:
    return call.arguments


def operands(call: Call) -> dict[str, Array]:
    roles = call.operation.operands
    return {name: x for name, x in named_arguments(call).items() if name in roles and x is not None}


def read(x: Array) -> np.ndarray | None:
    """An array on the host, or None for one that has no values, as under a compiler."""
    try:
        return to_host(x)
    except MemoryError:
        raise
    except Exception:  # each library refuses in its own way
        return None


class Capturer:
    """Captures the calls of one run. Layers are named from ``roots``."""

    def __init__(self, roots: Sequence[Module] = ()) -> None:
        self._layers = call_site.LayerNamer(roots)
        self._local = threading.local()
        """By operation, this thread's last result, which the next call must leave alone."""

    def __call__(self, call: Call, proceed: Callable[[], Array]) -> tuple[Array, Capture | None]:
        """Run a call. Give its result, and its capture unless its arrays cannot be read."""
        before, layouts = {}, {}
        for name, x in operands(call).items():
            if (host := read(x)) is None:
                return proceed(), None
            before[name], layouts[name] = np.array(host), layout_of(host)
        last = vars(self._local)
        earlier = read(last.pop(call.op)) if call.op in last else None
        # A lazy result would otherwise be computed again for every operation that follows it.
        result = call.library.backend.finish(proceed())
        if (host := read(result)) is None:
            return result, None
        fault = misconduct(call, before, result)
        if not fault and call.library.backend.writable(result):
            last[call.op] = result
            if earlier is not None and np.may_share_memory(host, earlier):
                fault = "the kernel wrote over its previous result"
        place = self._layers.innermost(), call_site.location()
        arguments = named_arguments(call) | before
        return result, Capture(
            call.op, arguments, layouts, np.array(host), call.target, call.kernel, *place, fault
        )


def misconduct(call: Call, before: dict[str, Any], result: Array) -> str:
    """Say so if a call wrote to an operand, or did not return a new array beside them."""
    if (found := target_of(result)) != call.target:
        return f"the result is on {found}, not on {call.target}"
    mutable = to_host(result) if call.library.backend.writable(result) else None
    for name, x in operands(call).items():
        if not _same(before[name], now := to_host(x)):
            return f"the kernel changed its input {name}"
        if mutable is not None and np.may_share_memory(mutable, now):
            return f"the result shares memory with the input {name}"
    return ""


def _same(old: np.ndarray, new: np.ndarray) -> bool:
    if old.dtype != new.dtype or old.dtype.kind == "c":
        return np.array_equal(old, new, equal_nan=True)
    bits = f"u{old.itemsize}"
    return np.array_equal(old.view(bits), new.view(bits))
