"""NumPy's own namespace follows the standard, so there is little to say."""

from typing import Any

import ml_dtypes
import numpy as np

import arraybridge as ab

_HALVES = {"float16": np.dtype(np.float16), "bfloat16": np.dtype(ml_dtypes.bfloat16)}
_DTYPES: dict[str, Any] = {**np.__array_namespace_info__().dtypes(), **_HALVES}
_FLOAT32, _FLOAT64 = _DTYPES["float32"], _DTYPES["float64"]
_SMALL = 4096
"""Up to this many values in the right operand, no kernel beats one call of BLAS."""
_quiet = ab.quiet


class NumpyBackend(ab.Backend):
    refused_types = (np.ma.MaskedArray, np.matrix)

    def __init__(self) -> None:
        super().__init__(np, [np.ndarray])

    def device_of(self, x: np.ndarray) -> str:
        return ""

    def dtypes(self, device: Any) -> dict[str, np.dtype]:
        return _DTYPES

    def writable(self, x: np.ndarray) -> bool:
        return True

    def small_matmul(self, a: np.ndarray, b: np.ndarray) -> Any:
        dtype = a.dtype
        if dtype is b.dtype and (dtype is _FLOAT32 or dtype is _FLOAT64):
            # dot takes half the time of matmul to start, but treats a lone value as a scalar,
            # and BLAS skips a product with a zero scalar even where it should be NaN.
            if a.ndim == 2 == b.ndim and 1 < b.size <= _SMALL and len(b) > 1:
                multiply = np.ndarray.dot
            elif 1 < a.size <= _SMALL and b.size <= _SMALL and (a.ndim > 1 or b.ndim > 1):
                multiply = np.matmul
            else:
                return NotImplemented
            try:
                return _quiet().run(multiply, a, b)
            except ValueError:
                pass  # the checks explain it
        return NotImplemented
