"""torch as a target, on every device that it has, with its fused kernels where they are right."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import arraybridge as ab

if TYPE_CHECKING:
    import torch


def as_module(model: ab.Module) -> "torch.nn.Module":
    """A ``torch.nn.Module`` that is called like ``model``, and whose ``state_dict`` has its names.

    It shares the memory of a model that is on torch, and copies any other to the CPU. A tied
    weight is one parameter, and state and quantized weights are buffers.
    """
    from .module import as_module

    return as_module(model)


def from_module(module: "torch.nn.Module") -> ab.Module:
    """The model inside what `as_module` gave, on the module's present tensors, with no graph."""
    from .module import from_module

    return from_module(module)


def _load() -> ab.Backend:
    from .backend import TorchBackend

    return TorchBackend()


@ab.hookimpl
def arraybridge_backends() -> list[ab.BackendSpec]:
    return [ab.BackendSpec(name="torch", package="torch", load=_load, extra="torch")]


@ab.hookimpl
def arraybridge_layers(backend: str) -> object:
    if backend != "torch":
        return None
    from .layers import TorchLayers

    return TorchLayers()


@ab.hookimpl
def arraybridge_constant(function: Callable[..., object]) -> None:
    # What torch.compiler.assume_constant_result does. torch itself may not be imported yet.
    vars(function)["_dynamo_marked_constant"] = True


@ab.hookimpl
def arraybridge_operators(backend: str) -> object:
    if backend != "torch":
        return None
    from .checking import TorchOperators

    return TorchOperators()


@ab.hookimpl(trylast=True)
def arraybridge_kernels(backend: str) -> dict[str, ab.Kernel]:
    if backend != "torch":
        return {}
    from . import attention, choices, elementwise, images, norms, products, softmax

    modules = (attention, choices, elementwise, images, norms, products, softmax)
    return {op: kernel for module in modules for op, kernel in module.KERNELS.items()}
