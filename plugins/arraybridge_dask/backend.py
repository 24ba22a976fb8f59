"""Dask's dtypes and transfers."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

import arraybridge as ab

from . import xp
from .kernels import PLANS


class DaskBackend(ab.Backend):
    def __init__(self) -> None:
        super().__init__(xp, [da.Array])
        self._dtypes = {name: np.dtype(dtype) for name, dtype in super().dtypes(None).items()}

    def devices(self) -> dict[str, None]:
        return {"": None}

    def device_of(self, x: da.Array) -> str:
        return ""

    def dtypes(self, device: None) -> Mapping[str, np.dtype]:
        return self._dtypes

    def to_numpy(self, x: da.Array) -> np.ndarray:
        return np.asarray(x.compute())

    def from_numpy(self, array: np.ndarray, device: None) -> da.Array:
        # Whole rows suit every operation. A random name spares hashing the values.
        rows = {axis: -1 if axis or not array.size else "auto" for axis in range(array.ndim)}
        return da.from_array(array, chunks=rows, name=False)

    def finish(self, x: da.Array) -> da.Array:
        x = x.persist()
        if (distributed := sys.modules.get("distributed")) and distributed.futures_of(x):
            distributed.wait(x)
        return x

    def readable(self, x: da.Array) -> bool:
        return False

    def compile(self, op: str, body: Callable[..., Any]) -> Callable[..., Any]:
        # Dask's own arithmetic stumbles on unknown sizes and empty axes, and lets warnings out,
        # so the portable body too runs block by block.
        if op not in PLANS:
            return body
        plan = partial(PLANS[op], partial(ab.portable, op))
        signature = inspect.signature(plan)

        def run(*args: object, **kwargs: object) -> object:
            try:
                signature.bind(*args, **kwargs)
            except TypeError:  # the call has an operand or a setting that the plan does not know
                return body(*args, **kwargs)
            return plan(*args, **kwargs)

        return run
