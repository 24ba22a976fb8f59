"""The arguments of a call, on the host."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Arguments(NamedTuple):
    """The arguments of one call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def values(self) -> list[Any]:
        return [*self.args, *self.kwargs.values()]

    def arrays(self) -> list[Any]:
        return [x for x in self.values() if hasattr(x, "shape") and not isinstance(x, np.generic)]

    def replaced(self, position: int, value: object) -> "Arguments":
        return self._with([value if i == position else x for i, x in enumerate(self.values())])

    def map(self, convert: Callable[[int, Any], object]) -> "Arguments":
        """Replace each host array by ``convert(position, array)``."""
        values = enumerate(self.values())
        return self._with([convert(i, x) if isinstance(x, np.ndarray) else x for i, x in values])

    def _with(self, new: list[Any]) -> "Arguments":
        count = len(self.args)
        return Arguments(tuple(new[:count]), dict(zip(self.kwargs, new[count:], strict=True)))


def call(*args: object, **kwargs: object) -> Arguments:
    """The arguments of a call, written as in the call itself, with NumPy arrays."""
    return Arguments(args, kwargs)


def ones(*shapes: object, **kwargs: object) -> Arguments:
    """A call with float32 ones of each shape. What is not a tuple is passed as it is."""
    return call(*(np.ones(s, np.float32) if isinstance(s, tuple) else s for s in shapes), **kwargs)


Builder = Callable[..., Arguments]
"""Gets a `Draw`, a count and a width. The suite raises the count to reach a kernel's thresholds,
and lowers both to shrink a failure."""
