"""The first values of a layer's arrays."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias, cast

import numpy as np

from .._backends.registry import is_array, list_library
from .._backends.targets import resolve
from .._backends.transfer import from_host
from .._base.blank import Blank
from .._base.dtypes import FLOATS
from .._base.types import Array, DType
from .._calls.settings import number

Seed: TypeAlias = "int | np.random.Generator | None"  # quoted: numpy.random is slow to import

_blank = ContextVar("blank", default=False)


@contextmanager
def blank() -> Iterator[None]:
    """Build layers that have shapes but take no memory, for `fill` or `summary`.

    >>> from arraybridge import Linear
    >>> with blank():
    ...     Linear(100_000, 100_000)
    Linear(weight=(100000, 100000), bias=(100000,))
    """
    token = _blank.set(True)
    try:
        yield
    finally:
        _blank.reset(token)


def parameter(
    *shape: int,
    value: float = 0.0,
    std: float = 0.0,
    rng: Seed = None,
    target: str = "numpy",
    dtype: DType = "float32",
) -> Array:
    """An array for a model to hold outside any layer, such as a class token.

    It is ``value`` plus normal noise of deviation ``std``, which ``rng`` draws on the host.
    Inside `blank` it has no values, like a layer's arrays.

    >>> parameter(1, 3, value=1.0)
    array([[1., 1., 1.]], dtype=float32)
    """
    value, std = number("parameter", "value", value), number("parameter", "std", std, 0.0)

    def draw(shape: tuple[int, ...]) -> np.ndarray:
        return (
            np.random.default_rng(rng).normal(value, std, shape) if std else np.full(shape, value)
        )

    sizes = {f"parameter: the size of axis {axis}": size for axis, size in enumerate(shape)}
    return new_array(draw, sizes, target, dtype)


def new_array(
    draw: Callable[[tuple[int, ...]], np.ndarray], sizes: dict[str, int], target: str, dtype: DType
) -> Array:
    """Draw an array on the host, so that it is the same on every target."""
    for name, size in sizes.items():
        if isinstance(size, bool) or not hasattr(size, "__index__"):
            raise TypeError(f"{name} must be an integer, not {size!r}")
        if size < 0:
            raise ValueError(f"{name} must not be negative, but is {size}")
    shape = tuple(map(operator.index, sizes.values()))
    place = resolve(target)
    if (name := place.dtype_name(dtype)) not in FLOATS:
        raise TypeError(f"a layer's dtype must be floating, not {name}")
    if _blank.get():
        return cast(Array, Blank(shape, name))
    return from_host(draw(shape), place, name, copy=False)


def uniform(rng: "np.random.Generator", inputs: int) -> Callable[[tuple[int, ...]], np.ndarray]:
    """Draws within ``1 / sqrt(inputs)`` of zero."""

    def draw(shape: tuple[int, ...]) -> np.ndarray:
        bound = 1 / np.sqrt(inputs) if inputs else 0.0
        return rng.uniform(-bound, bound, shape)

    return draw


def as_array(x: Array) -> Array:
    """An array or a blank as it is; a nested list as floats on the target for lists."""
    if isinstance(x, Blank) or is_array(x):
        return x
    xp = list_library().xp
    return xp.asarray(x, dtype=xp.float64)
