"""Fused operators written out in simpler ones, where torch has no such formula that fits.

A formula gets the `Arithmetic` that it runs under, and the arguments by name.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, Protocol

import torch
from torch import Tensor

from .calls import Named

_SCORES = 1 << 19
"""Attention takes so many scores at a time, so that memory is linear in the sequence."""


class Rounder(Protocol):
    def halved(self, x: Tensor) -> Tensor:
        """An intermediate that a half-precision kernel may round."""

    def unwritten(self, x: Tensor) -> Tensor:
        """Values that the kernel leaves as it found them."""


def _spread(x: Tensor, heads: int) -> Tensor:
    """Give each query head its own copy of the keys or values."""
    batch, own, *rest = x.shape
    return x[:, :, None].expand(batch, own, heads // own, *rest).reshape(batch, heads, *rest)


def _scale(a: Named) -> float:
    return a["query"].shape[-1] ** -0.5 if a.get("scale") is None else float(a["scale"])


def _scores(a: Named, flash: bool) -> Iterator[tuple[slice, Tensor]]:
    q, k = a["query"], _spread(a["key"], a["query"].shape[1])
    (*lead, queries, _), keys = q.shape, k.shape[2]
    mask = a.get("attn_mask", a.get("attn_bias"))
    step = max(_SCORES // max(math.prod(lead) * keys, 1), 16)
    for start in range(0, queries, step):
        rows = slice(start, start + step)
        scores = q[:, :, rows] @ k.mT * _scale(a)
        if mask is not None:
            part = mask.expand(*lead, queries, keys)[:, :, rows]
            scores = scores.where(part, -math.inf) if part.dtype == torch.bool else scores + part
        if a["is_causal"]:
            # FlashAttention lines up the last query with the last key, the others the first.
            last = torch.arange(queries)[rows, None] + (keys - queries) * flash
            scores = scores.masked_fill(torch.arange(keys) > last, -math.inf)
        yield rows, scores


def _attention(r: Rounder, a: Named, flash: bool = False) -> tuple[Tensor, Tensor]:
    v, results, sums = _spread(a["value"], a["query"].shape[1]), [], []
    for _, scores in _scores(a, flash):
        top = scores.amax(-1, keepdim=True)
        blind = top == -math.inf
        top = top.masked_fill(blind, 0)
        weights = (scores - top).exp()
        total = weights.sum(-1, keepdim=True).masked_fill(blind, 1)
        results.append(r.halved(weights) @ v / total)
        sums.append((top + r.halved(total).log())[..., 0])
    return torch.cat(results, 2), torch.cat(sums, 2)


def _attention_backward(r: Rounder, a: Named, flash: bool = False) -> tuple[Tensor, ...]:
    q, grad = a["query"], a["grad_out" if "grad_out" in a else "grad_out_"]
    k, v = (_spread(a[name], q.shape[1]) for name in ("key", "value"))
    sums = a["logsumexp"].reshape(*q.shape[:2], -1, 1)  # some kernels pad it
    by_q, by_k, by_v = [], torch.zeros_like(k), torch.zeros_like(v)
    for rows, scores in _scores(a, flash):
        g = grad[:, :, rows]
        weights = (scores - sums[:, :, : q.shape[2]][:, :, rows]).exp()
        mean = r.halved(g * a["out"][:, :, rows]).sum(-1, keepdim=True)
        by_scores = r.halved(weights * (g @ v.mT - mean)) * _scale(a)
        by_q.append(by_scores @ k)
        by_k, by_v = by_k + by_scores.mT @ q[:, :, rows], by_v + r.halved(weights).mT @ g
    shared = (r.halved(x).unflatten(1, (a["key"].shape[1], -1)).sum(2) for x in (by_k, by_v))
    return torch.cat(by_q, 2), *shared


def _dropout(r: Rounder, a: Named, kept: Tensor) -> tuple[Tensor]:
    """Its mask is random, but its result follows from the mask."""
    x = a["input"]
    return (x if a["train"] is False else r.halved(x * kept) * (1 / (1 - a["p"] or math.inf)),)


def _grouped_product(r: Rounder, a: Named) -> Tensor:
    """Each expert takes a stretch of the rows, of the columns or of the terms."""
    x, w, ends = a["self"], a["mat2"], a["offs"]
    if a["bias"] is not None:
        raise NotImplementedError("it has a bias")
    if ends is None:
        return x @ w
    parts = [slice(*pair) for pair in pairwise([0, *(int(end) for end in ends)])]
    length = w.shape[1] if x.ndim == 3 else x.shape[w.ndim == 2]
    if not all(part.start <= part.stop <= length for part in parts):
        raise IndexError(f"the offsets must rise to at most {length}")
    if x.ndim == w.ndim:
        return torch.stack([x[:, part] @ w[part] for part in parts])
    axis = int(x.ndim == 3)
    pieces = [x[i] @ w[:, s] if axis else x[s] @ w[i] for i, s in enumerate(parts)]
    unused = (
        (w.shape[1] - parts[-1].stop, x.shape[1]) if axis else (len(x) - parts[-1].stop, w.shape[2])
    )
    rest = r.unwritten(x.new_zeros(unused))
    return torch.cat([*pieces, rest.T if axis else rest], axis)


def _lstm(r: Rounder, a: Named) -> tuple[Tensor, Tensor, Tensor]:
    """One direction of one layer. Time is the first axis, whatever ``batch_first`` says."""
    h, c, states = a["hx_"], a["cx_"], []
    bias = r.halved(a["weight2"] + a["weight3"]) if a["has_biases"] else 0
    steps = list(a["input"] @ a["weight0"].T + bias)
    order = -1 if a["reverse"] else 1
    for given in steps[::order]:
        keep, forget, new, show = r.halved(given + h @ a["weight1"].T).chunk(4, -1)
        c = r.halved(forget.sigmoid() * c + keep.sigmoid() * new.tanh())
        states.append(h := r.halved(show.sigmoid() * c.tanh()))
    return torch.stack(states[::order]), h, c


_SDPA = "_scaled_dot_product_"
FORMULAS: dict[str, Callable[..., Any]] = {
    f"{_SDPA}flash_attention_for_cpu": _attention,
    f"{_SDPA}flash_attention_for_cpu_backward": _attention_backward,
    # On devices the other results are padded, or scratch.
    f"{_SDPA}flash_attention": lambda r, a: _attention(r, a, True)[:1],
    f"{_SDPA}flash_attention_backward": lambda r, a: _attention_backward(r, a, True),
    f"{_SDPA}efficient_attention": lambda r, a: _attention(r, a)[:1],
    f"{_SDPA}efficient_attention_backward": _attention_backward,
    f"{_SDPA}cudnn_attention": lambda r, a: _attention(r, a)[:1],
    f"{_SDPA}cudnn_attention_backward": _attention_backward,
    f"{_SDPA}attention_math_for_mps": lambda r, a: _attention(r, a)[:1],
    "mkldnn_rnn_layer": _lstm,
    "_grouped_mm": _grouped_product,
    "native_dropout": lambda r, a: _dropout(r, a, a["mask"]),
}
