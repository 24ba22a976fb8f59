"""An operator's arguments and results, and their form in an `OperatorCall`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload

from arraybridge.testing import OperatorCall

from .tensors import Host, host, in_memory, tensor

Named = dict[str, Any]
"""Arguments by their names in the schema."""

CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)
ARGUMENTS = (Tensor, torch.device, *CONSTANTS, int, float, complex, str, type(None))
"""What a recording can hold."""
_CONSTANTS = {str(x): x for x in vars(torch).values() if isinstance(x, CONSTANTS)}
_LARGEST_OFFSET = 64
_STATISTICS = ("running_mean", "running_var")
"""Several batch norms write these, though their schemas do not say so."""


def name_of(func: OpOverload) -> str:
    """Such as ``add`` for ``aten.add.Tensor``."""
    return str(func._opname)


def lookup(op: str) -> OpOverload | None:
    """The operator of a name such as ``aten.add.Tensor``."""
    if op.count(".") != 2 or not op.replace(".", "_").isidentifier():
        return None
    space, name, overload = op.split(".")
    packet = getattr(torch.ops.aten, name, None) if space == "aten" else None
    found = isinstance(packet, torch._ops.OpOverloadPacket) and getattr(packet, overload, None)
    return found if isinstance(found, OpOverload) else None


@cache
def parameters(func: OpOverload) -> dict[str, torch.Argument]:
    return {argument.name: argument for argument in func._schema.arguments}


def by_name(func: OpOverload, args: Sequence[object], kwargs: Mapping[str, object]) -> Named:
    return dict(zip(parameters(func), args, strict=False)) | dict(kwargs)


def with_defaults(func: OpOverload, named: Named) -> Named:
    return {name: named.get(name, p.default_value) for name, p in parameters(func).items()}


def arguments(func: OpOverload, named: Named) -> tuple[list[Any], Named]:
    """The inverse of `by_name`."""
    args = []
    for name, parameter in parameters(func).items():
        if parameter.kwarg_only or name not in named:
            break
        args.append(named[name])
    taken = list(parameters(func))[: len(args)]
    return args, {name: x for name, x in named.items() if name not in taken}


def invoke(func: OpOverload, named: Named) -> Any:
    args, kwargs = arguments(func, named)
    return func(*args, **kwargs)


def flat(value: object) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from flat(item)
    else:
        yield value


def tensors_in(value: object) -> list[Tensor]:
    return [x for x in flat(value) if isinstance(x, Tensor)]


def map_leaves(function: Callable[[Any, str], object], value: object, path: str) -> Any:
    """Replace each item of nested lists. ``function`` also gets its name, such as ``tensors.0``."""
    if isinstance(value, list | tuple):
        return [map_leaves(function, item, f"{path}.{i}") for i, item in enumerate(value)]
    return function(value, path)


def map_tensors(function: Callable[[Tensor], object], named: Named) -> Named:
    def mapped(x: object, path: str) -> object:
        return function(x) if isinstance(x, Tensor) else x

    return {name: map_leaves(mapped, x, name) for name, x in named.items()}


@cache
def written_names(func: OpOverload) -> tuple[str, ...]:
    forward = "backward" not in name_of(func)
    return tuple(
        name
        for name, p in parameters(func).items()
        if (p.alias_info and p.alias_info.is_write) or (forward and name in _STATISTICS)
    )


def written(func: OpOverload, named: Named) -> list[Tensor]:
    return tensors_in([named.get(name) for name in written_names(func)])


def outputs(func: OpOverload, named: Named, result: object) -> list[Any]:
    """What a call returned, and then what else it wrote."""
    returned = list(flat(result)) if func._schema.returns else []
    return returned + [x for x in written(func, named) if not any(x is y for y in returned)]


def on_host(output: object) -> Host:
    """An empty array stands for None, as for a gradient that nobody asked for."""
    if isinstance(output, Tensor):
        return host(output)
    return np.zeros(0, bool) if output is None else np.array(output)


def encode(named: Named) -> tuple[dict[str, Tensor], dict[str, object]]:
    """The tensors by name, and the arguments in values that a recording can hold."""
    tensors: dict[str, Tensor] = {}

    def encoded(x: object, path: str) -> object:
        if isinstance(x, Tensor):
            tensors[path] = x
            return {"tensor": path, "offset": min(int(x.storage_offset()), _LARGEST_OFFSET)} | (
                {"cpu": True} if x.is_cpu and elsewhere else {}
            )
        if isinstance(x, CONSTANTS):
            return {"constant": str(x)}
        if isinstance(x, torch.device):
            return {"cpu": x.type == "cpu" and elsewhere}
        if isinstance(x, complex):
            return {"real": x.real, "imag": x.imag}
        return x

    elsewhere = device_of(named).type != "cpu"
    return tensors, {name: map_leaves(encoded, x, name) for name, x in named.items()}


def device_of(named: Named) -> torch.device:
    """Where a call runs. A number or an index may stay on the CPU beside a device's tensors."""
    given = flat(list(named.values()))
    devices = [x.device if isinstance(x, Tensor) else x for x in given]
    found = (x for x in devices if isinstance(x, torch.device) and x.type != "cpu")
    return next(found, torch.device("cpu"))


def decode(call: OperatorCall, make: Callable[[str, int, Any], object], device: object) -> Named:
    """The arguments again. ``make`` gets each tensor's name, offset and device."""

    def decoded(x: Any, path: str) -> object:
        if not isinstance(x, dict):
            return x
        if "constant" in x:
            return _CONSTANTS[x["constant"]]
        if "real" in x:
            return complex(x["real"], x["imag"])
        place = torch.device("cpu") if x.get("cpu") and device != torch.device("meta") else device
        if "tensor" not in x:
            return place
        return make(x["tensor"], min(max(int(x["offset"]), 0), _LARGEST_OFFSET), place)

    return {name: map_leaves(decoded, x, name) for name, x in call.settings.items()}


def laid_out(call: OperatorCall, device: torch.device) -> Named:
    """The arguments on a device, lying in memory as they did."""

    def make(name: str, offset: int, place: torch.device) -> Tensor:
        memory, strides = in_memory(call.arrays[name], call.strides[name], offset)
        return tensor(memory).to(place).as_strided(call.arrays[name].shape, strides, offset)

    return decode(call, make, device)


def outline(call: OperatorCall) -> Named:
    """The arguments as tensors that have no values."""

    def make(name: str, offset: int, place: torch.device) -> Tensor:
        x = call.arrays[name]
        return torch.empty(x.shape, dtype=getattr(torch, x.dtype.name), device=place)

    return decode(call, make, torch.device("meta"))
