"""Which layer of the original does the work of each layer of the model."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ..._backends.transfer import dtype_of, to_host
from ..._base.dtypes import FLOATS
from ..._base.types import Array
from ..._layers.quantized import Quantized
from .side import IN, OUT, Trace

_SPOTS = 24
"""So many values stand for a whole weight."""
_NEARBY = 3
"""A layer is paired by its place only within this many layers of where it is due."""


class Pair(NamedTuple):
    theirs: tuple[str, ...]
    by: str
    features: np.ndarray | None = None
    """For fused or reordered weights: where each of our features lies among all of theirs."""


def pair(ours: Trace, theirs: Trace) -> dict[str, Pair]:
    """Pair the layers that ran. Layers with weights go first, and then those around them."""
    named = _by_name(ours, theirs)
    their_leaves = set(theirs.leaves)
    suited = {
        name: Pair((named[name],), "name")
        for name in ours.leaves
        if named.get(name) in their_leaves and _alike(ours, name, theirs, named[name])
    }
    pairs = suited
    if len(suited) < len(ours.leaves):
        # Some names differ, so one that is the same may be so by chance, like an index in a list.
        pairs = dict(_by_weights(ours, theirs))
        owners = {found.theirs: name for name, found in pairs.items()}
        for name, found in suited.items():
            if owners.get(found.theirs, None if name in pairs else name) == name:
                pairs[name] = found
        pairs |= _by_rows(ours, theirs, pairs)
        pairs |= _by_order(ours, theirs, pairs)

    def counterparts(name: str) -> frozenset[str]:
        return frozenset(t for n in ours.inside.get(name, ()) if n in pairs for t in pairs[n][0])

    paired = {name for found in pairs.values() for name in found.theirs}
    around = {frozenset(theirs.inside.get(name, set()) & paired): name for name in theirs.calls}
    outer = {}
    for name in ours.calls.keys() - pairs.keys():
        held, twin = counterparts(name), named.get(name)
        if twin is not None and held == theirs.inside.get(twin, set()) & paired:
            if twin not in paired:
                outer[name] = Pair((twin,), "name")
        elif held and held in around:
            outer[name] = Pair((around[held],), "contents")
    return {
        name: found
        for name, found in (pairs | outer).items()
        if all(theirs.calls[twin] == ours.calls[name] for twin in found.theirs)
    }


def _by_name(ours: Trace, theirs: Trace) -> dict[str, str]:
    """Names that are the same but for a prefix on either side. The shortest prefix wins."""

    def endings(name: str) -> list[str]:
        parts = name.split(".")
        return [".".join(parts[i:]) for i in range(len(parts))]

    offers: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for twin in theirs.calls:
        for cut, ending in enumerate(endings(twin)):
            offers[ending].append((cut, twin))
    bids = []
    for name in ours.calls:
        cut_ours = [(cut, x) for cut, x in enumerate(endings(name)) if cut and x in theirs.calls]
        found = sorted(offers.get(name, []) + cut_ours)
        if found and (len(found) == 1 or found[0][0] < found[1][0]):
            bids.append((*found[0], name))
    winners = {twin: name for _, twin, name in sorted(bids, reverse=True)}
    return {name: twin for twin, name in winners.items()}


def _kind(trace: Trace, name: str) -> tuple[bool, int]:
    """Whether a layer takes floating input, and the size of its largest weight."""
    layer, largest = trace.side.layers[name], largest_weight(trace, name)
    size = math.prod(largest.shape)
    if isinstance(layer, Quantized):  # its codes are packed and padded
        size = math.prod(layer.scales.shape[:-1]) * layer.width
    return any(x.dtype.name in FLOATS for x in trace.at(name, 0, IN)), size


def largest_weight(trace: Trace, name: str) -> Array:
    return max(trace.side.weights[name], key=lambda x: math.prod(x.shape))


def _alike(ours: Trace, name: str, theirs: Trace, twin: str) -> bool:
    return _kind(ours, name) == _kind(theirs, twin)


def matrix(trace: Trace, name: str) -> np.ndarray | None:
    """A layer's largest weight on the host, with two axes. None for one that is quantized."""
    largest = largest_weight(trace, name)
    if dtype_of(largest) not in FLOATS or 0 in largest.shape:
        return None
    host = to_host(largest)
    return host.reshape(host.shape[0] if host.ndim else 1, -1)


