"""Dtypes by name, and how they promote. Names are the same on every target."""

from collections.abc import Collection

import numpy as np

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
COMPLEXES = ("complex64", "complex128")
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
NAMES = ("bool", *INTEGERS, *FLOATS, *COMPLEXES)


def host_dtype(name: str) -> np.dtype:
    """NumPy's dtype of this name. ml_dtypes is slow to import, so it waits until needed."""
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def widest(kind: tuple[str, ...], available: Collection[str]) -> str:
    """The widest dtype of one kind, such as ``FLOATS``, that a device has."""
    return [name for name in kind if name in available][-1]


def promote(a: str, b: str) -> str | None:
    """The dtype in which two numeric dtypes meet, or None where none holds both."""
    if a == b:
        return a
    if a in INTEGERS and b in INTEGERS:
        return _promote_integers(a, b)
    if a in INTEGERS or b in INTEGERS:
        return b if a in INTEGERS else a
    double = a in ("float64", "complex128") or b in ("float64", "complex128")
    if a in COMPLEXES or b in COMPLEXES:
        return "complex128" if double else "complex64"
    return "float64" if double else "float32"


def _promote_integers(a: str, b: str) -> str | None:
    if a in UNSIGNED and b in UNSIGNED:
        return UNSIGNED[max(UNSIGNED.index(a), UNSIGNED.index(b))]
    rank = max([SIGNED.index(n) if n in SIGNED else UNSIGNED.index(n) + 1 for n in (a, b)])
    return SIGNED[rank] if rank < len(SIGNED) else None
