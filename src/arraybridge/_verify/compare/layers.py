"""A model's layers, whether they are ours or another library's."""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ..._backends.loading import plugins, specs
from ..._base.types import Array
from ..._layers.cache import KVCache
from ..._layers.holders import is_leaf
from ..._layers.interception import intercept
from ..._layers.module import Module
from ..._layers.transposed import as_read
from ..._layers.tree import walk
from ..._trace.compile import Compiled

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Before = Callable[[Any, tuple[Any, ...], dict[str, Any]], Arguments]
After = Callable[[Any, Any], Any]


class Layers(ABC):
    """What the hook ``arraybridge_layers`` returns: how `compare` reaches a library's models."""

    kind: type
    """The base class of the library's layers."""

    @abstractmethod
    def named(self, model: Any) -> Mapping[str, Any]:
        """A model's layers by dotted name, each once, with the model itself as ``""``."""

    @abstractmethod
    def weights(self, layer: Any) -> Iterable[Array]:
        """The arrays of a layer that belong to no layer inside it."""

    @abstractmethod
    def entry(self, layer: Any) -> Callable[..., Any]:
        """The function whose signature is that of a call of the layer."""

    @abstractmethod
    def watch(
        self, layers: Iterable[Any], before: Before, after: After
    ) -> AbstractContextManager[object]:
        """A block in which these layers run as for inference, and are left unchanged.

        ``before(layer, args, kwargs)`` gives the arguments that a call is to get, and
        ``after(layer, result)`` the result that it is to give.
        """


class OurLayers(Layers):
    kind = Module

    def named(self, model: Module) -> dict[str, Module]:
        while isinstance(model, Compiled) and isinstance(model.function, Module):
            model = model.function
        found = [(path, x) for path, x in walk(model) if isinstance(x, Module)]
        found.sort(key=lambda pair: pair[0].count(".") if pair[0] else -1)
        first = {id(x): path for path, x in reversed(found)}
        return {p: x for p, x in found if first[id(x)] == p and not isinstance(x, KVCache)}

    def weights(self, layer: Module) -> Iterator[Array]:
        inner = None
        for path, node in walk(layer):
            if inner and path.startswith(inner):
                continue
            if path and isinstance(node, Module):
                inner = f"{path}."
            elif is_leaf(node):
                yield as_read(node)

    def entry(self, layer: Module) -> Callable[..., Any]:
        return layer.function if isinstance(layer, Compiled) else layer

    @contextmanager
    def watch(self, layers: Iterable[Module], before: Before, after: After) -> Iterator[None]:
        known, thread = set(map(id, layers)), threading.current_thread()
        running: set[int] = set()

        def around(layer: Module, proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
            here = threading.current_thread() is thread
            if here and isinstance(layer, Compiled):  # its program calls no layer
                return layer.function(*args, **kwargs)
            if not here or id(layer) not in known or id(layer) in running:  # as through super()
                return proceed(*args, **kwargs)
            args, kwargs = before(layer, args, kwargs)
            running.add(id(layer))
            try:
                return after(layer, proceed(*args, **kwargs))
            finally:
                running.remove(id(layer))

        with intercept(around):
            yield


def families() -> list[Layers]:
    """Ours, and those of each imported library whose plugin shows its layers."""
    imported = [name for name, spec in specs().items() if spec.package in sys.modules]
    answers = [x for name in imported for x in plugins().ask("arraybridge_layers", backend=name)]
    return [OurLayers(), *[answer for answer in answers if isinstance(answer, Layers)]]
