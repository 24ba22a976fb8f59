"""Type aliases for signatures. The standard has no array class to name."""

from typing import Any, TypeAlias, TypeVar

Array: TypeAlias = Any
DType: TypeAlias = Any
Device: TypeAlias = Any
Shape: TypeAlias = tuple[Any, ...]
"""Sizes are integers, a compiler's symbols, or None where they are unknown."""

ArrayT = TypeVar("ArrayT")
T = TypeVar("T")
Checked: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]
"""The positional and the keyword arguments of a kernel."""
