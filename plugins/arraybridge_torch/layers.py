"""Shows the modules of a `torch.nn.Module` to `arraybridge.compare`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn import Module

from arraybridge.testing import Layers


class TorchLayers(Layers):
    kind = Module

    def named(self, model: Module) -> dict[str, Module]:
        return dict(model.named_modules())

    def weights(self, layer: Module) -> list[Any]:
        return list(layer.parameters(recurse=False))

    def entry(self, layer: Module) -> Callable[..., Any]:
        return layer.forward

    @contextmanager
    def watch(self, layers: Iterable[Module], before: Any, after: Any) -> Iterator[None]:
        with ExitStack() as undo, torch.no_grad():
            for layer in layers:
                undo.callback(setattr, layer, "training", layer.training)
                layer.training = False
                # The user's own hooks count as part of their layer.
                first = layer.register_forward_pre_hook(before, with_kwargs=True, prepend=True)
                undo.enter_context(first)
                undo.enter_context(layer.register_forward_hook(lambda m, _, y: after(m, y)))
            yield
