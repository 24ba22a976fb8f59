"""torch's fused attention, behind guards for what it does with NaN and with hidden keys.

On the CPU the result is checked afterwards, which costs little. Where values cannot be read, the
inputs are made harmless first.
"""

import math
from functools import cache, partial

import torch
from torch import Tensor
from torch.backends import cuda as switches  # `sdpa_kernel` sets these for every device
from torch.compiler import is_dynamo_compiling, is_exporting
from torch.nn import functional

import arraybridge as ab

from .attention_gradient import Gradient
from .modes import (
    autocast_dtype,
    needs_gradient,
    readable,
    transformed,
    widened,
    without_autocast,
)
from .window import in_windows

_MASK_AT_ONCE = 1 << 22
_FEWEST_QUERIES = 256
"""A causal mask that must be written out is made for a block of queries at a time. With fewer,
and in float16, the CPU's half-precision kernel is slower than its float32 one on a wide copy."""


def attention(
    q: Tensor, k: Tensor, v: Tensor, *, mask: Tensor | None, causal: bool, scale: float,
    bias: Tensor | None = None, window: int | None = None, softcap: float | None = None,
) -> Tensor:  # fmt: skip
    def run(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if window is None:
            return _attention(q, k, v, mask, bias, causal, scale, softcap)
        attend = partial(_attention, causal=False, scale=scale, softcap=softcap)
        return in_windows(attend, q, k, v, mask, bias, window)

    if window is not None and k.shape[-2] - q.shape[-2] >= window:
        first = k.shape[-2] - q.shape[-2] - window + 1  # nobody sees the keys before it
        k, v = k[..., first:, :], v[..., first:, :]
        mask, bias = [x if x is None or x.shape[-1] == 1 else x[..., first:] for x in (mask, bias)]
    if (narrow := autocast_dtype(q)) is not None:
        with without_autocast(q):
            return run(q.to(narrow), k.to(narrow), v.to(narrow))
    if q.dtype.itemsize > 2 or _stays_half(q, bias):
        return run(q, k, v)
    return run(widened(q), widened(k), widened(v)).to(q.dtype)


def _stays_half(q: Tensor, bias: Tensor | None) -> bool:
    if bias is None or bias.dtype == q.dtype:  # the fused kernels would round a wider one
        return not q.is_cpu or (q.dtype is torch.bfloat16 and q.shape[-2] >= _FEWEST_QUERIES)
    # `sdpa_kernel` may have turned off every kernel that takes float32.
    return q.is_cuda and not (switches.math_sdp_enabled() or switches.mem_efficient_sdp_enabled())


def _attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None,
    causal: bool, scale: float, softcap: float | None,
) -> Tensor:  # fmt: skip
    portable = partial(
        ab.portable, "attention", mask=mask, causal=causal, scale=scale, bias=bias, softcap=softcap
    )
    # The fused kernels have no rules for most transforms, no soft cap, and no gradient of a bias.
    if transformed() or softcap is not None:
        return portable(q, k, v)
    terms = mask
    if bias is not None:
        if needs_gradient(q, k, v, bias) or (q.dtype.itemsize == 2 and bias.dtype != q.dtype):
            return portable(q, k, v)
        terms = bias.to(q.dtype) if mask is None else _hidden(bias.to(q.dtype), mask)
    result = None
    if scale > 1e-30:  # they scale the -inf of a hidden score
        result = (_aligned if q.ndim == 4 else _any_rank)(q, k, v, terms, causal, scale)
    if result is None:
        values = q.detach(), k.detach(), v.detach()
        inputs = values if readable(q) else (q, k, v)  # an exported graph drops `Gradient`
        result = portable(*inputs)
    if not needs_gradient(q, k, v):
        return result
    if is_dynamo_compiling() and not is_exporting():
        # A compiled graph cannot pass over the fused backward pass, or take one tensor twice.
        result, k, v = result.detach(), k.view_as(k), v.view_as(v)
    return Gradient.apply(result, q, k, v, mask, causal, scale)


def _hidden(mask: Tensor, visible: Tensor) -> Tensor:
    """From here on a mask is boolean, or else a bias in which -inf hides a key."""
    return mask & visible if mask.dtype is torch.bool else torch.where(visible, mask, -math.inf)


