"""Put back what a checked run changed. Copying the model instead would double its memory."""

import inspect
import random
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch._ops import OpOverload
from torch.nn import Module
from torch.nn.modules.lazy import LazyModuleMixin
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from . import calls
from .tensors import host, undisturbed

_DEPTH = 3
"""How far to follow attributes of objects that are not torch's, such as a cache and its layers."""


class Undo(ExitStack):
    """On leaving the block, tensors, gradients, attributes and random states are as they were."""

    def __init__(self, roots: Iterable[object]) -> None:
        super().__init__()
        self._kept: dict[object, object] = {}
        self._leaves = WeakIdKeyDictionary()
        self._settled: WeakSet[UntypedStorage] = WeakSet()
        """Memory that was made during the run, or of which there is a copy."""
        self.callback(random.setstate, random.getstate())
        self.callback(np.random.set_state, np.random.get_state())
        self.callback(torch.set_rng_state, torch.get_rng_state())
        self.callback(self._restore_gradients)
        self._keep(list(roots), _DEPTH)
        # Those that the function reaches in some other way.
        self.enter_context(register_optimizer_step_pre_hook(self._keep_caller))
        self.enter_context(
            torch.nn.modules.module.register_module_forward_pre_hook(self._keep_caller)
        )

    def _keep_caller(self, owner: object, *_: object) -> None:
        if id(owner) not in self._kept:
            self._keep(owner, 0)

    def _keep(self, node: Any, depth: int) -> None:
        if id(node) in self._kept or isinstance(node, str | int | float | None):
            return
        self._kept[id(node)] = node
        children: Iterable[object] = ()
        if isinstance(node, Tensor):
            self._keep_tensor(node)
        elif isinstance(node, torch.Generator):
            self.callback(node.set_state, node.get_state())
        elif isinstance(node, dict):
            self.callback(_refill_dict, node, dict(node))
            children = node.values()
        elif isinstance(node, list | tuple):
            if isinstance(node, list):
                self.callback(node.__setitem__, slice(None), list(node))
            children = node
        elif isinstance(node, LazyModuleMixin):
            return  # its first call makes it another class, for good
        elif isinstance(node, Module | Optimizer):
            children, depth = [vars(node)], 0
        elif depth and hasattr(node, "__dict__") and not (callable(node) or inspect.ismodule(node)):
            children, depth = [vars(node)], depth - 1
        for child in children:
            self._keep(child, depth)

    def _keep_tensor(self, x: Tensor) -> None:
        if type(x) not in (Tensor, torch.nn.Parameter) or x.layout is not torch.strided:
            return
        with undisturbed():
            self._keep_gradient(x)
            self._keep_generator(x.device)
            if not x.is_nested:
                self.callback(_point_back, x, x.data)

    def _keep_gradient(self, x: Tensor) -> None:
        if x.requires_grad and x.is_leaf and x not in self._leaves:
            self._leaves[x] = x.grad

    def _restore_gradients(self) -> None:
        for x, gradient in list(self._leaves.items()):
            x.grad = gradient

    def _keep_generator(self, device: torch.device) -> None:
        if device.type not in ("cpu", "meta") and device not in self._kept:
            self._kept[device] = module = torch.get_device_module(device)
            self.callback(module.set_rng_state, module.get_rng_state(device), device)

    def before(self, func: OpOverload, named: calls.Named) -> None:
        """Hear of a call that is about to run."""
        with torch._C.DisableTorchFunction():
            for x in calls.tensors_in(list(named.values())):
                self._keep_gradient(x)
            if torch.Tag.nondeterministic_seeded in func.tags:
                self._keep(named.get("generator"), 0)
                self._keep_generator(calls.device_of(named))
            for storage in _storages(calls.written(func, named)):
                if storage not in self._settled:
                    self._settled.add(storage)
                    with undisturbed():
                        self.callback(_copy_of(storage))

    def after(self, func: OpOverload, result: object) -> None:
        """Hear of its result."""
        fresh = all(returned.alias_info is None for returned in func._schema.returns)
        if fresh and calls.name_of(func) != "_unsafe_view":
            with torch._C.DisableTorchFunction():
                self._settled.update(_storages(calls.tensors_in(result)))


def _storages(tensors: list[Tensor]) -> list[UntypedStorage]:
    plain = (x for x in tensors if not torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python))
    return [x.untyped_storage() for x in plain if x.layout is torch.strided and not x.is_meta]


def _copy_of(storage: UntypedStorage) -> Callable[[], object]:
    """A function that writes today's bytes back. On the CPU it trusts no kernel of torch's."""
    whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    if not whole.is_cpu:
        return partial(torch.inference_mode()(whole.copy_), whole.clone())
    saved = host(whole).copy()
    return lambda: np.copyto(host(whole), saved)


def _point_back(x: Tensor, data: Tensor) -> None:
    """Undo an assignment to ``x.data``, or a change of shape in place."""
    old, new = ((y.data_ptr(), y.shape, y.stride(), y.dtype) for y in (data, x))
    if old != new:
        x.data = data


def _refill_dict(node: dict[object, object], items: dict[object, object]) -> None:
    if list(node) != list(items) or any(node[key] is not x for key, x in items.items()):
        node.clear()
        for key, x in items.items():
            node[key] = x
