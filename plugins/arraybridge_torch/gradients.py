"""Gradients from autograd, which leave the caller's tensors as they were."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import modes

_second_order: ContextVar[bool | None] = ContextVar("second_order", default=None)
"""Whether the gradient being taken may be differentiated again. None outside of any."""
_traces: ContextVar[list[bool]] = ContextVar("traces")


def value_and_grad(
    function: Callable[[Sequence[Tensor]], Tensor], arrays: Sequence[Tensor]
) -> tuple[Tensor, Sequence[Tensor]]:
    """As with ``torch.func``, the results have a graph if a tensor outside asks for one."""
    if is_dynamo_compiling() or modes.transformed():
        _note_trace()
        gradients, value = torch.func.grad_and_value(function)(list(arrays))
        return value, gradients
    # torch.func would serve here too, but under it the kernels cannot take their quick paths.
    recording = torch.is_grad_enabled()
    token = _second_order.set(_second_order.get() is not None or modes.needs_gradient(*arrays))
    try:
        with torch.inference_mode(False), torch.enable_grad():
            inputs = [x.view_as(x) if recording and x.requires_grad else _leaf(x) for x in arrays]
            if not (value := function(inputs)).requires_grad:
                return value, [torch.zeros_like(x) for x in inputs]
            keep = recording and _reaches_beyond(value, inputs)
            gradients = torch.autograd.grad(
                value, inputs, create_graph=keep, materialize_grads=True
            )
    finally:
        _second_order.reset(token)
    return value if keep else value.detach(), _apart(gradients)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """``torch.compile``, which steps aside where it would fail or compile at every call.

    It has no second derivatives. And it knows the layers that `value_and_grad` walks by their
    identity, so it would trace again for each new model that a training step makes.
    """
    fast, traced_calls = torch.compile(function), 0

    def call(*args: object) -> object:
        nonlocal traced_calls
        if _second_order.get() or traced_calls > 1:
            return function(*args)
        token = _traces.set(traces := list[bool]())
        try:
            return fast(*args)
        finally:
            _traces.reset(token)
            traced_calls += bool(traces)

    return call


@modes.constant
def _note_trace() -> None:
    _traces.get([]).append(True)


def _leaf(x: Tensor) -> Tensor:
    return (x.clone() if x.is_inference() else x.detach()).requires_grad_()


def _reaches_beyond(value: Tensor, inputs: Sequence[Tensor]) -> bool:
    """Whether the graph has a leaf that is none of the inputs, as an argument or in a closure."""
    ours, seen, todo = set(map(id, inputs)), set(), [value.grad_fn]
    while todo:
        if (node := todo.pop()) is not None and node not in seen:
            seen.add(node)
            if hasattr(node, "variable") and id(node.variable) not in ours:
                return True
            todo += [earlier for earlier, _ in node.next_functions]
    return value.grad_fn is None and id(value) not in ours


def _apart(gradients: Sequence[Tensor]) -> list[Tensor]:
    """Autograd may give one tensor twice, or a broadcast one. Scaling in place must be safe."""
    seen, owned = set(), []
    for x in gradients:
        shared = x.untyped_storage() in seen or 0 in x.stride()
        seen.add(x.untyped_storage())
        owned.append(x.clone() if shared else x)
    return owned
