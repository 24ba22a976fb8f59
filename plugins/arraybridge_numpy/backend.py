"""NumPy's own namespace follows the standard, so there is little to say."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

import arraybridge as ab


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


class NumpyBackend(ab.Backend):
    refused_types = (np.ma.MaskedArray, np.matrix)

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

    def jit(self, program: "ab.Program") -> Callable[..., object] | None:
        return program.traced()

    def call_key(self, operands: tuple[Any, ...]) -> tuple[object, ...] | None:
        key: tuple[object, ...] = ()
        try:
            for x in operands:
                key += (None,) if x is None else (type(x), x.shape, x.strides, x.dtype)
        except AttributeError:
            return None
        return key
