"""JAX's devices, dtypes and transfers."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

import arraybridge as ab

from . import pytree
from .attention import in_blocks
from .compiled import compiled

_X64 = ("int64", "uint64", "float64", "complex128")


class JaxBackend(ab.Backend):
    dtype_advice = (
        'JAX has 64-bit dtypes after jax.config.update("jax_enable_x64", True), '
        "or with JAX_ENABLE_X64=1 in the environment."
    )

    def __init__(self) -> None:
        # Asking for devices here would start them, merely because a layer was made.
        super().__init__(jnp, [jax.Array, Tracer])
        self._wide = {name: np.dtype(dtype) for name, dtype in super().dtypes(None).items()}
        self._narrow = {name: dtype for name, dtype in self._wide.items() if name not in _X64}
        pytree.register(ab.Module)

    @cached_property
    def _labels(self) -> dict[Any, str]:
        labels = {}
        for found in (jax.local_devices(), _cpus()):
            for number, device in enumerate(found):
                lone_cpu = device.platform == "cpu" and len(found) == 1
                labels[device] = "cpu" if lone_cpu else f"{device.platform}:{number}"
        return labels

    def devices(self) -> dict[str, Any]:
        return {label: device for device, label in self._labels.items()}

    def device_of(self, x: Any) -> str | None:
        # The device of an array that is spread over several is its sharding, which has no label.
        return None if isinstance(x, Tracer) else self._labels.get(x.device)

    def device_like(self, x: Any) -> Any:
        # Naming a device commits an array to it, which jit counts as a reason to compile again.
        return x.device if self.device_of(x) and x.committed else None

    def dtypes(self, device: Any) -> dict[str, np.dtype]:
        return self._wide if jax.config.jax_enable_x64 else self._narrow

    def call_key(self, operands: tuple[Any, ...]) -> tuple[object, ...] | None:
        key: tuple[object, ...] = (jax.config.jax_enable_x64,)
        for x in operands:
            if x is not None and (isinstance(x, Tracer) or not isinstance(x, jax.Array)):
                return None
            key += (None,) if x is None else (x.shape, x.dtype, x.sharding)
        return key

    def to_numpy(self, x: Any) -> np.ndarray:
        return np.asarray(x)

    def from_numpy(self, array: np.ndarray, device: Any) -> Any:
        # On the default device it stays uncommitted, free to join arrays that are sharded.
        default = jax.config.jax_default_device is None and device == next(iter(self._labels))
        with jax.ensure_compile_time_eval():
            return jax.device_put(array, None if default else device)

    def to_device(self, x: Any, device: Any) -> Any:
        return x if isinstance(x, Tracer) else jax.device_put(x, device)

    def synchronize(self, device: Any) -> None:
        # JAX can wait for arrays, but not for a device.
        for x in jax.live_arrays(device and device.platform):
            if not x.is_deleted() and (device is None or device in x.devices()):
                x.block_until_ready()

    def finish(self, x: Any) -> Any:
        return jax.block_until_ready(x)

    def readable(self, x: Any) -> bool:
        return (self.device_of(x) or "").startswith("cpu")

    def extremes(self, x: Any) -> tuple[int, int]:
        # JAX's own min would be traced, even for a plain array that a jitted function closes over.
        host = np.asarray(x)
        return int(host.min()), int(host.max())

    def compile(self, op: str, body: Callable[..., Any]) -> Callable[..., Any]:
        return compiled(op, partial(in_blocks, body) if op == "attention" else body)

    def register_layer(self, cls: type) -> None:
        pytree.register(cls)


def _cpus() -> list[Any]:
    try:
        return jax.local_devices(backend="cpu")
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        return []