def _any_rank(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor | None:
    """The kernels take exactly one batch axis."""
    lead = q.shape[:-3]
    if mask is not None:
        if math.prod(mask.shape[:-3]) != 1:
            mask = mask.expand(*lead, -1, -1, -1)
        mask = mask.reshape(-1, *mask.shape[-3:])
    q, k, v = [x.reshape(-1, *x.shape[-3:]) for x in (q, k, v)]
    result = _aligned(q, k, v, mask, causal, scale)
    return None if result is None else result.reshape(*lead, *result.shape[1:])


def _aligned(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor | None:
    """Line the last query up with the last key, where torch lines up the first.

    Here and below, None stands for a result that cannot be trusted.
    """
    queries, keys = q.shape[2], k.shape[2]
    fused = _checked if readable(q) and switches.flash_sdp_enabled() else _shielded
    if not causal or queries == 1:
        return fused(q, k, v, mask, False, scale)
    if queries == keys and (mask is None or fused is _checked):
        return fused(q, k, v, mask, True, scale)
    if mask is not None:
        mask = mask.expand(-1, -1, queries, keys)

    def block(start: int, stop: int) -> Tensor | None:
        seen = max(stop + keys - queries, 1)
        last = torch.arange(start, stop, device=q.device)[:, None] + (keys - queries)
        visible = (torch.arange(seen, device=q.device) <= last)[None, None]
        if mask is not None:
            visible = _hidden(mask[:, :, start:stop, :seen], visible)
        return fused(q[:, :, start:stop], k[:, :, :seen], v[:, :, :seen], visible, False, scale)

    if queries * keys <= _MASK_AT_ONCE:
        return block(0, queries)
    step = max(_MASK_AT_ONCE // keys, _FEWEST_QUERIES)
    blocks = [block(start, min(start + step, queries)) for start in range(0, queries, step)]
    trusted = [part for part in blocks if part is not None]
    return torch.cat(trusted, 2) if len(trusted) == len(blocks) else None


def _checked(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor | None:
    """The CPU kernel itself, which also gives each query's log-sum-exp."""
    wanted = v.shape[3]
    width = max(q.shape[3], wanted)
    q, k, v = _as_rows(q, width), _as_rows(k, width), _as_rows(v, width)
    shown, hidden = _shown_and_hidden(q.dtype)
    bias = None
    if mask is not None:
        bias = (torch.where(mask, shown, hidden) if mask.dtype is torch.bool else mask).contiguous()
    result, totals = torch._scaled_dot_product_flash_attention_for_cpu(
        q, k, v, 0.0, causal, attn_mask=bias, scale=scale
    )
    # A hidden NaN leaks into the result.
    if (causal or mask is not None) and math.isnan(result.max().item()):
        return None
    # A query whose scores are all NaN or -inf can pass for one that sees nothing, whose total is
    # zero. The logarithm shows that, and any total that is not finite.
    if not math.isfinite(totals.abs().log_().sum().item()) and (
        _huge(q, scale).any()
        or _huge(k, scale).any()
        or not (bias is None or bias.max() < math.inf)
    ):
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


def _huge(x: Tensor, scale: float = 1.0) -> Tensor:
    """Mark the rows that are not finite, or so long that the score of two could overflow."""
    wide = torch.promote_types(x.dtype, torch.float32)
    lengths = torch.linalg.vector_norm(x.detach(), dim=-1, keepdim=True, dtype=wide)
    return ~(lengths < (torch.finfo(wide).max / max(2 * scale, 2.0)) ** 0.5)


def _shielded(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor:
    """Take out the keys that could leak, and put NaN into the results of the queries they reach."""
    group = q.shape[1] // k.shape[1]
    spoiled, bad = _huge(q, scale), _huge(k, scale)
    bias = None
    if mask is not None and mask.dtype is not torch.bool:
        spoiled = spoiled | ~(mask < math.inf).all(3, keepdim=True)
        bias, mask = mask.nan_to_num(0.0, 0.0, 0.0), mask != -math.inf
    if causal or mask is not None:
        bad = bad | _huge(v)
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
        q, mask = q.masked_fill(blind, 0.0), (mask | blind).expand(-1, -1, -1, k.shape[2])
    # In float32, only CUDA's kernel with quadratic memory takes grouped heads. Queries that share
    # keys and a mask can pass for one head's; otherwise the keys are repeated.
    if not causal and (mask is None or mask.shape[1:3] == (1, 1)):
        q = q.reshape(q.shape[0], k.shape[1], -1, q.shape[3])
    elif group != 1:
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    terms = mask if bias is None or mask is None else _hidden(bias, mask)
    result = functional.scaled_dot_product_attention(q, k, v, terms, is_causal=causal, scale=scale)
    result = result.reshape(*spoiled.shape[:3], -1).masked_fill(spoiled, math.nan)
    return result if mask is None else result.masked_fill(blind, 0.0)


KERNELS = {"attention": ab.Kernel(attention)}
