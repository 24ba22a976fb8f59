"""Run an operation's portable body."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from .._backends.library import Library
from .._backends.registry import find_library, library_of
from .._base.dtypes import FLOATS, HALVES
from .._base.types import Array, DType
from .definition import Definition
from .signature import Values

P = ParamSpec("P")
R = TypeVar("R")


def as_body(function: Callable[P, R]) -> Callable[P, R]:
    """Run a layer's own arithmetic as a body runs: beside its first argument, and compiled."""

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        library, chosen = library_of(args[0]), function
        if library.compiles:
            if function not in library.compiled:
                library.compiled[function] = library.backend.compile(function.__name__, function)
            chosen = library.compiled[function]
        with library.backend.device_scope(args[0]):
            return chosen(*args, **kwargs)

    return run


def run_body(operation: Definition, library: Library, settings: Values, *operands: Any) -> Any:
    """The body's result for checked arguments, through the library's compiler if it has one."""
    if not library.compiles:
        return _run(operation, library, operands, settings)
    if operation not in library.compiled:
        body = partial(_from_arguments, operation, library)
        library.compiled[operation] = library.backend.compile(operation.name, body)
    args, kwargs = operation.arguments(operands, settings)
    return library.compiled[operation](*args, **kwargs)


def _from_arguments(operation: Definition, library: Library, /, *args: Any, **kwargs: Any) -> Any:
    return _run(operation, library, *operation.split(*args, **kwargs)[:2])


def _run(operation: Definition, library: Library, operands: Values, settings: Values) -> Any:
    with library.backend.device_scope(next(x for x in operands if x is not None)):
        return library.quietly(_widened, operation, library, operands, settings)


def _widened(operation: Definition, library: Library, operands: Values, settings: Values) -> Any:
    """Compute half precision in float32, and round the result once."""
    shared = [
        x is not None
        and role.promotes
        and (role.name != "any" or library.dtype_name(x.dtype) in FLOATS)
        for role, x in zip(operation.roles(len(operands)).values(), operands, strict=True)
    ]
    dtypes = [x.dtype for x, shares in zip(operands, shared, strict=True) if shares]
    # Only a weight can be narrower than the result.
    dtypes = [dtype for dtype in dtypes if library.dtype_name(dtype) not in HALVES] or dtypes
    dtype = wide = dtypes[0] if dtypes else None
    if dtypes and operation.widens and library.dtype_name(dtype) in HALVES:
        wide = library.dtypes["float32"]
    widened = [library.cast(x, wide) if s else x for x, s in zip(operands, shared, strict=True)]
    args, kwargs = operation.join(tuple(widened), settings)
    result = operation.body(*args, **kwargs)
    if isinstance(result, tuple):
        return tuple([_finished(operation, library, part, dtype) for part in result])
    return _finished(operation, library, result, dtype)


def _finished(operation: Definition, library: Library, result: Any, dtype: DType) -> Array:
    if not hasattr(result, "dtype"):
        raise TypeError(
            f"{operation.name} must return an array or a tuple of arrays, "
            f"not {type(result).__name__}"
        )
    # Indices and masks that come from floating operands keep their dtype.
    if dtype is not None and (
        library.dtype_name(result.dtype) in FLOATS or library.dtype_name(dtype) not in FLOATS
    ):
        result = library.cast(result, dtype)
    # Some libraries answer with a scalar where the result has no axes.
    return result if find_library(result) else library.xp.asarray(result)
