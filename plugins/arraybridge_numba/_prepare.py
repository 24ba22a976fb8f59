"""From a call that the front end offers to the function that runs all calls like it."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

import arraybridge as ab

from ._compiler_thread import Unavailable, with_numba
from ._kernels import ENTRIES, Entry
from ._library import Array, Library, Result, Shaped
from ._program import Program

if TYPE_CHECKING:
    from ._plan import Plan
    from ._team import Team


def kernels(library: Library[Array]) -> dict[str, ab.Kernel]:
    return {
        op: ab.Kernel(
            prepare=_offer(library, op, entry),
            thresholds=entry.thresholds,
            targets={library.target},
            narrow_weights=entry.narrow_weights,
            checks_indices=True,  # by declining
        )
        for op, entry in ENTRIES.items()
    }


def _offer(library: Library[Array], op: str, entry: Entry) -> Callable[..., object]:
    @functools.wraps(entry.is_large)
    def prepare_if_large(*args: Any, **kwargs: Any) -> object:
        if library.tracing() or not entry.is_large(*args, **kwargs):
            return NotImplemented
        return prepare(library, op, *args, **kwargs) or NotImplemented

    return prepare_if_large


def prepare(
    library: Library[Array], op: str, /, *args: Any, **kwargs: Any
) -> Callable[..., Result[Array]] | None:
    """Plan and compile a call of any size. Return a function of its operands, or None."""
    parameters, names = _parameters(op)
    settings = dict(zip(parameters, args, strict=False)) | kwargs
    operands = {name: settings.pop(name, None) for name in names}
    if not library.takes(ENTRIES[op], [x for x in operands.values() if x is not None]):
        return None
    try:
        plan = _plan(library, op, operands, settings)
        if not plan.steps or not all(library.returns(ENTRIES[op], out) for out in plan.results):
            return None
        return Program(plan, team_of(library), library).function()
    except Unavailable:
        return None


@functools.cache
def _parameters(op: str) -> tuple[list[str], list[str]]:
    """The names of a kernel's parameters, and of those among them that are operands."""
    parameters = inspect.signature(ENTRIES[op].is_large).parameters
    types = {name: (p.annotation, *get_args(p.annotation)) for name, p in parameters.items()}
    return [*parameters], [name for name in parameters if Shaped in types[name]]


def team_of(library: Library[Array]) -> Team:
    """The library's team. The first call imports Numba."""
    return library.team or with_numba(lambda: _new_team(library))


def _new_team(library: Library[Array]) -> Team:
    import numba

    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set")
    if library.team is None:
        library.team = library.new_team()
        # glibc keeps freed memory only up to twice the largest block that it has seen. With
        # less, each layer's results are faulted in anew, which is a fifth of a prefill's time.
        np.empty(16 << 20, np.uint8)
    return library.team


@functools.cache
def planner(op: str) -> Callable[..., None]:
    """Import an operation's planner. Ask for a team first."""
    module = with_numba(lambda: importlib.import_module(f"._ops.{ENTRIES[op].module}", __package__))
    return getattr(module, f"plan_{op}")


def _plan(
    library: Library[Array], op: str, operands: dict[str, Array | None], settings: dict[str, object]
) -> Plan:
    team = team_of(library)
    from ._plan import Plan

    plan = Plan(team.machine, team.cores, len(operands))
    layouts = dict.fromkeys(operands)
    for slot, (name, x) in enumerate(operands.items()):
        if x is not None:
            layout, readable = library.layout(slot, x)
            layouts[name] = layout if readable else plan.copy(layout)
    if plan.machine.float16 or all(x.dtype != "float16" for x in layouts.values() if x):
        planner(op)(plan, **layouts, **settings)
    return plan
