"""torch's devices and dtypes, and the way to and from NumPy."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from array_api_compat import torch as xp
from torch import Tensor

import arraybridge as ab


class TorchBackend(ab.Backend):
    warns = False

    def __init__(self) -> None:
        super().__init__(xp, [Tensor])
        self._dtypes = super().dtypes(None)

    def devices(self) -> dict[str, torch.device]:
        return {"cpu": torch.device("cpu")}

    def device_of(self, x: Tensor) -> str:
        return "cpu" if x.is_cpu else str(x.device)

    def dtypes(self, device: Any) -> Any:
        return self._dtypes

    def to_numpy(self, x: Tensor) -> np.ndarray:
        if x.dtype is torch.bfloat16:
            return x.resolve_neg().view(torch.int16).numpy(force=True).view(ml_dtypes.bfloat16)
        return x.numpy(force=True)

    def from_numpy(self, array: np.ndarray, device: torch.device) -> Tensor:
        if array.dtype == ml_dtypes.bfloat16:
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
        return torch.from_numpy(array).to(device)

    def to_device(self, x: Tensor, device: torch.device) -> Tensor:
        return x.to(device)

    def readable(self, x: Tensor) -> bool:
        return x.is_cpu and not torch.compiler.is_compiling()

    def writable(self, x: Tensor) -> bool:
        return not x.requires_grad and not torch.compiler.is_compiling()
