"""The operations that choose by index: top_k, cross_entropy and expert_linear."""

import math

import torch
from torch import Tensor

import arraybridge as ab

from .modes import autocast_dtype, needs_gradient, readable, transformed, widened, without_autocast
from .products import linear
from .softmax import unmasked

_GROUPED_ALIGNMENT = 8
"""torch's grouped product takes rows and matrices that are multiples of 16 bytes apart."""


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """torch leaves the order of ties open, so it is given keys that have none."""
    keys = _ordered(widened(x.detach()))
    if keys.dtype.itemsize == 8:
        indices = keys.argsort(dim=-1, descending=True, stable=True)[..., :k].contiguous()
    else:
        places = torch.arange(x.shape[-1], device=x.device)
        indices = ((keys.long() << 32) - places).topk(k).indices
    if x.is_floating_point():
        return x.gather(-1, indices), indices
    # torch cannot gather the wider unsigned integers.
    return _signed(x).gather(-1, indices).view(x.dtype), indices


def _signed(x: Tensor) -> Tensor:
    return x.view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[x.dtype.itemsize])


def _ordered(x: Tensor) -> Tensor:
    """Signed integers in the same order, with NaN on top. Only float32 gives 32 bits."""
    bits = _signed(x)
    info = torch.iinfo(bits.dtype)
    if x.is_floating_point():
        return torch.where(bits < 0, info.min - bits, bits).masked_fill(x.isnan(), info.max)
    return (bits if x.dtype.is_signed else bits ^ info.min).long()


def cross_entropy(logits: Tensor, labels: Tensor, *, where: Tensor | None) -> Tensor:
    labels = labels.long().unsqueeze(-1)
    inside = labels.clamp(0, logits.shape[-1] - 1)

    def losses(logits: Tensor) -> Tensor:
        return -unmasked(widened(logits), -1, log=True).gather(-1, inside).squeeze(-1)

    # Hiding takes a pass over the logits, and only rows that are not finite need it.
    result = losses(logits) if where is None or readable(logits) else None
    if where is not None and (result is None or not math.isfinite(result.detach().sum())):
        result = losses(torch.where(where.unsqueeze(-1), logits, 0.0))
    assert result is not None
    if not readable(labels):  # on a GPU, one bad index would end the process's whole context
        result = result.masked_fill((inside != labels).squeeze(-1), math.nan)
    return (result if where is None else torch.where(where, result, 0.0)).to(logits.dtype)


def expert_linear(x: Tensor, weights: Tensor, experts: Tensor) -> Tensor:
    narrow = autocast_dtype(x)
    if readable(experts) and readable(x):
        return _by_expert(x, weights, experts)
    if narrow is not None:
        with without_autocast(x):
            return expert_linear(x.to(narrow), weights.to(narrow), experts)
    if _has_grouped_product(x, weights):
        return _grouped(x, weights, experts)
    return ab.portable("expert_linear", x, weights, experts)


def _sorted(x: Tensor, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows and their experts in order of expert, and the indices that undo that."""
    ids, order = ids.reshape(-1).sort()
    return x.reshape(-1, x.shape[-1]).index_select(0, order), ids, order.argsort()


def _by_expert(x: Tensor, weights: Tensor, experts: Tensor) -> Tensor:
    rows, ids, back = _sorted(x, experts.long())
    chosen, counts = (part.tolist() for part in ids.unique_consecutive(return_counts=True))
    # The gradient of each plain index would be as large as all the weights.
    matrices = weights.unbind() if needs_gradient(weights) else weights
    runs = zip(rows.split(counts), chosen, strict=True)
    parts = [linear(run, matrices[expert].to(x.dtype), None) for run, expert in runs]
    return torch.cat(parts).index_select(0, back).reshape(*experts.shape, -1)


def _has_grouped_product(x: Tensor, weights: Tensor) -> bool:
    if not (x.is_cuda and x.dtype is weights.dtype is torch.bfloat16) or transformed():
        return False
    dense = weights.is_contiguous() or weights.mT.is_contiguous()
    sizes = (*weights.shape[1:], weights.storage_offset())
    return (
        dense
        and weights.shape[0] < 1024
        and not any(size % _GROUPED_ALIGNMENT for size in sizes)
        and _groups_on_device(x.device)
    )


def _groups_on_device(device: torch.device) -> bool:
    """On other GPUs torch's grouped product reads the sizes of the groups on the host."""
    if torch.version.cuda is None or not hasattr(torch.nn.functional, "grouped_mm"):
        return False
    return torch.cuda.get_device_properties(device).major in (9, 10)


def _grouped(x: Tensor, weights: Tensor, experts: Tensor) -> Tensor:
    given, count = experts.long(), weights.shape[0]
    inside = given.clamp(0, count - 1)
    rows, ids, back = _sorted(x, inside)
    ends = torch.searchsorted(ids, torch.arange(count, device=x.device), right=True, out_int32=True)
    result = torch.nn.functional.grouped_mm(rows, weights, offs=ends).index_select(0, back)
    return result.reshape(*experts.shape, -1).masked_fill((inside != given).unsqueeze(-1), math.nan)


KERNELS = {
    "top_k": ab.Kernel(top_k),
    "cross_entropy": ab.Kernel(cross_entropy),
    "expert_linear": ab.Kernel(expert_linear, narrow_weights=True),
}
