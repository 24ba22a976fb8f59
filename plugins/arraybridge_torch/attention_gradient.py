"""The gradient of fused attention, for the cases that torch's own backward pass gets wrong.

That pass rebuilds each probability from a score and the row's rounded log-sum-exp, so its error
grows exponentially with the scores. It also spreads a hidden NaN, and has no derivative itself.
"""

import math
from typing import Protocol

import torch
from torch import Tensor

from .modes import call_key, eager, widened
from .products import product

_LARGEST_SCORE = 512
"""The fused pass is off by about as many roundings as the largest score is large."""
_SCORES_AT_ONCE = 1 << 24
_FEWEST_QUERIES = 64
"""The other pass takes queries in blocks, so that its memory is linear in the sequence."""


class _Context(Protocol):
    saved_tensors: tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]
    causal: bool
    scale: float
    fused: bool

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...


class Gradient(torch.autograd.Function):
    """Passes a result on. Its gradient goes back through the fused kernel only if that is safe."""

    @staticmethod
    def forward(
        context: _Context,
        result: Tensor,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        causal: bool,
        scale: float,
    ) -> Tensor:
        context.save_for_backward(result, q, k, v, mask)
        context.causal, context.scale = causal, scale
        context.fused = eager(q) and result.requires_grad
        return result.clone()

    @staticmethod
    def backward(context: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        result, q, k, v, mask = context.saved_tensors
        # Autograd records this pass only if a second derivative is wanted.
        if (
            context.fused
            and not torch.is_grad_enabled()
            and _moderate(q, k, v, gradient, context.scale)
        ):
            return gradient, None, None, None, None, None, None
        wide = widened(gradient), result, widened(q), widened(k), widened(v)
        dq, dk, dv = _gradients(*wide, mask, context.causal, context.scale)
        return None, dq.to(q.dtype), dk.to(q.dtype), dv.to(q.dtype), None, None, None


def _moderate(q: Tensor, k: Tensor, v: Tensor, gradient: Tensor, scale: float) -> bool:
    """Whether all values are known to be finite, and no score to be large."""
    if call_key((gradient,)) is None:  # it may be one of a batch
        return False
    if q.is_cuda and torch.cuda.is_current_stream_capturing():  # a CUDA graph cannot read values
        return False
    wide = torch.promote_types(q.dtype, torch.float32)
    lengths = [torch.linalg.vector_norm(x, dim=-1, dtype=wide).max() for x in (q, k, v, gradient)]
    longest_q, longest_k, *others = torch.stack(lengths).tolist()
    return longest_q * longest_k * abs(scale) <= _LARGEST_SCORE and math.isfinite(sum(others))


def _gradients(
    gradient: Tensor,
    result: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of ``q``, ``k`` and ``v``, from a softmax of the scores.

    Zero times NaN is NaN, so all is computed on finite values. A query whose result is NaN then
    spoils the keys that it sees, and no others, unless the loss ignores it.
    """
    queries, keys = q.shape[-2], k.shape[-2]
    spoiled = ~result.isfinite().all(-1, keepdim=True)
    counted = ~spoiled | (gradient != 0).any(-1, keepdim=True)
    q, k, v = [torch.where(x.isfinite(), x, 0.0) for x in (q, k, v)]

    def stacked(x: Tensor) -> Tensor:
        """The queries of the heads that share a key head, as one head's."""
        return x.reshape(*k.shape[:-2], -1, x.shape[-1])

    def block(start: int, stop: int) -> tuple[Tensor, Tensor, Tensor]:
        def rows(x: Tensor) -> Tensor:
            return x.narrow(-2, start, stop - start)

        visible = rows(counted).expand(*q.shape[:-2], stop - start, keys)
        if mask is not None:
            visible = visible & (mask if mask.shape[-2] == 1 else rows(mask))
        if causal:
            last = torch.arange(start, stop, device=q.device)[:, None] + (keys - queries)
            visible = visible & (torch.arange(keys, device=q.device) <= last)
        visible = stacked(visible)
        sees = visible.any(-1, keepdim=True)
        scaled = torch.where(sees, stacked(rows(q)), 0.0) * scale
        upstream = torch.where(sees, stacked(rows(gradient)), 0.0)
        hidden = torch.where(sees, -math.inf, 0.0).to(q.dtype)
        weights = torch.where(visible, product(scaled, k.mT), hidden).softmax(-1)
        weights = torch.where(visible, weights.masked_fill(stacked(rows(spoiled)), math.nan), 0.0)
        of_weights = torch.where(visible, product(upstream, v.mT), 0.0)
        mean = (weights * of_weights).sum(-1, keepdim=True)
        of_scores = torch.where(visible, weights * (of_weights - mean), 0.0)
        dq = (product(of_scores, k) * scale).reshape(*q.shape[:-2], stop - start, -1)
        return dq, product(of_scores.mT, scaled), product(weights.mT, upstream)

    scores_each = math.prod(q.shape[:-2]) * keys
    if scores_each * queries <= _SCORES_AT_ONCE:
        return block(0, queries)
    step = max(_SCORES_AT_ONCE // scores_each, _FEWEST_QUERIES)
    of_queries, dk, dv = [], torch.zeros_like(k), torch.zeros_like(v)
    for start in range(0, queries, step):
        dq, more_k, more_v = block(start, min(start + step, queries))
        of_queries.append(dq)
        dk, dv = dk + more_k, dv + more_v
    return torch.cat(of_queries, -2), dk, dv
