"""What the namespace says about itself."""

from __future__ import annotations

from typing import Any

from ._array import DEVICE, check_device
from ._dtypes import DTYPES, DType, complex128, float64, int64
from ._layout import MAX_DIMENSIONS
from ._promotion import isdtype


class Info:
    """The standard's inspection interface."""

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MAX_DIMENSIONS,
        }

    def default_device(self) -> str:
        return DEVICE

    def devices(self) -> tuple[str, ...]:
        return (DEVICE,)

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        check_device(device)
        return {
            "real floating": float64,
            "complex floating": complex128,
            "integral": int64,
            "indexing": int64,
        }

    def dtypes(
        self, *, device: str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        check_device(device)
        return {name: one for name, one in DTYPES.items() if kind is None or isdtype(one, kind)}


def __array_namespace_info__() -> Info:
    """The devices, dtypes and capabilities of this namespace."""
    return Info()
