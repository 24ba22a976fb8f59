"""The kernels on torch's CPU tensors, in place and on torch's own threads."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import arraybridge as ab

from ._frame import ABSENT
from ._kernels import Entry
from ._layout import Layout
from ._library import Library, Result
from ._prepare import kernels
from ._program import Program

if TYPE_CHECKING:
    from ._team import Team

_CPU = torch.device("cpu")
_FIRST_PROCESS = os.getpid()
_CONTENT = bytes.__basicsize__ - 1  # where the content of a bytes object starts


class Torch(Library[Tensor]):
    target, plugin, wide_factors = "torch:cpu", "torch", True

    def tracing(self) -> bool:
        return torch.compiler.is_dynamo_compiling()

    def takes(self, entry: Entry, operands: Sequence[Tensor]) -> bool:
        # Only plain, strided tensors outside any tracer or transform have a key.
        if ab.backend_of(operands[0]).call_key(tuple(operands)) is None:
            return False
        if entry.product and torch.is_autocast_enabled("cpu"):
            return False
        return all(
            x.is_cpu
            and not (x.requires_grad and torch.is_grad_enabled())
            and x.data_ptr()  # torch's lazy zeros have none
            and not x.is_neg()
            for x in operands
        )

    def returns(self, entry: Entry, result: Layout) -> bool:
        # Code may count on what torch returns being contiguous, elementwise results aside.
        return result.row_major or entry.elementwise

    def layout(self, slot: int, x: Tensor) -> tuple[Layout, bool]:
        dtype = str(x.dtype).removeprefix("torch.")
        return Layout(slot, tuple(x.shape), x.stride(), dtype), not x.is_neg()

    def empty(self, layout: Layout) -> Tensor:
        dtype = getattr(torch, layout.dtype)
        return torch.empty_strided(layout.shape, layout.strides, dtype=dtype, device=_CPU)

    def new_team(self) -> Team:
        from ._team import Team

        runtime = ctypes.CDLL(torch._C.__file__)  # a search covers the libraries that it links
        # OpenMP's threads do not survive a fork, and it waits for them for ever.
        usable = hasattr(runtime, "GOMP_parallel") and os.getpid() == _FIRST_PROCESS
        return Team(openmp=runtime if usable else None)

    def over(self, memory: NDArray[np.uint8], layout: Layout) -> Tensor:
        values = torch.from_numpy(memory).view(getattr(torch, layout.dtype))
        return values.as_strided(layout.shape, layout.strides)

    def address(self, x: Tensor) -> int:
        return x.data_ptr()

    def alike(self, arrays: tuple[Tensor, ...]) -> Callable[[tuple[Tensor, ...]], bool]:
        try:  # torch's compiler checks types, dispatch keys, dtypes and layouts with this
            guards = torch._C._dynamo.guards.TensorGuards(
                *arrays, dynamic_dims_sizes=None, dynamic_dims_strides=None
            )
        except (AttributeError, TypeError):  # it is private, so another version may differ
            return lambda others: False
        call_key, count = ab.backend_of(arrays[0]).call_key, len(arrays)
        modes = call_key(arrays[:1]), torch.is_grad_enabled()
        return lambda others: (
            len(others) == count
            and (call_key(others[:1]), torch.is_grad_enabled()) == modes
            and guards.check(*others)
            and all(map(Tensor.data_ptr, others))
        )

    def maker(self, layout: Layout) -> Callable[[], Tensor]:
        like = torch.empty(0, dtype=getattr(torch, layout.dtype), device=_CPU)
        return functools.partial(like.new_empty_strided, layout.shape, layout.strides)

    def begin(self, written: Sequence[Tensor]) -> bool:
        if torch.is_inference_mode_enabled():
            written = [x for x in written if not x.is_inference()]
        elif any(map(Tensor.is_inference, written)):
            return False
        # Autograd must hear of the change, in case it saved one of these.
        torch.autograd.graph.increment_version(written)
        return True

    def table(self, arrays: tuple[Tensor | None, ...]) -> tuple[int, int, object]:
        addresses = [ABSENT if x is None else x.data_ptr() for x in arrays]
        table = struct.pack(f"{len(arrays)}q", *addresses)
        return id(table) + _CONTENT, torch.get_num_threads(), table

    def single_launch(self, program: Program[Tensor]) -> Callable[..., Result[Tensor]]:
        (frame,), (result,) = program.frames, program.plan.results
        launch, team = program.team.launch, program.team.address
        pack, threads = struct.Struct(f"{result.slot + 1}q").pack, torch.get_num_threads
        # This is the quickest way that torch has to make a tensor.
        like = torch.empty(0, dtype=getattr(torch, result.dtype), device=_CPU)
        empty, shape = like.new_empty, result.shape or [()]

        def call(*operands: Tensor | None) -> Result[Tensor]:
            out = empty(*shape)
            addresses = []  # a comprehension would cost a call of its own
            for x in operands:
                addresses.append(ABSENT if x is None else x.data_ptr())
            addresses.append(out.data_ptr())
            table = pack(*addresses)
            if status := launch(frame, team, threads(), id(table) + _CONTENT):
                return program.finish(status, (*operands, out))
            return out

        return call


library = Torch()
KERNELS = kernels(library)
