"""Tensors as NumPy arrays and back. On the CPU neither way runs a kernel that is being judged."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

Host = np.ndarray[Any, Any]

_NAMES = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64
complex64 complex128"""
DTYPES = {getattr(torch, name): np.dtype(getattr(ml_dtypes, name, name)) for name in _NAMES.split()}
_GAPS = 1 << 22
"""A copy keeps its original's gaps up to this many values, or eight times its own."""


class _Memory:
    """``Tensor.numpy`` would forbid any later resizing of the user's tensor."""

    def __init__(self, x: Tensor) -> None:
        self.storage, size = x.untyped_storage(), x.element_size()
        self.__array_interface__ = {
            "version": 3, "typestr": f"|V{size}", "shape": tuple(x.shape),
            "strides": tuple(size * stride for stride in x.stride()), "data": (x.data_ptr(), False),
        }  # fmt: skip


def host(x: Tensor) -> Host:
    """A tensor's values. On the CPU they share its memory."""
    if not x.numel() or x._is_zerotensor():
        return np.zeros(x.shape, DTYPES[x.dtype])
    x = x if x.is_cpu else x.detach().cpu()
    values = np.asarray(_Memory(x)).view(DTYPES[x.dtype])
    values = np.conj(values) if x.is_conj() else values
    return np.asarray(-values if x.is_neg() else values)


def tensor(values: Host | np.generic) -> Tensor:
    """A tensor on the CPU, which may share the array's memory."""
    x = np.asarray(values)
    if not x.flags.writeable or min((0, *x.strides)) < 0:
        x = x.copy()
    if x.dtype.name == "bfloat16":
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x.view(x.dtype.str))


def is_float(x: Host) -> bool:
    return x.dtype.kind not in "biu"


def widened(x: Host) -> Host:
    """A copy, in double precision if it is floating."""
    return x.astype(np.complex128 if x.dtype.kind == "c" else float if is_float(x) else x.dtype)


def rounding(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).eps) / 2


def span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """How many values of memory an array reaches over."""
    return 0 if 0 in shape else 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))


def strided(memory: Host, shape: tuple[int, ...], strides: tuple[int, ...]) -> Host:
    return np.lib.stride_tricks.as_strided(memory, shape, [s * memory.itemsize for s in strides])


def narrowed(shape: tuple[int, ...], old: tuple[int, ...], was: tuple[int, ...]) -> tuple[int, ...]:
    """Strides for ``shape``, with the order, repeats and gaps that ``old`` had at shape ``was``."""
    strides, below, dense = [0] * len(shape), 1, 1
    for axis in sorted(range(len(shape)), key=lambda axis: (old[axis], was[axis] > 1)):
        if old[axis]:
            gap = was[axis] > 1 and old[axis] > dense
            strides[axis] = below + gap
            below, dense = strides[axis] * max(shape[axis], 1), max(dense, old[axis] * was[axis])
    return tuple(strides)


def in_memory(values: Host, strides: tuple[int, ...], offset: int) -> tuple[Host, tuple[int, ...]]:
    """Flat memory that holds the values from ``offset`` on, and their strides in it."""
    if span(values.shape, strides) > 8 * values.size + _GAPS:
        strides = narrowed(values.shape, strides, values.shape)
    memory = np.zeros(offset + span(values.shape, strides), values.dtype)
    bits = f"V{values.itemsize}"
    strided(memory[offset:].view(bits), values.shape, strides)[...] = values.view(bits)
    return memory, strides


@contextmanager
def lazy_bits() -> Iterator[None]:
    """Inside a mode torch ignores lazy conjugates and zeros, which some kernels make."""
    keys, guard = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
    with guard(keys.Conjugate, False), guard(keys.Negative, False), guard(keys.ZeroTensor, False):
        yield


@contextmanager
def undisturbed() -> Iterator[None]:
    """A block for our own work, which the program's modes and defaults do not reach."""
    with (
        torch._C.DisableTorchFunction(),
        _disable_current_modes(),
        torch._C._DisableAutocast(),
        lazy_bits(),
        torch.no_grad(),
        np.errstate(all="ignore"),
    ):
        yield
