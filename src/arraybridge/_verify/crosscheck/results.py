"""A function's end result, as named host arrays."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._backends.registry import is_array
from ..._backends.targets import target_of
from ..._backends.transfer import to_host
from ..._layers.cache import KVCache
from ..._layers.to import holds_numbers
from ..._layers.tree import Module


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


Result = dict[str, Leaf]


def flatten(result: Any) -> Result:
    """Every array, number and string in a result, by a name such as ``result[0].keys``."""
    return dict(_leaves(result, "result", ()))


def _leaves(node: Any, path: str, above: tuple[int, ...]) -> Iterator[tuple[str, Leaf]]:
    if isinstance(node, str | bytes):
        yield path, Leaf(np.array(node, object))
    elif isinstance(node, np.generic) or (not isinstance(node, Module) and is_array(node)):
        yield path, Leaf(np.array(to_host(node)), target_of(node))
    elif isinstance(node, int | float | complex):
        yield path, Leaf(np.array(node))
    elif (numbers := _numbers(node)) is not None:
        yield path, Leaf(numbers)
    elif id(node) not in above:
        for suffix, child in _children(node).items():
            yield from _leaves(child, path + suffix, (*above, id(node)))


def _numbers(node: Any) -> np.ndarray | None:
    if not holds_numbers(node):
        return None
    try:
        array = np.array(node)
    except (TypeError, ValueError):  # ragged, or mixed with other things
        return None
    return None if array.dtype.kind in "OUS" else array


def _children(node: Any) -> dict[str, Any]:
    if isinstance(node, Mapping):
        return {f"[{key!r}]": child for key, child in node.items()}
    if isinstance(node, list | tuple):
        return {f"[{i}]": child for i, child in enumerate(node)}
    held = {}
    if isinstance(node, Module):
        held = dict(vars(node))
    elif dataclasses.is_dataclass(node) and not isinstance(node, type):
        held = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    if isinstance(node, KVCache) and node.keys is not None:
        # The places past its length hold whatever another continuation left there.
        used = slice(min(int(to_host(node.length)), node.capacity))
        held["keys"], held["values"] = node.keys[..., used, :], node.values[..., used, :]
        held["visible"] = node.visible[..., used]
    return {f".{name}": child for name, child in held.items()}


def gap(a: Leaf, b: Leaf) -> np.ndarray:
    """How far apart each pair of values is. Discrete values are 0 or 1 apart."""
    if a.discrete or b.discrete:
        return np.asarray(a.values != b.values, np.float64)
    wide = np.complex128 if "c" in (a.values.dtype.kind, b.values.dtype.kind) else np.float64
    with np.errstate(all="ignore"):
        x, y = a.values.astype(wide), b.values.astype(wide)
        apart = np.nan_to_num(np.abs(x - y), nan=np.inf, posinf=np.inf)
        return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0.0, apart)


def largest(x: np.ndarray, where: Any = True) -> float:
    """The largest finite magnitude."""
    with np.errstate(all="ignore"):
        size = np.abs(x).astype(np.float64)
    return float(np.max(size, where=np.isfinite(size) & where, initial=0))
