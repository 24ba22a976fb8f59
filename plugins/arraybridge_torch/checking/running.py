"""Run a user's module or function once, under watch."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves, tree_map_only

from arraybridge.testing import Listener

from .sites import Sites
from .tensors import tensor, undisturbed
from .undo import Undo
from .watch import Watcher, device_named


def _named_by(fn: Any) -> list[object]:
    """A function, its owner, and what its code names in its closure and in its module."""
    found = [fn, getattr(fn, "__self__", None)]
    fn = inspect.unwrap(getattr(fn, "__func__", fn))
    if inspect.isfunction(fn):
        found += [fn.__globals__.get(name) for name in fn.__code__.co_names]
        found += fn.__defaults__ or ()
        for cell in fn.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                found.append(cell.cell_contents)
    return found


def claims(fn: object, arguments: Sequence[object]) -> bool:
    def is_torchs(x: object) -> bool:
        home = x.__name__ if inspect.ismodule(x) else getattr(x, "__module__", None)
        home = home or getattr(getattr(x, "__objclass__", None), "__module__", "")
        return str(home).partition(".")[0] == "torch"

    if any(isinstance(x, Module) or (isinstance(x, Tensor) and x.requires_grad) for x in arguments):
        return True
    return any(isinstance(x, Module) or is_torchs(x) for x in _named_by(fn))


def run(
    fn: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    target: str | None,
    listener: Listener,
) -> list[str]:
    # A backward pass must stop at the arguments, and leave the graph that made them alone.
    args, kwargs = [_cut(x) for x in args], {name: _cut(x) for name, x in kwargs.items()}
    if target:
        fn, args, kwargs = _moved(fn, args, kwargs, device_named(target))
    given = [fn, getattr(fn, "__self__", None), *args, *kwargs.values()]
    reached = [x for x in _named_by(fn) if isinstance(x, Module | torch.optim.Optimizer | Tensor)]
    modules = [x for x in (*tree_leaves(given), *reached) if isinstance(x, Module)]
    notes = []
    if any(map(_is_compiled, [*_named_by(fn), *(x for m in modules for x in m.modules())])):
        notes.append("torch.compile was turned off, so its own kernels were not judged")
    with (
        Undo([*given, *reached]) as undo,
        torch.compiler.set_stance("force_eager"),
        Watcher(listener, Sites(modules), undo),
    ):
        result = fn(*args, **kwargs)
        if isinstance(fn, Module):
            notes += _backward(result)
    return notes


def _cut(x: object) -> object:
    if all(y.is_leaf for y in tree_leaves(x) if isinstance(y, Tensor)):
        return x
    return tree_map_only(Tensor, lambda y: y.detach().requires_grad_(y.requires_grad), x)


def _is_compiled(x: object) -> bool:
    marks = getattr(x, "__dict__", {}) if callable(x) else {}
    return any(marks.get(name) for name in ("_torchdynamo_orig_callable", "_compiled_call_impl"))


def _moved(fn: Any, args: Any, kwargs: Any, device: torch.device) -> tuple[Any, Any, Any]:
    """The call on a device. What is there already is not copied."""

    def is_there(x: Tensor) -> bool:
        return x.device.type == device.type and device.index in (None, x.device.index)

    def move(x: Tensor | Module) -> object:
        if isinstance(x, Tensor):
            return x if is_there(x) else x.detach().to(device).requires_grad_(x.requires_grad)
        there = all(map(is_there, (*x.parameters(), *x.buffers())))
        return x if there else copy.deepcopy(x, copies).to(device)

    copies: dict[int, object] = {}
    if inspect.ismethod(fn) and isinstance(fn.__self__, Module):
        fn = getattr(move(fn.__self__), fn.__name__)
    return tree_map_only((Tensor, Module), move, (fn, args, kwargs))


def _tensors_in(node: object) -> Iterator[Tensor]:
    if isinstance(node, Tensor):
        yield node
    elif isinstance(node, Mapping | list | tuple):
        for child in node.values() if isinstance(node, Mapping) else node:
            yield from _tensors_in(child)
    elif dataclasses.is_dataclass(node):
        yield from _tensors_in([getattr(node, field.name) for field in dataclasses.fields(node)])


def _backward(result: object) -> list[str]:
    """Differentiate a module's loss, or else its outputs along a fixed random direction."""
    loss = result.get("loss") if isinstance(result, Mapping) else getattr(result, "loss", None)
    ends = [x for x in _tensors_in(result if loss is None else loss) if x.requires_grad]
    if not ends:
        return ["no result needs a gradient, so there was no backward pass"]
    rng = np.random.default_rng(0)
    with undisturbed():
        draws = (rng.standard_normal(x.shape, np.float32) if x.ndim else np.ones(()) for x in ends)
        directions = [tensor(d).to(x.dtype).to(x.device) for d, x in zip(draws, ends, strict=True)]
    try:
        torch.autograd.backward(ends, directions)
    except RuntimeError as error:
        return [f"the backward pass did not finish: {str(error).splitlines()[0]:.200}"]
    return []
