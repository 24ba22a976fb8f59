"""A model as a ``torch.nn.Module``.

The modules own the tensors. Each call builds the layers anew around the tensors that are there at
that moment, so whatever torch has swapped, converted or reparametrized takes effect.
"""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

import arraybridge as ab

from . import holders
from .modes import intercepted

_intercepting: dict[type, type] = {}
"""For each class of layers, a subclass whose calls go through a module, and so through hooks."""


class _Setting(NamedTuple):
    value: object


class _Tie(NamedTuple):
    """Stands for a module, or for one of its tensors, that is registered under another name."""

    module: nn.Module
    name: str | None = None
    transposed: bool = False


class Holder(nn.Module):
    """A list, a dict or a record inside a model."""

    def __init__(self, node: object) -> None:
        super().__init__()
        self._kind, self._empty = type(node), holders.emptied(node)
        self._places: dict[Hashable, _Setting | _Tie | str] = {}
        """In the original's order. Text is the name of a parameter, a buffer or a submodule."""
        self._state_dtypes: dict[str, torch.dtype] = {}

    def _get_name(self) -> str:
        return self._kind.__name__

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            place = vars(self).get("_places", {}).get(name)
            if isinstance(place, (_Setting, _Tie)):
                return self._read(place)
            if place is None and name[0] != "_" and hasattr(self._kind, name):
                return getattr(_Build().holder(self), name)
            raise

    def __setattr__(self, name: str, value: Any) -> None:
        place = vars(self).get("_places", {}).get(name)
        if isinstance(value, ab.Module):
            raise TypeError(f"torch would not see the weights of {name}; assign as_module(layer)")
        if isinstance(place, (_Setting, _Tie)):
            self._places[name] = name if isinstance(value, (Tensor, nn.Module)) else _Setting(value)
        if name in vars(self) or not isinstance(place and self._places[name], _Setting):
            super().__setattr__(name, value)

    def _read(self, place: _Setting | _Tie | str) -> Any:
        if isinstance(place, str):
            return getattr(self, place)
        if isinstance(place, _Setting):
            return place.value
        found = place.module if place.name is None else getattr(place.module, place.name)
        return found.mT if place.transposed else found

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """What ``to``, ``half`` and the like call. State moves, but keeps its precision."""
        before = dict(self._buffers)
        super()._apply(fn, recurse)
        for name, dtype in self._state_dtypes.items():
            old, new = before.get(name), self._buffers.get(name)
            if old is None or new is None:
                continue
            wide = torch.float32 if new.is_mps else torch.promote_types(dtype, new.dtype)
            if new.dtype != wide:
                self._buffers[name] = old.to(new.device, wide)
        if issubclass(self._kind, ab.QuantizedEmbedding):
            rows = fn(torch.empty(0, dtype=getattr(torch, self.dtype), device=self.codes.device))
            self.dtype: str = str(rows.dtype).removeprefix("torch.")
        return self


class Collection(Holder):
    """A list, a tuple or a dict, which is indexed and iterated like the original."""

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Any]:
        keyed = issubclass(self._kind, dict)
        return iter(self._places) if keyed else map(self._read, self._places.values())

    def __getitem__(self, key: Any) -> Any:
        return self._read(self._places[key]) if issubclass(self._kind, dict) else [*self][key]


class Layer(Holder):
    """What `as_module` makes of each layer. It also has the layer's settings and methods."""

    def __init__(self, node: ab.Module) -> None:
        super().__init__(node)
        _prepare(self._kind)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _prepare(self._kind)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        build = _Build()
        result = build.holder(self)(*args, **kwargs)
        build.keep_changes()
        return result


def _prepare(kind: type) -> None:
    if kind not in _intercepting:
        members = {"__call__": lambda self, *args, **kwargs: self._through(*args, **kwargs)}
        _intercepting[kind] = type(kind.__name__, (kind,), members)


class _Build:
    """Makes arraybridge's layers from modules. ``detach`` is for a model that leaves torch's."""

    def __init__(self, *, detach: bool = False) -> None:
        self._detach = detach
        self._made: dict[Holder, Any] = {}
        self._tensors: dict[tuple[nn.Module, str], Tensor] = {}
        self._contents: list[tuple[Holder, Any, dict[Hashable, Any]]] = []

    def holder(self, module: Holder, *, through: bool = False) -> Any:
        if module in self._made:
            return self._made[module]
        if is_layer := isinstance(module, Layer):
            kind = _intercepting[module._kind] if through else module._kind
            self._made[module] = object.__new__(kind)  # first, for a link back to it
        held = {key: self._child(module, key, place) for key, place in module._places.items()}
        if through:
            held["_through"] = lambda *args, **kwargs: module(*args, **kwargs)
        if is_layer:
            (made := self._made[module]).__setstate__(held)
        else:
            made = self._made[module] = holders.refilled(module._kind, module._empty, held)
        self._contents.append((module, made, held))
        return made

    def _child(self, module: Holder, key: Hashable, place: _Setting | _Tie | str) -> Any:
        if isinstance(place, _Setting):
            return place.value
        owner, name, transposed = (module, place, False) if isinstance(place, str) else place
        found: Any = owner if name is None else getattr(owner, name)
        if isinstance(found, Holder):
            through = isinstance(found, Layer) and not self._detach and intercepted(found)
            return self.holder(found, through=through)
        if self._detach and isinstance(found, nn.Module):
            raise TypeError(f"from_module: {name} was replaced by a {type(found).__name__}")
        if self._detach and isinstance(found, Tensor):
            found = self._tensors.setdefault((owner, str(name)), found.detach())
        if not transposed:
            return found
        tied = ab.Linear.from_weights(found, layout="out_in")
        lazy = key == "weight" and issubclass(module._kind, ab.Linear)
        return tied.__getstate__()["weight"] if lazy else tied.weight

    def keep_changes(self) -> None:
        """Give the modules what the call assigned to its layers, such as running statistics."""
        for module, made, held in self._contents:
            now = holders.contents(made) or {}
            for key in now:
                if key not in held or now[key] is not held[key]:
                    place = module._places.get(key)
                    if isinstance(place, str):
                        setattr(module, place, now[key])
                    else:
                        module._places[key] = _Setting(now[key])


