"""The kernels on torch's CPU tensors, in place and on torch's own threads."""

from __future__ import annotations

import ctypes
import functools
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from arraybridge_torch.modes import describe

from ._kernels import Kernel, kernels
from ._layout import Layout
from ._library import Array, Call, Library, Program

if TYPE_CHECKING:
    from ._plan import Plan
    from ._team import Team

_CPU = torch.device("cpu")


class Torch(Library):
    size = staticmethod(Tensor.numel)
    describe = staticmethod(describe)

    def layout(self, slot: int, shape: Any, strides: Any, dtype: Any) -> tuple[Layout, bool]:
        return Layout(slot, tuple(shape), strides, str(dtype).removeprefix("torch.")), True

    def empty(self, layout: Layout) -> Array:
        dtype = getattr(torch, layout.dtype)
        return torch.empty_strided(layout.shape, layout.strides, dtype=dtype, device=_CPU)

    def address(self, x: Array) -> int:
        return x.data_ptr()

    def launching(self, program: Program, frame: int) -> Call:
        launch, board, plan = program
        shape, threads = plan.out.shape or [()], torch.get_num_threads

        def call(a: Array, b: Array, c: Array, d: Array) -> Array:
            out = a.new_empty(*shape)
            flags = launch(
                frame, board, threads(), out.data_ptr(), a.data_ptr(),
                0 if b is None else b.data_ptr(),
                0 if c is None else c.data_ptr(),
                0 if d is None else d.data_ptr(), 0,
            )  # fmt: skip
            if flags:
                self.settle(program, flags, [out, a, b, c, d, None])
            return out

        return call

    def limit(self) -> int:
        return torch.get_num_threads()

    def new_team(self) -> Team:
        from ._team import OpenMPTeam, Team

        runtime = ctypes.CDLL(torch._C.__file__)  # a search covers the libraries that it links
        # OpenMP's threads do not survive a fork, and it waits for them for ever.
        usable = hasattr(runtime, "GOMP_parallel") and not self.forked
        return OpenMPTeam(runtime) if usable else Team()

    def accepts(self, op: str, plan: Plan) -> bool:
        # Code may count on what torch returns being contiguous.
        return plan.out.row_major or op in ("gelu", "silu")


def _on_the_cpu(kernel: Kernel) -> Kernel:
    @functools.wraps(kernel)
    def guarded(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or not x.is_cpu:
            return NotImplemented
        return kernel(x, *args, **kwargs)

    return guarded


KERNELS = {op: _on_the_cpu(k) for op, k in kernels(Torch(), "torch:cpu").items()}
