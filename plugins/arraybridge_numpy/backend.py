"""NumPy's own namespace follows the standard, so there is little to say."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import arraybridge as ab

from .products import product


class _Dtypes(Mapping[str, np.dtype]):
    """NumPy's dtypes, and bfloat16 from ml_dtypes, which takes long to import."""

    def __init__(self) -> None:
        self._known: dict[str, Any] = dict(np.__array_namespace_info__().dtypes())
        self._known |= {"float16": np.dtype(np.float16), "bfloat16": None}

    def __getitem__(self, name: str) -> np.dtype:
        if self._known[name] is None:
            import ml_dtypes

            self._known[name] = np.dtype(ml_dtypes.bfloat16)
        return self._known[name]

    def __contains__(self, name: object) -> bool:
        return name in self._known

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)


_DTYPES = _Dtypes()
_FLOAT32, _FLOAT64 = _DTYPES["float32"], _DTYPES["float64"]
_SMALL, _LITTLE_WORK = 1 << 15, 1 << 19
"""Below these values in the right operand and multiplications, no kernel beats one call of BLAS."""
_TINY = 4096
"""The same for both operands, where they are stacks or vectors."""
_quiet = ab.quiet


def _describe(a: np.ndarray, b: Any, c: Any, d: Any) -> Any:
    try:
        return (
            a.shape, a.strides, a.dtype,
            b is None or (type(b), b.shape, b.strides, b.dtype),
            c is None or (type(c), c.shape, c.strides, c.dtype),
            d is None or (type(d), d.shape, d.strides, d.dtype),
        )  # fmt: skip
    except AttributeError:
        return None


class NumpyBackend(ab.Backend):
    refused_types = (np.ma.MaskedArray, np.matrix)
    late_dtypes = ("bfloat16",)
    one_device = True
    describe = staticmethod(_describe)
    reshape = staticmethod(np.ndarray.reshape)  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__(np, [np.ndarray])

    def devices(self) -> dict[str, str]:
        return {"": "cpu"}

    def to_numpy(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(x)

    def device_of(self, x: np.ndarray) -> str:
        return ""

    def dtypes(self, device: Any) -> Mapping[str, np.dtype]:
        return _DTYPES

    def writable(self, x: np.ndarray) -> bool:
        return True

    def small_matmul(self, a: np.ndarray, b: np.ndarray) -> Any:
        dtype = a.dtype
        if dtype is b.dtype and (dtype is _FLOAT32 or dtype is _FLOAT64):
            # dot takes half the time of matmul to start, but treats a lone value as a scalar,
            # and BLAS skips a product with a zero scalar even where it should be NaN.
            if a.ndim == 2 == b.ndim:
                if not 1 < len(b) <= (size := b.size) < _SMALL or len(a) * size >= _LITTLE_WORK:
                    return NotImplemented
                multiply: Any = np.ndarray.dot
            elif 1 < a.size <= _TINY and b.size <= _TINY and (a.ndim > 1 or b.ndim > 1):
                multiply = np.matmul
            else:
                return NotImplemented
            try:
                return _quiet().run(multiply, a, b)
            except ValueError:
                pass  # the checks explain it
        return NotImplemented

    def small_linear(self, x: np.ndarray, weight: np.ndarray, bias: Any) -> Any:
        if not (weight.size < _SMALL and weight.ndim == 2):
            return NotImplemented
        dtype, (inputs, outputs) = x.dtype, weight.shape
        if (
            dtype is weight.dtype
            and (dtype is _FLOAT32 or dtype is _FLOAT64)
            and x.ndim
            and x.shape[-1] == inputs > 1
            and x.size * outputs < _LITTLE_WORK
            and (
                bias is None
                or (type(bias) is type(x) and bias.dtype is dtype and bias.shape == (outputs,))
            )
        ):
            return _quiet().run(_affine, x, weight, bias)
        return NotImplemented


def _affine(x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    result = x.dot(weight) if x.ndim <= 2 else product(x, weight)
    if bias is not None:
        result += bias
    return result
