"""torch's fused attention, behind guards for what it does with NaN and with hidden keys.

On the CPU the result is checked afterwards, which costs little. Where values cannot be read, the
inputs are made harmless first.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import arraybridge as ab

from .modes import HALVES, needs_gradient, readable, transformed, without_autocast

_MASK_AT_ONCE = 1 << 22
_FEWEST_QUERIES = 256
"""A causal mask that must be written out is made for a block of queries at a time."""
_WIDEST_VECTOR = 64
"""torch's maximum of a row skips NaN in what is left over after whole vectors."""


@without_autocast
def attention(
    q: Tensor, k: Tensor, v: Tensor, *, mask: Tensor | None, causal: bool, scale: float
) -> Tensor:
    result = None
    # The fused kernels scale the -inf of a hidden score, and have no rules for most transforms.
    if scale > 1e-30 and not transformed():
        # In half precision they round each probability before they use it.
        wide = (q.float(), k.float(), v.float()) if q.dtype in HALVES else (q, k, v)
        result = (_aligned if q.ndim == 4 else _any_rank)(*wide, mask, causal, scale)
    if result is None:
        return ab.portable("attention", q, k, v, mask=mask, causal=causal, scale=scale)
    return result if result.dtype is q.dtype else result.to(q.dtype)


def _any_rank(q: Tensor, k: Tensor, v: Tensor, mask: Any, causal: bool, scale: float) -> Any:
    """The kernels take exactly one batch axis."""
    lead = q.shape[:-3]
    if mask is not None and math.prod(mask.shape[:-3]) != 1:
        mask = mask.expand(*lead, -1, -1, -1)
    q, k, v, mask = [None if x is None else x.reshape(-1, *x.shape[-3:]) for x in (q, k, v, mask)]
    result = _aligned(q, k, v, mask, causal, scale)
    return None if result is None else result.reshape(*lead, *result.shape[1:])


def _aligned(q: Tensor, k: Tensor, v: Tensor, mask: Any, causal: bool, scale: float) -> Any:
    """Line the last query up with the last key, where torch lines up the first.

    Here and below, None stands for a result that cannot be trusted.
    """
    queries, keys = q.shape[2], k.shape[2]
    fused = _checked if readable(q) else _shielded
    if not causal or queries == 1:
        return fused(q, k, v, mask, False, scale)
    if queries == keys and (mask is None or fused is _checked):
        return fused(q, k, v, mask, True, scale)
    if mask is not None:
        mask = mask.expand(-1, -1, queries, keys)

    def block(start: int, stop: int) -> Any:
        seen = max(stop + keys - queries, 1)
        last = torch.arange(start, stop, device=q.device)[:, None] + (keys - queries)
        visible = (torch.arange(seen, device=q.device) <= last)[None, None]
        if mask is not None:
            visible = visible & mask[:, :, start:stop, :seen]
        return fused(q[:, :, start:stop], k[:, :, :seen], v[:, :, :seen], visible, False, scale)

    if queries * keys <= _MASK_AT_ONCE:
        return block(0, queries)
    step = max(_MASK_AT_ONCE // keys, _FEWEST_QUERIES)
    blocks = [block(start, min(start + step, queries)) for start in range(0, queries, step)]
    return None if any(part is None for part in blocks) else torch.cat(blocks, 2)


def _checked(q: Tensor, k: Tensor, v: Tensor, mask: Any, causal: bool, scale: float) -> Any:
    """The CPU kernel itself, which also gives each query's log-sum-exp."""
    wanted = v.shape[3]
    width = max(q.shape[3], wanted)
    q, k, v = _as_rows(q, width), _as_rows(k, width), _as_rows(v, width)
    bias = None
    if mask is not None:
        # A hidden key can spoil the gradient and leave the result alone.
        if needs_gradient(q, k, v) and not _moderate(k, v):
            return None
        bias = torch.where(mask, *_shown_and_hidden(q.dtype)).contiguous()
    result, totals = torch._scaled_dot_product_flash_attention_for_cpu(
        q, k, v, 0.0, causal, attn_mask=bias, scale=scale
    )
    # A hidden NaN leaks into the result.
    if (causal or mask is not None) and math.isnan(result.max().item()):
        return None
    # A query whose scores are all NaN can pass for one that sees nothing, whose total is zero.
    missable = mask is not None or k.shape[2] < _WIDEST_VECTOR
    if missable and totals.count_nonzero().item() < totals.numel() and not _moderate(q, k):
        return None
    return result if width == wanted else result[..., :wanted]


@cache
def _shown_and_hidden(dtype: torch.dtype) -> tuple[Tensor, ...]:
    return torch.tensor([0.0, -math.inf], dtype=dtype, device="cpu").unbind()


def _as_rows(x: Tensor, width: int) -> Tensor:
    """The kernel takes dense rows of one width, and checks neither."""
    strides, missing = x.stride(), width - x.shape[3]
    if strides[3] == 1 and strides[2] >= width and not missing:
        return x
    return functional.pad(x, (0, missing)).clone(memory_format=torch.contiguous_format)


def _moderate(a: Tensor, b: Tensor) -> bool:
    """Whether all values are finite, and so small that no product of two overflows."""
    return math.isfinite(_size(a).item() + _size(b).item())


def _size(x: Tensor, axis: int | None = None) -> Tensor:
    return torch.linalg.vector_norm(x.detach(), dim=axis, keepdim=True)


def _shielded(q: Tensor, k: Tensor, v: Tensor, mask: Any, causal: bool, scale: float) -> Tensor:
    """Take out the keys that could leak, and put NaN into the results of the queries they reach."""
    group = q.shape[1] // k.shape[1]
    spoiled = ~_size(q, -1).isfinite()
    # A lone NaN key is the same case as a NaN query, so with few keys look at them as well.
    if causal or mask is not None or k.shape[2] < _WIDEST_VECTOR:
        bad = ~(_size(k, -1) + _size(v, -1)).isfinite()
        k, v = k.masked_fill(bad, 0.0), v.masked_fill(bad, 0.0)
        bad = bad.repeat_interleave(group, 1)
        if causal:
            spoiled = spoiled | (bad.cumsum(2) > 0)
        elif mask is None:
            spoiled = spoiled | bad.any(2, keepdim=True)
        else:
            spoiled = spoiled | (bad.mT & mask).any(3, keepdim=True)
    if mask is not None:
        # Not every kernel gives zeros, or a finite gradient, for a query that sees nothing.
        blind = ~mask.any(3, keepdim=True)
        mask = (mask | blind).expand(-1, -1, -1, k.shape[2])
    # In float32, only CUDA's kernel with quadratic memory takes grouped heads. Queries that share
    # keys and a mask can pass for one head's; otherwise the keys are repeated.
    if not causal and (mask is None or mask.shape[1:3] == (1, 1)):
        q = q.reshape(q.shape[0], k.shape[1], -1, q.shape[3])
    elif group != 1:
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    result = functional.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale)
    result = result.reshape(*spoiled.shape[:3], -1).masked_fill(spoiled, math.nan)
    return result if mask is None else result.masked_fill(blind, 0.0)


KERNELS = {"attention": attention}
