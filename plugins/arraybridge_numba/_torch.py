"""The kernels on torch's CPU tensors, in place and on torch's own threads."""

from __future__ import annotations

import ctypes
import functools
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from arraybridge_torch.modes import eager

from ._kernels import Kernel, kernels
from ._layout import Layout
from ._library import Array, Library

if TYPE_CHECKING:
    from ._plan import Plan
    from ._team import Team

_CPU = torch.device("cpu")
_PLAIN = (Tensor, torch.nn.Parameter)
_threads, _empty, _strided = torch.get_num_threads, torch.empty, torch.strided


class Torch(Library):
    def layout(self, slot: int, shape: Any, strides: Any, dtype: Any) -> tuple[Layout, bool]:
        return Layout(slot, tuple(shape), strides, str(dtype).removeprefix("torch.")), True

    def empty(self, layout: Layout) -> Array:
        dtype = getattr(torch, layout.dtype)
        return torch.empty_strided(layout.shape, layout.strides, dtype=dtype, device=_CPU)

    def address(self, x: Array) -> int:
        return x.data_ptr()

    def limit(self) -> int:
        return _threads()

    def new_team(self) -> Team:
        from ._team import OpenMPTeam, Team

        runtime = ctypes.CDLL(torch._C.__file__)  # a search covers the libraries that it links
        # OpenMP's threads do not survive a fork, and it waits for them for ever.
        usable = hasattr(runtime, "GOMP_parallel") and not self.forked
        return OpenMPTeam(runtime) if usable else Team()

    def accepts(self, op: str, plan: Plan) -> bool:
        # Code may count on what torch returns being contiguous.
        return plan.out.row_major or op in ("gelu", "silu")


library = Torch()
_programs = library.programs


def _described(x: Tensor) -> Any:
    """Return what a plan depends on, or False unless the memory holds all there is to know."""
    if type(x) not in _PLAIN or not x.is_cpu or x.layout is not _strided or x.is_nested:
        return False
    if (x.requires_grad and torch.is_grad_enabled()) or x.is_neg():
        return False
    # Wrappers that outlive their transform, and torch's lazy zeros, have no memory.
    return torch._C._has_storage(x) and x.data_ptr() != 0 and (x.shape, x.stride(), x.dtype)


def run(op: str, options: Any, a: Array, b: Array = None, c: Array = None, d: Array = None) -> Any:
    key = (
        op,
        options,
        _described(a),
        None if b is None else _described(b),
        None if c is None else _described(c),
        None if d is None else _described(d),
    )
    try:
        program = _programs[key]
    except KeyError:
        program = None if False in key else library.program(key)
    if program is None:
        return NotImplemented
    frame, shape, launch, board, _ = program
    if not frame:
        return library.execute(program, a, b, c, d)
    out = _empty(*shape, dtype=a.dtype, device=_CPU) if shape else a.new_empty(())
    flags = launch(
        frame,
        board,
        _threads(),
        out.data_ptr(),
        a.data_ptr(),
        0 if b is None else b.data_ptr(),
        0 if c is None else c.data_ptr(),
        0 if d is None else d.data_ptr(),
        0,
    )
    if flags:
        library.settle(program, flags, [out, a, b, c, d, None])
    return out


def _when_eager(kernel: Kernel) -> Kernel:
    @functools.wraps(kernel)
    def guarded(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or not (x.is_cpu and eager(x)):
            return NotImplemented
        return kernel(x, *args, **kwargs)

    return guarded


KERNELS = {op: _when_eager(k) for op, k in kernels(run, Tensor.numel, "torch:cpu").items()}
