"""The base of every layer and model."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from .._backends.loading import register_layer
from .._backends.registry import find_library, load_imported
from .._base.types import Array
from .holders import Layer, attributes, is_leaf, set_attributes
from .layouts import mark_as_ours
from .transposed import as_read
from .tree import inventory, refuse_unreachable, trainable_arrays

on_new_class: list[Callable[[Any], None]] = []
"""Each is told of every subclass that is defined while it is in the list."""


class Module(Layer):
    """The base of every layer and model.

    Keep arrays and layers as attributes, or in lists, tuples, deques, dicts, dataclasses and
    namespaces, and define ``__call__``. Any other attribute is a setting, and must hold no
    array. There is no need to call ``__init__``.
    """

    __slots__ = ()

    __state__: ClassVar[tuple[str, ...]] = ()
    """The attributes whose arrays are saved, but neither trained nor narrowed by a ``dtype``."""

    __computed__: ClassVar[tuple[str, ...]] = ()
    """State that ``__init__`` computes. Where a checkpoint lacks it, `fill` keeps and moves it."""

    _entry_points: ClassVar[tuple[str, ...]] = ("__call__",)
    """The methods that a check of a model counts as calls of the layer."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if isinstance(cls.__state__, str) or isinstance(cls.__computed__, str):
            raise TypeError(f"{cls.__name__}: __state__ and __computed__ are tuples of names")
        register_layer(cls)
        for hear in on_new_class:
            hear(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        load_imported()
        return object.__new__(cls)

    def __getstate__(self) -> dict[str, Any]:
        return attributes(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        load_imported()  # unpickling the arrays may just have imported their library
        set_attributes(self, state)

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    else:

        def __setattr__(self, name: str, value: object) -> None:
            # NumPy's arithmetic on a 0-d array gives a scalar, which would pass for a setting.
            if isinstance(value, np.generic) and is_leaf(attributes(self).get(name)):
                value = np.asarray(value)
            object.__setattr__(self, name, value)

    def parameters(self, *, trainable: bool = False) -> dict[str, Array]:
        """Every array by its dotted name. An array that is tied to another appears once.

        ``trainable=True`` leaves out state, and arrays of integers or booleans.
        """
        arrays = trainable_arrays(self) if trainable else inventory(self).arrays
        library = find_library(next(iter(arrays.values()), None))
        if not (library and library.backend.tracing()):
            refuse_unreachable("parameters", self, copying=False)
            mark_as_ours(arrays.values())
        return arrays

    def __repr__(self) -> str:
        held = attributes(self).items()
        own = [f"{n}={tuple(getattr(as_read(x), 'shape', ()))}" for n, x in held if is_leaf(x)]
        inner = [name for name, x in held if isinstance(x, Module)]
        return f"{type(self).__name__}({', '.join(own + inner)})"
