"""How torch is running a call: eagerly, for a compiler, under a transform or under autocast.

torch has no public test for most of these, so every use of its private state is in this file.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

HALVES = (torch.float16, torch.bfloat16)
_NARROWED = (*HALVES, torch.float32)
_COMPLEX = frozenset([torch.complex64, torch.complex128])
_PLAIN = (Tensor, Parameter)
_Function = TypeVar("_Function", bound=Callable[..., object])
_Optional = TypeVar("_Optional", Tensor, Tensor | None)

_in_functorch = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_in_jit_trace = torch._C._is_tracing
_any_autocast = torch._C._is_any_autocast_enabled
"""It leaves MPS out."""


def constant(function: _Function) -> _Function:
    """``torch.compiler.assume_constant_result``, without the seconds that it takes to import."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def transformed() -> bool:
    """Whether ``torch.func`` or forward-mode differentiation is at work."""
    return _in_functorch() or forward_ad._current_level >= 0


def eager(x: Tensor) -> bool:
    """Whether ``x`` is a plain tensor whose operations nothing traces or transforms."""
    return (
        not is_dynamo_compiling()
        and type(x) in _PLAIN
        and not ((_dispatch_modes() and _intercepted()) or _in_jit_trace() or _in_functorch())
        and forward_ad._current_level < 0
    )


def _intercepted() -> bool:
    """Whether a dispatch mode does more than look on. What is checked must be what runs."""
    stack = map(torch._C._get_dispatch_stack_at, range(_dispatch_modes()))
    return not all(getattr(mode, "only_watches", False) for mode in stack)


def call_key(operands: tuple[Any, ...]) -> Hashable | None:
    """All that a kernel may choose its course by, if the operands are plain, dense and eager."""
    if not eager(operands[0]):
        return None
    key: Hashable = _any_autocast() and _autocast(operands[0])
    try:
        for x in operands:
            if x is None:
                key = (key,)
            elif type(x) in _PLAIN and x.data_ptr():  # torch's lazy zeros have no address
                key = (
                    key,  # nesting is quicker than joining
                    x.shape,
                    x.stride(),
                    dtype := x.dtype,
                    x.is_cpu or (x.device, _autocast(x)),
                    x.requires_grad and is_grad_enabled(),
                    x.is_neg(),
                    dtype in _COMPLEX and x.is_conj(),
                )
            else:
                return None
    except RuntimeError:  # it is sparse or nested, or a wrapper that outlived its transform
        return None
    return key


def readable(x: Tensor) -> bool:
    """Whether a branch on the values of ``x`` is safe, and stalls no device."""
    return x.is_cpu and eager(x)


def needs_gradient(*tensors: Tensor | None) -> bool:
    """Whether autograd records an operation on these."""
    for x in tensors:
        if x is not None and x.requires_grad:
            return is_grad_enabled()
    return False


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    """The dtype to which autocast narrows a product of ``x``, if it does."""
    return _autocast(x) if (_any_autocast() or x.is_mps) and x.dtype in _NARROWED else None


def _autocast(x: Tensor) -> torch.dtype | None:
    kind = x.device.type
    enabled = not x.is_meta and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if enabled else None


def intercepted(module: torch.nn.Module) -> bool:
    """Whether a call of a module would do more than run its class's ``forward``."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or module._compiled_call_impl is not None
        or "forward" in vars(module)
        or torch.nn.modules.module._has_any_global_hook()
    )


def without_autocast(x: Tensor) -> torch.autocast:
    """A block in which a kernel whose operands are narrowed chooses the dtypes of its own steps."""
    return torch.autocast(x.device.type, enabled=False)


def onednn_halves() -> tuple[torch.dtype, ...]:
    """The half-precision dtypes for which this processor has a fast matrix product."""
    if not torch.backends.mkldnn.is_available():
        return ()
    ops = torch.ops.mkldnn
    fast = (ops._is_mkldnn_fp16_supported(), ops._is_mkldnn_bf16_supported())
    return tuple(dtype for dtype, has in zip(HALVES, fast, strict=True) if has)


def widened(x: _Optional) -> _Optional:
    """A tensor in float32 if it is in half precision. None stays None."""
    return x.float() if x is not None and x.dtype in HALVES else x
