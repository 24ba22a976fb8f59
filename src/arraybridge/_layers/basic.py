"""The layers that hold one operation's arrays."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from .._backends.registry import is_array, library_of
from .._backends.targets import placement_of, target_of
from .._backends.transfer import dtype_of, move
from .._base.dtypes import HALVES
from .._base.types import Array, ArrayT, DType
from .._calls.settings import number
from .._calls.shapes import ShapeError, check_vector, differ, tidy
from .._ops.embedding import embedding
from .._ops.linear import linear, matmul
from .._ops.norms import layer_norm, rms_norm
from .initial import Seed, as_array, new_array, uniform
from .layouts import Layout, is_transposed
from .module import Module
from .transposed import Transposed, as_held, as_read


class Linear(Module):
    """``x @ weight + bias``, with ``weight`` of shape ``(in, out)`` however it lies in memory.

    Weight, then bias, are drawn uniformly from ±1/√in on the host, so one ``rng`` (a seed or a
    ``numpy.random.Generator``) gives the same layer on every target.
    """

    _keeps: tuple[str, ...] = ()
    """The half-precision dtypes that inputs keep, though folding made the weight wider."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        rng: Seed = None,
        *,
        bias: bool = True,
        target: str = "numpy",
        dtype: DType = "float32",
    ) -> None:
        draw = uniform(np.random.default_rng(rng), in_features)
        outputs = {"out_features": out_features}
        self.weight = new_array(draw, {"in_features": in_features, **outputs}, target, dtype)
        self.bias = new_array(draw, outputs, target, dtype) if bias else None

    @classmethod
    def from_weights(cls, weight: Array, bias: Array | None = None, *, layout: Layout) -> Self:
        """A layer on existing arrays, which are not copied.

        ``layout`` is the order of the axes of ``weight``: ``"in_out"`` or ``"out_in"``. An
        embedding's table in ``"out_in"`` layout makes an output layer that is tied to it.
        """
        weight, bias = weight_and_bias(weight, bias)
        if len(weight.shape) != 2:
            raise ShapeError(f"Linear: weight has shape {tidy(weight.shape)}, but must be a matrix")
        layer = cls.__new__(cls)
        layer.weight = Transposed.of(weight) if is_transposed(layout) else weight
        layer.bias = bias
        check_vector("Linear", "bias", layer.bias, weight.shape[layout == "in_out"])
        return layer

    @property
    def weight(self) -> Array:
        """``(in, out)``. A tied layer holds the other layer's array, and this is its transpose."""
        try:
            return as_read(self.__dict__["weight"])
        except KeyError:
            raise AttributeError("this Linear has no weight") from None

    @weight.setter
    def weight(self, weight: Array) -> None:
        self.__dict__["weight"] = as_held(weight)

    @property
    def in_features(self) -> int:
        return self.weight.shape[0]

    @property
    def out_features(self) -> int:
        return self.weight.shape[1]

    def __call__(self, x: ArrayT) -> ArrayT:
        y = linear(x, self.weight, self.bias)
        return _like_input(x, y, self._keeps) if self._keeps else y

    def then(self, second: "Linear") -> "Linear":
        """One layer that does the work of this one and then ``second``."""
        if not isinstance(second, Linear):
            raise TypeError(f"then: only a Linear can be folded in, not {type(second).__name__}")
        if differ(self.out_features, second.in_features):
            raise ShapeError(
                f"then: the first layer gives rows of width {self.out_features}, "
                f"but the second takes rows of width {second.in_features}"
            )
        sources = self.weight, self.bias, second.weight, second.bias
        first, bias, last, _ = widened(*sources)
        bias = second.bias if bias is None else linear(bias, last, second.bias)
        return folded(matmul(first, last), bias, sources)


def weight_and_bias(weight: Array, bias: Array | None) -> tuple[Array, Array | None]:
    """Both as arrays. A list takes the other's target and dtype."""
    if is_array(weight) and bias is not None and not is_array(bias):
        bias = move(bias, placement_of(weight), dtype_of(weight))
    elif is_array(bias) and isinstance(weight, list | tuple):
        weight = move(weight, placement_of(bias), dtype_of(bias))
    return as_array(weight), None if bias is None else as_array(bias)


def _like_input(x: Any, y: Any, dtypes: tuple[str, ...]) -> Any:
    return library_of(y).cast(y, x.dtype) if is_array(x) and dtype_of(x) in dtypes else y


def widened(*arrays: Any) -> list[Any]:
    """Arrays in one dtype that holds them all, and is float32 at least. None stays."""
    dtype = "float64" if "float64" in map(dtype_of, filter(is_array, arrays)) else "float32"
    return [
        library_of(x).cast(x, library_of(x).dtypes[dtype]) if is_array(x) else x for x in arrays
    ]


def folded(weight: Array, bias: Array | None, sources: Iterable[Array | None]) -> Linear:
    """A layer on a `widened` weight, whose results have the dtype that its sources gave."""
    layer = Linear.from_weights(weight, bias, layout="in_out")
    dtypes = {dtype_of(x) for x in sources if x is not None}
    if keeps := tuple(half for half in HALVES if dtypes <= {half}):
        layer._keeps = keeps
    return layer


class Embedding(Module):
    """A table ``weight`` of shape ``(count, width)``, drawn from the standard normal."""

    def __init__(
        self,
        count: int,
        width: int,
        rng: Seed = None,
        *,
        target: str = "numpy",
        dtype: DType = "float32",
    ) -> None:
        draw = np.random.default_rng(rng).standard_normal
        self.weight = new_array(draw, {"count": count, "width": width}, target, dtype)

    @classmethod
    def from_weights(cls, weight: Array) -> Self:
        """A layer on an existing table, which is not copied."""
        layer = cls.__new__(cls)
        layer.weight = as_array(weight)
        if len(shape := layer.weight.shape) != 2:
            raise ShapeError(f"Embedding: weight has shape {tidy(shape)}, but must be a matrix")
        return layer

    def __call__(self, ids: object) -> Array:
        return embedding(ids, self.weight)


class LayerNorm(Module):
    """`layer_norm` with a ``weight`` that starts as ones and a ``bias`` that starts as zeros."""

    def __init__(
        self,
        width: int,
        *,
        eps: float = 1e-5,
        bias: bool = True,
        target: str = "numpy",
        dtype: DType = "float32",
    ) -> None:
        self.weight = new_array(np.ones, {"width": width}, target, dtype)
        self.bias = new_array(np.zeros, {"width": width}, target, dtype) if bias else None
        self.eps = number("LayerNorm", "eps", eps, 0.0)

    def __call__(self, x: ArrayT) -> ArrayT:
        return layer_norm(x, self.weight, self.bias, eps=self.eps)


class RMSNorm(Module):
    """`rms_norm` with a ``weight`` that starts as ones."""

    def __init__(
        self, width: int, *, eps: float = 1e-6, target: str = "numpy", dtype: DType = "float32"
    ) -> None:
        self.weight = new_array(np.ones, {"width": width}, target, dtype)
        self.eps = number("RMSNorm", "eps", eps, 0.0)

    def __call__(self, x: ArrayT) -> ArrayT:
        return rms_norm(x, self.weight, eps=self.eps)


def home_of(x: Array) -> tuple[str, str]:
    """The target and dtype for a new array beside ``x``, which may be blank."""
    return target_of(x) if is_array(x) else "numpy", dtype_of(x)
