"""A function's end result, as named host arrays."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..._backends.registry import is_array
from ..._backends.targets import target_of
from ..._backends.transfer import to_host
from ..._layers.cache import KVCache
from ..._layers.holders import attributes
from ..._layers.module import Module
from ..._layers.to import holds_numbers
from ..._layers.transposed import as_read


class Leaf(NamedTuple):
    values: np.ndarray
    target: str = ""
    """Empty for Python's own numbers and strings, whose dtype says nothing about the run."""

    @property
    def discrete(self) -> bool:
        return self.values.dtype.kind in "biuUSO"

    def __str__(self) -> str:
        dtype = self.values.dtype.name if self.target else "plain"
        return f"{dtype} {self.values.shape}"


class EndResult(dict[str, Leaf]):
    """Every array, number and string in a result, by a name such as ``result[0].keys``."""

    def __init__(self, result: object) -> None:
        self.opaque: list[str] = []
        """The parts that cannot be looked into."""
        self._add(result, "result", ())

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: leaf.values.shape for name, leaf in self.items()}

    def _add(self, node: object, path: str, above: tuple[int, ...]) -> None:
        if isinstance(node, str | bytes | set | frozenset):
            self[path] = Leaf(np.array(node, object))
        elif isinstance(node, np.generic) or (not isinstance(node, Module) and is_array(node)):
            self[path] = Leaf(np.array(to_host(node)), target_of(node))
        elif (numbers := _numbers(node)) is not None:
            self[path] = Leaf(numbers)
        elif node is None or id(node) in above:
            return
        elif (children := _children(node)) is None:
            self.opaque.append(f"{path} ({type(node).__name__})")
        else:
            for suffix, child in children.items():
                self._add(child, path + suffix, (*above, id(node)))


def _numbers(node: object) -> np.ndarray | None:
    if isinstance(node, int | float | complex):
        return np.array(node)
    try:
        array = np.array(node) if holds_numbers(node) else None
    except (TypeError, ValueError):  # ragged, or mixed with other things
        return None
    return None if array is None or array.dtype.kind in "OUS" else array


def _children(node: object) -> dict[str, object] | None:
    if isinstance(node, Mapping):
        return {f"[{key!r}]": child for key, child in node.items()}
    if isinstance(node, list | tuple | deque):
        return {f"[{i}]": child for i, child in enumerate(node)}
    held = {name: as_read(child) for name, child in attributes(node).items()}
    record = isinstance(node, Module) or dataclasses.is_dataclass(node)
    if isinstance(node, type) or not (record or any(map(is_array, held.values()))):
        return None  # any other object may lead to the whole program
    if isinstance(node, KVCache) and node.keys is not None:
        # The places past its length hold whatever another continuation left there.
        used = slice(min(int(to_host(node._used)), node.capacity))
        held["keys"], held["values"] = node.keys[..., used, :], node.values[..., used, :]
        held["visible"] = node.visible[..., used]
    return {f".{name}": child for name, child in held.items()}


def gap(a: Leaf, b: Leaf) -> np.ndarray:
    """How far apart each pair of values is. Discrete values are 0 or 1 apart."""
    if a.discrete or b.discrete:
        return np.asarray(a.values != b.values, np.float64)
    wide = np.complex128 if "c" in (a.values.dtype.kind, b.values.dtype.kind) else np.float64
    x, y = a.values.astype(wide), b.values.astype(wide)
    apart = np.nan_to_num(np.abs(x - y), nan=np.inf, posinf=np.inf)
    return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0.0, apart)


def gain(a: Leaf, b: Leaf) -> float:
    """By what share the typical value of ``b`` differs from that of ``a``.

    Rounding goes both ways and leaves this near 0, given enough different values to tell.
    """
    if a.discrete or b.discrete or "c" in (a.values.dtype.kind, b.values.dtype.kind):
        return 0.0
    x = a.values.astype(np.float64)
    ratios = b.values.astype(np.float64) / x
    finite = np.isfinite(ratios)
    return abs(float(np.median(ratios[finite])) - 1) if len(np.unique(x[finite])) >= 64 else 0.0


def largest(x: np.ndarray, where: np.ndarray | bool = True) -> float:
    """The largest finite magnitude."""
    size = np.abs(x).astype(np.float64)
    return float(np.max(size, where=np.isfinite(size) & where, initial=0))