def _by_weights(ours: Trace, theirs: Trace) -> Iterator[tuple[str, Pair]]:
    """Layers whose weights are like no others, and the same but for transposing and rounding."""

    @cache
    def spots(size: int) -> np.ndarray:
        return (np.arange(_SPOTS) * 0.6180339887498949 % 1 * size).astype(np.intp)

    def mark(x: np.ndarray) -> np.ndarray:
        return x.flat[spots(x.size)].astype(np.float64)

    groups: dict[object, list[tuple[str, np.ndarray]]] = defaultdict(list)
    for twin in theirs.leaves:
        if (weight := matrix(theirs, twin)) is not None:
            groups[_kind(theirs, twin)] += [(twin, mark(weight)), (twin, mark(weight.T))]
    tables = {kind: np.stack([x for _, x in group]) for kind, group in groups.items()}
    claims: dict[str, list[str]] = defaultdict(list)
    for name in ours.leaves:
        if (kind := _kind(ours, name)) in tables and (weight := matrix(ours, name)) is not None:
            own = mark(weight)
            apart = np.abs(tables[kind] - own).max(axis=1)
            near = apart <= min(2 * apart.min(), 2.0**-7 * np.abs(own).max())
            if len(twins := {groups[kind][i][0] for i in np.flatnonzero(near)}) == 1:
                claims[twins.pop()].append(name)
    return ((names[0], Pair((t,), "weights")) for t, names in claims.items() if len(names) == 1)


def _rows(trace: Trace, name: str) -> list[list[bytes]]:
    """A mark for each output feature's weights, in each orientation that the output allows."""
    weight, outputs = matrix(trace, name), trace.at(name, 0, OUT)
    if weight is None or not outputs or min(weight.shape) < 2 or not _kind(trace, name)[0]:
        return []
    fitting = [x for x in (weight, weight.T) if x.shape[:1] == outputs[0].shape[-1:]]
    return [[row.tobytes() for row in x[:, :8].astype(ml_dtypes.bfloat16)] for x in fitting]


def _free(theirs: Trace, pairs: dict[str, Pair]) -> list[str]:
    taken = {twin for found in pairs.values() for twin in found.theirs}
    return [twin for twin in theirs.leaves if twin not in taken]


def _by_rows(ours: Trace, theirs: Trace, pairs: dict[str, Pair]) -> dict[str, Pair]:
    """Layers whose every feature lies in some layer of the original, as when one side is fused."""
    homes: dict[bytes, tuple[str, int] | None] = {}
    for twin in _free(theirs, pairs):
        for marks in _rows(theirs, twin):
            for i, mark in enumerate(marks):
                homes[mark] = (twin, i) if homes.get(mark, (twin, i)) == (twin, i) else None
    found = {}
    for name in [name for name in ours.leaves if name not in pairs]:
        for marks in _rows(ours, name):
            if len(places := [home for home in map(homes.get, marks) if home]) == len(marks):
                twins = tuple(dict.fromkeys(twin for twin, _ in places))
                widths = [theirs.at(twin, 0, OUT)[0].shape[-1] for twin in twins]
                starts = dict(zip(twins, np.cumsum([0, *widths]), strict=False))
                features = np.array([starts[twin] + i for twin, i in places])
                found[name] = Pair(twins, "weights", features)
    return found


def _by_order(ours: Trace, theirs: Trace, pairs: dict[str, Pair]) -> dict[str, Pair]:
    """Layers of one size at one place in the runs. Their weights are wrong, or common."""
    places = {twin: i for i, twin in enumerate(theirs.leaves)}
    free, found, due = set(_free(theirs, pairs)), {}, 0
    for name in ours.leaves:
        if name not in pairs:
            behind = theirs.leaves[max(due - _NEARBY, 0) : due][::-1]
            for twin in theirs.leaves[due : due + _NEARBY] + behind:
                if twin in free and _alike(ours, name, theirs, twin):
                    found[name] = Pair((twin,), "order")
                    free.remove(twin)
                    break
        if known := pairs.get(name) or found.get(name):
            due = max(map(places.__getitem__, known.theirs)) + 1
    return found
