"""Which library an array belongs to."""

import numpy as np

from . import untraced
from .library import Library
from .loading import adopt, libraries

LIST_BACKEND = "python"
"""The backend that runs a call with no array in it."""


def library_named(name: str) -> Library:
    """The library of a backend, which is loaded if need be."""
    untraced.load_library(name)
    return libraries[name]


def list_library() -> Library:
    """The library of a call with no array in it."""
    return library_named(LIST_BACKEND)


def find_library(x: object) -> Library | None:
    """The library of an array, or None for anything else."""
    if name := untraced.backend_name(type(x)):
        return libraries[name]
    if not hasattr(type(x), "__array_namespace__") or isinstance(x, np.generic):
        return None
    return adopt(x)


def library_of(x: object) -> Library:
    if (library := find_library(x)) is None:
        raise TypeError(f"expected an array, got {type(x).__name__}")
    return library


def is_array(x: object) -> bool:
    """Whether ``x`` is an array of any library. Lists and scalars are not."""
    return find_library(x) is not None


def load_imported() -> None:
    """Load the backends whose libraries are imported, so that they know the layer classes."""
    untraced.load_imported()
