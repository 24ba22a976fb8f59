"""One call of an operation, copied to the host as it was."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..._backends.registry import is_array
from ..._backends.targets import target_of
from ..._backends.transfer import to_host
from ..._base.types import Array, T
from ..._calls.definition import Definition
from ..._calls.observers import Call
from ..._calls.plan import PORTABLE
from ..._layers.module import Module
from ..._trace import call_site
from .memory_layout import Layout, layout_of

U = TypeVar("U")
Result = Array | tuple[Array, ...]


def parts(result: T | tuple[T, ...]) -> tuple[T, ...]:
    """The arrays of an operation's result, which is one array or a tuple of them."""
    return result if isinstance(result, tuple) else (result,)


def map_parts(function: Callable[[T], U], result: T | tuple[T, ...]) -> U | tuple[U, ...]:
    return tuple(map(function, result)) if isinstance(result, tuple) else function(result)


@dataclass(frozen=True)
class Capture:
    operation: Definition
    arrays: dict[str, np.ndarray]
    settings: dict[str, object]
    """All other arguments by name, with None for an absent operand."""
    layouts: dict[str, Layout]
    result: np.ndarray | tuple[np.ndarray, ...]
    target: str
    kernel: str
    layer: str
    location: str
    fault: str
    """What the kernel did wrong apart from the values that it returned."""

    @property
    def op(self) -> str:
        return self.operation.name


def readable(arrays: Sequence[Array]) -> list[np.ndarray]:
    """Arrays on the host, or none at all if one has no values, as under a compiler."""
    try:
        return [to_host(x) for x in arrays]
    except MemoryError:
        raise
    except Exception:  # each library refuses in its own way
        return []


class Capturer:
    """Captures the calls of one run. Layers are named from ``roots``."""

    def __init__(self, roots: Sequence[Module] = ()) -> None:
        self._layers = call_site.LayerNamer(roots)
        self._local = threading.local()
        """By operation, this thread's last result, which the next call must leave alone."""

    def __call__(self, call: Call, proceed: Callable[[], Result]) -> tuple[Result, Capture | None]:
        """Run a call. Give its result, and its capture unless its arrays cannot be read."""
        given = {name: x for name, x in call.arguments.items() if is_array(x)}
        if not (hosts := dict(zip(given, readable([*given.values()]), strict=False))):
            return proceed(), None
        before = {name: np.array(x) for name, x in hosts.items()}
        earlier = readable(vars(self._local).pop(call.op, ()))
        # A lazy result would otherwise be computed again for every operation that follows it.
        result = map_parts(call.library.backend.finish, proceed())
        if not (results := readable(parts(result))):
            return result, None

        now = {name: to_host(x) for name, x in given.items()}
        elsewhere = {target_of(x) for x in parts(result)} - {call.target}
        faults = [f"the result is on {target}, not on {call.target}" for target in elsewhere]
        faults += [f"the kernel changed its input {n}" for n in now if not _same(before[n], now[n])]
        # A body says what its operation is, and that may be a view.
        if call.kernel != PORTABLE and all(map(call.library.backend.writable, parts(result))):
            shared = [(f"the result shares memory with the input {n}", x) for n, x in now.items()]
            shared += [("the kernel wrote over its previous result", x) for x in earlier]
            faults += [why for why, x in shared for y in results if np.may_share_memory(x, y)]
            vars(self._local)[call.op] = parts(result)

        copies = tuple(map(np.array, results))
        settings = {name: x for name, x in call.arguments.items() if name not in given}
        layouts = {name: layout_of(x) for name, x in hosts.items()}
        texts = call.target, call.kernel, self._layers.innermost(), call_site.location()
        kept, fault = copies if isinstance(result, tuple) else copies[0], next(iter(faults), "")
        return result, Capture(call.operation, before, settings, layouts, kept, *texts, fault)


def _same(old: np.ndarray, new: np.ndarray) -> bool:
    if old.dtype != new.dtype or old.dtype.kind == "c":
        return np.array_equal(old, new, equal_nan=True)
    return np.array_equal(old.view(f"u{old.itemsize}"), new.view(f"u{old.itemsize}"))
