"""JAX's devices, dtypes and transfers."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

import arraybridge as ab

from . import gradients, pytree
from .compiled import compiled, standard_rules
from .meshes import NEEDS_VALUES

Device: TypeAlias = Any  # JAX's own class has no types

_X64 = ("int64", "uint64", "float64", "complex128")
_config: Any = jax.config  # its options are added at run time
_concrete: set[type] = set()
"""The types of arrays that hold values. Asking ``isinstance`` takes as long as a whole key."""
_write_at = compiled("write_at", jax.lax.dynamic_update_slice_in_dim)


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
    def _labels(self) -> dict[Device, str]:
        labels = {}
        for found in (jax.local_devices(), _cpus()):
            for number, device in enumerate(found):
                lone_cpu = device.platform == "cpu" and len(found) == 1
                labels[device] = "cpu" if lone_cpu else f"{device.platform}:{number}"
        return labels

    def devices(self) -> dict[str, Device]:
        default = _default_device()
        in_order = sorted(self._labels, key=lambda device: device != default)
        return {self._labels[device]: device for device in in_order}

    def device_of(self, x: jax.Array) -> str | None:
        if isinstance(x, Tracer):
            return None
        # JAX brings an array that is not committed to the default device that the user chose.
        if not x.committed and _default_device() not in (None, x.device):
            return None
        # The device of an array that is spread over several is its sharding, which has no label.
        return self._labels.get(x.device)

    def device_scope(self, x: jax.Array) -> AbstractContextManager[None]:
        return standard_rules()

    def device_like(self, x: jax.Array) -> Device:
        # Naming a device commits an array to it, which jit counts as a reason to compile again.
        return x.device if self.device_of(x) and x.committed else None

    def dtypes(self, device: Device) -> dict[str, np.dtype]:
        return self._wide if _config.jax_enable_x64 else self._narrow

    def call_key(self, operands: tuple[Any, ...]) -> Hashable | None:
        default = _config.jax_default_device
        key = [_config.jax_enable_x64, default]
        for x in operands:
            if x is None:
                key.append(None)
            elif type(x) in _concrete or _is_concrete(x):
                key.append((x.aval.shape, x.aval.dtype, x.sharding, default and x.committed))
            else:
                return None
        return tuple(key)

    def to_numpy(self, x: jax.Array) -> np.ndarray:
        return np.asarray(jax.device_get(x))

    def from_numpy(self, array: np.ndarray, device: Device) -> jax.Array:
        # On the default device it stays uncommitted, free to join arrays that are sharded.
        default = _config.jax_default_device is None and device == next(iter(self._labels))
        with jax.ensure_compile_time_eval():
            return jax.device_put(array, None if default else device)

    def from_list(self, value: object, dtype: np.dtype, device: Device) -> jax.Array:
        with standard_rules():
            return jnp.asarray(value, dtype, device=device)

    def to_device(self, x: jax.Array, device: Device) -> jax.Array:
        return x if isinstance(x, Tracer) else jax.device_put(x, device)

    def synchronize(self, device: Device) -> None:
        # JAX can wait for arrays, but not for a device.
        for x in jax.live_arrays(device and device.platform):
            if not x.is_deleted() and (device is None or device in x.devices()):
                x.block_until_ready()

    def finish(self, x: jax.Array) -> jax.Array:
        return jax.block_until_ready(x)

    def readable(self, x: jax.Array) -> bool:
        return not isinstance(x, Tracer) and self._labels.get(x.device, "").startswith("cpu")

    def extremes(self, x: jax.Array) -> tuple[int, int]:
        # JAX's own min would be traced, even for a plain array that a jitted function closes over.
        host = self.to_numpy(x)
        return int(host.min()), int(host.max())

    def compile(self, op: str, body: Callable[..., Any]) -> Callable[..., Any]:
        return compiled(op, body)

    def jit(self, program: "ab.Program") -> Callable[..., Any]:
        return jax.jit(program.flat(*NEEDS_VALUES), donate_argnums=program.donated)

    value_and_grad = staticmethod(gradients.value_and_grad)

    def write_at(self, buffer: jax.Array, new: jax.Array, start: jax.Array, *, axis: int) -> Any:
        return _write_at(buffer, new, start, axis)

    def register_layer(self, cls: type) -> None:
        pytree.register(cls)


def _is_concrete(x: object) -> bool:
    if isinstance(x, jax.Array) and not isinstance(x, Tracer):
        _concrete.add(type(x))
    return type(x) in _concrete


def _default_device() -> Device:
    """The device that the user made the default, or None. It may be given as a platform's name."""
    chosen = _config.jax_default_device
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str) else chosen


def _cpus() -> list[Device]:
    try:
        return jax.local_devices(backend="cpu")
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        return []