class _Conversion:
    """Makes modules from a model whose arrays are all tensors."""

    def __init__(self, model: ab.Module) -> None:
        self._arrays: dict[str, Any] = model.parameters()
        self._trained = {*model.parameters(trainable=True)}
        self._modules: dict[int, Holder] = {}
        self._owners: dict[str, tuple[Holder, str]] = {}
        self._tied: list[tuple[Holder, Hashable, Tensor]] = []
        self.root = self._convert(model, "")
        for module, key, x in self._tied:
            module._places[key] = self._tie(x)

    def _convert(self, node: Any, prefix: str) -> Holder:
        kind = Collection if isinstance(node, holders.COLLECTIONS) else Holder
        module = self._modules[id(node)] = (
            Layer(node) if isinstance(node, ab.Module) else kind(node)
        )
        for key, child in (holders.contents(node) or {}).items():
            if key == "weight" and isinstance(node, ab.Linear):
                child = node.weight
            name, path = str(key), f"{prefix}{key}"
            if key == "function" and _only_wraps(node, child):
                path = prefix[:-1]
            if id(child) in self._modules:
                module._places[key] = _Tie(self._modules[id(child)])
            elif isinstance(child, Tensor) and path not in self._arrays:
                module._places[key] = _Setting(None)  # until every owner is known
                self._tied.append((module, key, child))
            elif not holders.holds_weights(child):
                module._places[key] = _Setting(child)
            elif "." in name or not name or hasattr(nn.Module, name) or name in vars(module):
                raise ValueError(f"as_module: torch allows no member called {name!r}, as in {path}")
            else:
                module._places[key] = name
                self._register(module, name, path, child)
        return module

    def _register(self, module: Holder, name: str, path: str, child: object) -> None:
        if not isinstance(child, Tensor):
            module._modules[name] = self._convert(child, path and f"{path}.")
            return
        self._owners[path] = module, name
        if path in self._trained:
            own = isinstance(child, nn.Parameter)
            module._parameters[name] = child if own else nn.Parameter(child)  # type: ignore[assignment]
        else:
            module._buffers[name] = child.detach()
            if child.is_floating_point():
                module._state_dtypes[name] = child.dtype

    def _tie(self, x: Tensor) -> _Tie:
        """A tensor with no name of its own is another one, or the transpose of a matrix."""
        arrays = self._arrays.items()
        if path := next((path for path, y in arrays if y is x), None):
            return _Tie(*self._owners[path])
        matrices = [(path, y) for path, y in arrays if y.ndim == 2]
        views = {_memory(y): _Tie(*self._owners[path]) for path, y in matrices}
        views |= {_memory(y.mT): _Tie(*self._owners[path], True) for path, y in matrices}
        return views[_memory(x)]


def _only_wraps(node: object, child: object) -> bool:
    """Whether a layer's arrays go by the names that they have in its child, as after `compile`."""
    if not (isinstance(node, ab.Module) and isinstance(child, ab.Module)):
        return False
    return node.parameters().keys() == child.parameters().keys()


def _memory(x: Tensor) -> tuple[object, ...]:
    return x.untyped_storage(), x.storage_offset(), x.shape, x.stride()


def as_module(model: ab.Module) -> Holder:
    if not isinstance(model, ab.Module):
        raise TypeError(f"as_module: expected an arraybridge.Module, not {type(model).__name__}")
    arrays = model.parameters().values()
    if not all(isinstance(x, Tensor) for x in arrays):
        tensors = [x for x in arrays if isinstance(x, Tensor)]
        model = ab.to(model, ab.target_of(tensors[0]) if tensors else "torch:cpu")
    return _Conversion(model).root


def from_module(module: nn.Module) -> ab.Module:
    if not isinstance(module, Layer):
        raise TypeError(f"from_module: expected what as_module gave, not {type(module).__name__}")
    return _Build(detach=True).holder(module)
