"""Activations and the table look-up."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import arraybridge as ab

from .modes import HALVES, readable


def gelu(x: Tensor, *, approximate: bool) -> Tensor:
    if x.is_mps and x.dtype in HALVES:  # MPS does not promise to compute in float32
        return gelu(x.float(), approximate=approximate).to(x.dtype)
    return functional.gelu(x, approximate="tanh") if approximate else functional.gelu(x)


def silu(x: Tensor) -> Tensor:
    if x.is_mps and x.dtype in HALVES:
        return silu(x.float()).to(x.dtype)
    return functional.silu(x)


def embedding(ids: Tensor, table: Tensor) -> Any:
    if ids.dtype is not torch.int64:
        ids = ids.long()
    if readable(ids):
        return torch.embedding(table, ids)
    # On a GPU, one bad index would end the process's whole context.
    inside = ids.clamp(0, table.shape[0] - 1)
    return torch.embedding(table, inside).masked_fill((inside != ids).unsqueeze(-1), math.nan)


KERNELS = {"gelu": gelu, "silu": silu, "embedding": ab.Kernel(embedding, checks_indices=True)}
