"""torch's devices and dtypes, and the way to and from NumPy."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from array_api_compat import torch as xp
from torch import Tensor, strided
from torch.compiler import is_dynamo_compiling

import arraybridge as ab

from . import gradients, modes
from .devices import labels, synchronize, why_unusable

_NOT_ON_MPS = ("float64", "complex128")


class TorchBackend(ab.Backend):
    refused_types = (torch.masked.MaskedTensor,)
    function_protocol = "__torch_function__"
    dtype_advice = 'MPS has no double precision; "torch:cpu" has.'

    def __init__(self) -> None:
        super().__init__(xp, [Tensor])
        self._dtypes = dict(super().dtypes(None))
        self._mps_dtypes = {n: d for n, d in self._dtypes.items() if n not in _NOT_ON_MPS}

    def devices(self) -> Mapping[str, torch.device]:
        return {label: torch.device(label) for label in labels()}

    def why_unusable(self, device: torch.device) -> str | None:
        return why_unusable(device.type)

    def device_of(self, x: Tensor) -> str:
        # Every operand passes through here before anything else is asked of it.
        if x.layout is not strided or x.is_nested:
            raise _not_dense(x)
        if x.is_cpu:
            return "cpu"
        device = x.device
        return device.type if x.is_mps or device.index is None else f"{device.type}:{device.index}"

    def device_like(self, x: Tensor) -> torch.device:
        return x.device

    def dtypes(self, device: torch.device | None) -> Mapping[str, torch.dtype]:
        return self._mps_dtypes if device is not None and device.type == "mps" else self._dtypes

    def to_numpy(self, x: Tensor) -> np.ndarray:
        if self.device_of(x) == "meta":
            raise TypeError("a tensor on the meta device has no values to move")
        if x.dtype not in self._dtypes.values():
            raise TypeError(f"a tensor of dtype {x.dtype} cannot be moved; convert it in torch")
        if x.dtype is torch.bfloat16:
            import ml_dtypes  # slow to import, and seldom needed

            bits = x.detach().resolve_neg().view(torch.int16)
            return bits.numpy(force=True).view(ml_dtypes.bfloat16)
        return x.numpy(force=True)

    def from_numpy(self, array: np.ndarray, device: torch.device) -> Tensor:
        # torch refuses a negative stride, which a dense array can have on an axis of size one,
        # and it would write to read-only memory or read unaligned memory without a check.
        if not (array.flags.writeable and array.flags.aligned) or min((0, *array.strides)) < 0:
            array = array.copy()
        if array.dtype.name == "bfloat16":
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
        # On some systems NumPy has two types for one width of integer, and torch knows only one.
        return torch.from_numpy(array.view(array.dtype.str)).to(device)

    def from_list(self, value: object, dtype: torch.dtype, device: torch.device) -> Tensor:
        # Dynamo would compile asarray anew for each list of integers.
        return torch.tensor(value, dtype=dtype, device=device)

    def to_device(self, x: Tensor, device: torch.device) -> Tensor:
        return x.to(device)

    synchronize = staticmethod(synchronize)
    call_key = staticmethod(modes.call_key)
    readable = staticmethod(modes.readable)
    tracing = staticmethod(is_dynamo_compiling)
    value_and_grad = staticmethod(gradients.value_and_grad)

    def jit(self, program: "ab.Program") -> Callable[..., object] | None:
        arrays: list[Tensor] = program.arrays
        if all(x.is_cpu for x in arrays) and not modes.needs_gradient(*arrays):
            # Autocast chooses each step's dtype, which only torch's own calls would follow.
            if any(map(modes.autocast_dtype, arrays)):
                return None
            before, compiled = torch.get_rng_state(), program.traced()
            if torch.equal(before, torch.get_rng_state()):
                return compiled
            torch.set_rng_state(before)  # a graph would repeat the numbers that the trace drew
            return None
        program.whole(gradients.compiled)
        return None

    def extremes(self, x: Tensor) -> tuple[int, int]:
        low, high = x.aminmax()
        return int(low), int(high)

    def writable(self, x: Tensor) -> bool:
        if not modes.eager(x) or x.requires_grad:
            return False
        return torch.is_inference_mode_enabled() or not x.is_inference()


def _not_dense(x: Tensor) -> TypeError:
    if x.is_nested:
        return TypeError("nested tensors are not supported; pad with to_padded_tensor and mask")
    return TypeError(f"tensors of layout {x.layout} are not supported; call to_dense() first")
