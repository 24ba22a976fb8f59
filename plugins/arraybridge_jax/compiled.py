"""Make a body one compiled program, so that an eager call is one dispatch."""

import copy
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any

import jax
import numpy as np

from .meshes import NEEDS_VALUES, on_any_mesh

_config: Any = jax.config  # its options are added at run time
_PLAIN = frozenset({type(None), bool, int, str, bytes, range, type(...)})
_ARRAY, _OPAQUE = object(), object()
_MOST_PROGRAMS = 256
"""A body forgets its programs at this many settings, so that a changing one leaks no memory."""


@contextmanager
def standard_rules() -> Iterator[None]:
    """Broadcast, promote and take Python's numbers as the Array API standard says.

    Portable code is written to the standard. JAX's strict switches are for the user's own code.
    """
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.transfer_guard_host_to_device("allow"),
    ):
        yield


def compiled(name: str, body: Callable[..., Any]) -> Callable[..., Any]:
    """``body``, compiled for each shape of its arrays and each value of its other arguments."""
    programs: dict[Hashable, Callable[..., Any]] = {}

    def call(*args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values())
        forms = [_form(x) for x in values]
        arrays = [x for x, form in zip(values, forms, strict=True) if form is _ARRAY]
        key = (*forms, *kwargs)
        if (program := programs.get(key)) is None:
            program = _of_arrays(name, body, values, forms, tuple(kwargs))
            if _OPAQUE not in forms:
                if len(programs) >= _MOST_PROGRAMS:
                    programs.clear()
                program = programs[key] = _jitted(program)
        if not (_config.jax_debug_nans or _config.jax_debug_infs):
            return program(*arrays)
        # A body may hide a score behind -inf, or hold a NaN ready for a bad id. Only results count.
        with jax.debug_nans(False), jax.debug_infs(False):
            result = program(*arrays)
        try:
            return jax.tree.map(jax.numpy.copy, result)
        except FloatingPointError as error:
            raise FloatingPointError(f"{name}: {error}") from None

    return call


def _form(x: object) -> Hashable:
    """What a program depends on of an argument. It is opaque if it could change unseen."""
    kind = type(x)
    if kind in _PLAIN:
        return kind, x  # the type tells 1 from True
    if kind is float or kind is complex:
        return repr(x)  # unlike the number, it tells -0.0 from 0.0, and NaN equals itself
    if isinstance(x, jax.Array):
        return _ARRAY
    if isinstance(x, np.generic):
        return x.dtype, x.tobytes()
    if isinstance(x, tuple | list | dict):
        items = [_form(item) for item in (x.items() if isinstance(x, dict) else x)]
        return _OPAQUE if _ARRAY in items or _OPAQUE in items else (kind, *items)
    return (kind, x) if isinstance(x, Enum | type | np.dtype) else _OPAQUE


def _of_arrays(
    name: str,
    body: Callable[..., Any],
    values: tuple[object, ...],
    forms: list[Hashable],
    keywords: tuple[str, ...],
) -> Callable[..., Any]:
    """A call as a function of its arrays alone. It holds none of them."""
    places = [i for i, form in enumerate(forms) if form is _ARRAY]
    # The caller may change a list before another shape is traced.
    fixed = [
        None if form is _ARRAY else x if form is _OPAQUE else copy.deepcopy(x)
        for x, form in zip(values, forms, strict=True)
    ]
    count = len(values) - len(keywords)

    def filled(*arrays: jax.Array) -> Any:
        given = [*fixed]
        for place, x in zip(places, arrays, strict=True):
            given[place] = x
        return body(*given[:count], **dict(zip(keywords, given[count:], strict=True)))

    def run(*arrays: jax.Array) -> Any:
        # Accelerators would multiply float32 as TF32 or bfloat16. The user's own choice is part
        # of the key of jit's cache, so it is enough to look at it while tracing.
        precision = _config.jax_default_matmul_precision or "highest"
        with jax.default_matmul_precision(precision), standard_rules():
            return on_any_mesh(filled, arrays)

    run.__name__ = run.__qualname__ = name  # shown in profiles and in printed programs
    return run


def _jitted(run: Callable[..., Any]) -> Callable[..., Any]:
    # Without keep_unused, a result that needs no input would land on the default device.
    program = jax.jit(run, keep_unused=True)

    def call(*arrays: jax.Array) -> Any:
        try:
            return program(*arrays)
        except NEEDS_VALUES:  # the body reads a value, as eager code may
            pass
        return run(*arrays)

    return call
