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


def prepare_body(
    operation: Definition, library: Library, operands: Values, settings: Values
) -> Callable[..., Any]:
    """The body as a function of operands like these, through the library's compiler if any."""
    if not library.compiles:
        return _widening(operation, library, operands, settings)
    if operation not in library.compiled:
        body = partial(_from_arguments, operation, library)
        library.compiled[operation] = library.backend.compile(operation.name, body)
    compiled = library.compiled[operation]

    def run(*operands: Array | None) -> Any:
        args, kwargs = operation.arguments(operands, settings)
        return compiled(*args, **kwargs)

    return run


def _from_arguments(operation: Definition, library: Library, /, *args: Any, **kwargs: Any) -> Any:
    operands, settings, _ = operation.split(*args, **kwargs)
    return _widening(operation, library, operands, settings)(*operands)


def _widening(
    operation: Definition, library: Library, operands: Values, settings: Values
) -> Callable[..., Any]:
    """Compute half precision in float32, and round the result once."""
    names = [x is not None and library.dtype_name(x.dtype) for x in operands]
    shared = [
        i
        for i, role in enumerate(operation.roles(len(operands)).values())
        if names[i] and role.promotes and (role.name != "any" or names[i] in FLOATS)
    ]
    # Only a weight can be narrower than the result.
    widest = [i for i in shared if names[i] not in HALVES] or shared
    dtype = wide = operands[widest[0]].dtype if shared else None
    if shared and operation.widens and names[widest[0]] in HALVES:
        wide = library.dtypes["float32"]
    narrow = [i for i in shared if operands[i].dtype != wide and operation.widens]
    first = [bool(name) for name in names].index(True)

    def compute(operands: Values) -> Any:
        if narrow:
            operands = tuple(
                [library.cast(x, wide) if i in narrow else x for i, x in enumerate(operands)]
            )
        args, kwargs = operation.join(operands, settings)
        result = operation.body(*args, **kwargs)
        if isinstance(result, tuple):
            return tuple([_finished(operation, library, part, dtype) for part in result])
        return _finished(operation, library, result, dtype)

    def run(*operands: Any) -> Any:
        with library.backend.device_scope(operands[first]):
            return library.quietly(compute, operands)

    return run


def _finished(operation: Definition, library: Library, result: Any, dtype: DType) -> Array:
    if not hasattr(result, "dtype"):
        raise TypeError(
            f"{operation.name} must return an array or a tuple of arrays, "
            f"not {type(result).__name__}"
        )
    # Indices and masks that come from floating operands keep their dtype.
    if (
        dtype is not None
        and result.dtype != dtype
        and (library.dtype_name(result.dtype) in FLOATS or library.dtype_name(dtype) not in FLOATS)
    ):
        result = library.cast(result, dtype)
    # Some libraries answer with a scalar where the result has no axes.
    return result if find_library(result) else library.xp.asarray(result)
