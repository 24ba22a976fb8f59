"""Run an operator in float64, and carry along how far a correct kernel may be from each value.

An operator with no rule of its own is taken apart, by our formula or by torch's decomposition,
until NumPy can do each step. So none of torch's kernels has a part in its reference.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from . import calls, elementwise, resampling, windows  # noqa: F401  # the last two add rules
from .balls import Ball, Roundings, pointwise
from .calls import Named, name_of
from .formulas import FORMULAS
from .rules import RULES, cast
from .tensors import Host, host, is_float, strided, tensor
from .watch import is_uninitialised, is_view

_RADII = "arraybridge_radii"
"""The attribute of a storage that holds a radius for each value, so that views share them too."""


def _radii(x: Tensor, make: bool = False) -> Host | None:
    storage = x.untyped_storage()
    if make and not hasattr(storage, _RADII):
        setattr(storage, _RADII, np.zeros(storage.nbytes() // x.element_size()))
    if (memory := getattr(storage, _RADII, None)) is None:
        return None
    return strided(memory[x.storage_offset() :], tuple(x.shape), x.stride())


def ball_of(x: Any) -> Any:
    if isinstance(x, list | tuple):
        return [ball_of(item) for item in x]
    return Ball(host(x), _radii(x)) if isinstance(x, Tensor) else x


def tensor_of(x: Any) -> Any:
    if not isinstance(x, Ball):
        return tuple(map(tensor_of, x)) if isinstance(x, tuple) else x
    value = np.asarray(x.value, float if is_float(x.value) else None, order="C")
    result = tensor(value if value.size else np.zeros(value.shape, value.dtype))
    if x.radius is not None:
        setattr(
            result.untyped_storage(), _RADII, np.require(x.error, float, ["C", "W"]).reshape(-1)
        )
    return result


def _write(x: Tensor, new: Tensor) -> Tensor:
    ball = cast(ball_of(new), x.dtype)
    host(x)[...] = ball.value
    if (radii := _radii(x, make=ball.radius is not None)) is not None:
        radii[...] = ball.error
    return x


@cache
def functional(func: OpOverload) -> OpOverload | None:
    """The operator that returns what this one writes, in place or to ``out``."""

    def inputs(op: OpOverload) -> list[tuple[str, str]]:
        options = ("dtype", "layout", "device", "pin_memory")
        parameters = calls.parameters(op).items()
        return [(n, str(p.type)) for n, p in parameters if not p.is_out and n not in options]

    name = name_of(func)
    packet = getattr(torch.ops.aten, name if name.endswith("__") else name.removesuffix("_"), None)
    overloads = (getattr(packet, overload) for overload in (packet.overloads() if packet else ()))
    pure = (op for op in overloads if not op._schema.is_mutable and op._schema.returns)
    return next((op for op in pure if inputs(op) == inputs(func)), None)


def rule_of(func: OpOverload) -> Callable[..., Any] | None:
    return RULES.get(func.__name__) or RULES.get(name_of(func))


def is_direct(func: OpOverload) -> bool:
    """Whether one step computes it."""
    return name_of(func) in elementwise.NAMES or rule_of(func) is not None


class Arithmetic(TorchDispatchMode):
    """Every floating tensor in here is float64. A step that has no rule raises."""

    def __init__(self, roundings: Roundings) -> None:
        super().__init__()
        self.roundings = roundings
        self.used_torch = False
        """Whether a step had to be left to torch's own float64 kernel."""
        self._open: list[OpOverload] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the watcher has turned it off already

    def __torch_dispatch__(
        self, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        return self.step(func, calls.by_name(func, args, kwargs or {}))

    def halved(self, x: Tensor) -> Tensor:
        with torch._C._DisableTorchDispatch():
            ball = ball_of(x).rounded(self.roundings.half)
            underflow = float(ml_dtypes.finfo(self.roundings.dtype).smallest_subnormal)
            return tensor_of(Ball(ball.value, ball.error + underflow))

    def unwritten(self, x: Tensor) -> Tensor:
        with torch._C._DisableTorchDispatch():
            return tensor_of(Ball(host(x), np.array(np.inf)))

    def step(self, func: OpOverload, named: Named) -> Any:
        name = name_of(func)
        for key, x in named.items():
            if isinstance(x, torch.dtype) and x.is_floating_point:
                named[key] = torch.float64
        if func.namespace == "prims":
            return self._inside(func, func.impl_aten, named)  # type: ignore[attr-defined]
        if (is_view(func) and not func._can_decompose()) or is_uninitialised(func):
            return calls.invoke(func, named)
        if func._schema.is_mutable and (pure := functional(func)):
            given = {key: x for key, x in named.items() if key in calls.parameters(pure)}
            results = calls.tensors_in(self.step(pure, given))
            written = [_write(*x) for x in zip(calls.written(func, named), results, strict=True)]
            return written[0] if len(written) == 1 else tuple(written)
        full = calls.with_defaults(func, named)
        if name in elementwise.NAMES and (name != "where" or len(full) > 1):
            operands = ball_of(list(full.values()))
            return tensor_of(elementwise.apply(name, self.roundings, operands, not self._open))
        if rule := rule_of(func):
            return tensor_of(rule(self.roundings, *ball_of(list(full.values()))))
        if func not in self._open:
            if name in FORMULAS:
                return self._inside(func, lambda *_, **__: FORMULAS[name](self, full | named), {})
            for formula in decomposition_table.get(func), func.decompose:
                if formula and (result := self._inside(func, formula, named)) is not NotImplemented:
                    return result
        return self._by_torch(func, named)

    def _inside(self, func: OpOverload, formula: Callable[..., Any], named: Named) -> Any:
        args, kwargs = calls.arguments(func, named)
        self._open.append(func)
        try:
            with self:
                return formula(*args, **kwargs)
        finally:
            self._open.pop()

    def _by_torch(self, func: OpOverload, named: Named) -> Any:
        """A step with no rule is still bounded if it is elementwise or on exact integers."""
        balls = ball_of(calls.tensors_in(list(named.values())))
        self.used_torch = True
        if all(x.radius is None and not is_float(x.value) for x in balls):
            result = calls.invoke(func, named)
            if not any(x.is_floating_point() for x in calls.tensors_in(result)):
                return result
        if torch.Tag.pointwise not in func.tags or len(func._schema.returns) != 1:
            raise NotImplementedError(f"there is no rule for {func}")

        def function(*values: Host) -> Host:
            given = iter(values)
            return host(calls.invoke(func, calls.map_tensors(lambda _: tensor(next(given)), named)))

        u = self.roundings.u
        return tensor_of(pointwise(function, [x.rounded(4 * u) for x in balls]).rounded(32 * u))
