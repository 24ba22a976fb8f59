"""Attention under a window, as masked attention of each block of queries over the keys near it."""

from collections.abc import Callable

import torch
from torch import Tensor

from .modes import needs_gradient

_QUERIES = 256
"""In a block, which reads as many keys more than the window holds."""

Attend = Callable[[Tensor, Tensor, Tensor, Tensor | None, Tensor | None], Tensor]
"""Gets q, k, v, the mask and the bias, and is not causal."""


def in_windows(
    attend: Attend,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    window: int,
) -> Tensor:
    earlier, results = k.shape[-2] - q.shape[-2], []
    blocks = [q] if q.shape[-2] <= _QUERIES else q.split(_QUERIES, -2)
    keys, values = _slicer(k, len(blocks)), _slicer(v, len(blocks))
    for number, rows in enumerate(blocks):
        start, count = number * _QUERIES, rows.shape[-2]
        first, end = max(start + earlier - window + 1, 0), max(start + count + earlier, 1)
        visible, added = (_part(x, start, count, first, end) for x in (mask, bias))
        if count > 1 or start + earlier < 0:
            own = start + earlier - first
            band = torch.ones(count, end - first, dtype=torch.bool, device=q.device)
            band = band.tril(own).triu(own - window + 1)[(None,) * (q.ndim - 2)]
            visible = band if visible is None else visible & band
        results.append(attend(rows, keys(first, end), values(first, end), visible, added))
    return results[0] if len(results) == 1 else torch.cat(results, -2)


def _part(x: Tensor | None, start: int, count: int, first: int, end: int) -> Tensor | None:
    if x is not None and x.shape[-2] != 1:
        x = x.narrow(-2, start, count)
    return x if x is None or x.shape[-1] == 1 else x[..., first:end]


def _slicer(x: Tensor, slices: int) -> Callable[[int, int], Tensor]:
    """The gradient of each plain slice would be as long as the whole sequence."""
    if slices == 1 or not needs_gradient(x):
        return lambda first, end: x[..., first:end, :]
    pieces = x.split(_QUERIES, -2)

    def joined(first: int, end: int) -> Tensor:
        near = torch.cat(pieces[first // _QUERIES : -(-end // _QUERIES)], -2)
        return near.narrow(-2, first % _QUERIES, end - first)

    return joined
