"""Activations and the table look-up."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import arraybridge as ab

from .modes import HALVES, readable

Activation = Callable[[Tensor], Tensor]


def _in_float32(function: Activation, x: Tensor) -> Activation:
    if x.is_mps and x.dtype in HALVES:  # MPS does not promise to compute in float32
        return lambda x: function(x.float()).to(x.dtype)
    return function


def _prepare_gelu(x: Tensor, *, approximate: bool) -> Activation:
    gelu = partial(functional.gelu, approximate="tanh") if approximate else functional.gelu
    return _in_float32(gelu, x)


def _prepare_relu(x: Tensor) -> Activation:
    return NotImplemented if x.is_mps else torch.relu  # MPS does not promise to keep NaN


def _prepare_embedding(ids: Tensor, table: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    if not readable(ids):
        return _rows_or_nan
    if ids.dtype is not torch.int64:
        return lambda ids, table: torch.embedding(table, ids.long())
    return lambda ids, table: torch.embedding(table, ids)


def _rows_or_nan(ids: Tensor, table: Tensor) -> Tensor:
    """On a GPU, one bad index would end the process's whole context."""
    ids = ids.long()
    inside = ids.clamp(0, table.shape[0] - 1)
    return torch.embedding(table, inside).masked_fill((inside != ids).unsqueeze(-1), math.nan)


KERNELS = {
    "gelu": ab.Kernel(prepare=_prepare_gelu),
    "silu": ab.Kernel(prepare=partial(_in_float32, functional.silu)),
    "sigmoid": ab.Kernel(prepare=partial(_in_float32, torch.sigmoid)),
    "relu": ab.Kernel(prepare=_prepare_relu),
    "embedding": ab.Kernel(prepare=_prepare_embedding, checks_indices=True),
}
