"""What every NumPy kernel does around its arithmetic."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import arraybridge as ab

Function = Callable[..., Any]


def in_full_precision(kernel: Function) -> Function:
    """Run without warnings, and in float32 for half precision, which NumPy sums badly."""

    def widened(x: np.ndarray, *args: Any, **kwargs: Any) -> Any:
        wide = [
            arg.astype(np.float32) if isinstance(arg, np.ndarray) and arg.dtype == x.dtype else arg
            for arg in (x, *args)
        ]
        result = kernel(*wide, **kwargs)
        return result if result is NotImplemented else result.astype(x.dtype)

    @functools.wraps(kernel)
    def run(x: np.ndarray, *args: Any, **kwargs: Any) -> Any:
        return ab.quiet().run(widened if is_half(x) else kernel, x, *args, **kwargs)

    return run


def is_half(x: np.ndarray) -> bool:
    return x.itemsize == 2 and x.dtype.kind not in "iu"
