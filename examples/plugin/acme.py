"""Stands in for a vendor's array library: an array type, and the Array API over NumPy."""

import numpy as np


class Array(np.ndarray):
    def __array_wrap__(self, array, context=None, return_scalar=False):
        return array.view(Array)


def __getattr__(name):
    found = getattr(np, name)
    if isinstance(found, type) or not callable(found):
        return found

    def function(*args, **kwargs):
        result = found(*args, **kwargs)
        is_array = isinstance(result, np.ndarray | np.generic)
        return np.asarray(result).view(Array) if is_array else result

    return function
