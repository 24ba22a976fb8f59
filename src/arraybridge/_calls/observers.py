"""Watch operations as they run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from .plan import Plan
from .signature import Values


class Call:
    """One call of an operation, with checked arguments, as an observer sees it."""

    def __init__(self, plan: Plan, operands: Values) -> None:
        self.operation, self.library, self.operands = plan.operation, plan.library, operands
        self.args, self.kwargs = plan.operation.arguments(operands, plan.settings)
        self.kernel = ""
        """Once the call has run: the plugin whose kernel took it, or ``"portable"``."""
        self.plan = plan

    @property
    def op(self) -> str:
        return self.operation.name

    @property
    def arguments(self) -> dict[str, Any]:
        """Operands and settings by name."""
        return self.operation.by_name(self.operands, self.plan.settings)

    @property
    def target(self) -> str:
        return self.library.target_of(next(x for x in self.operands if x is not None))

    @property
    def candidates(self) -> list[tuple[str, Callable[[], Any]]]:
        """Each kernel's plugin in the order of trial, and a function that makes this call with it.

        The portable body comes last.
        """
        return [(c.plugin, partial(c.run, *self.operands)) for c in self.plan.candidates]

    def run(self) -> Any:
        taken_by: list[str] = []
        result = self.plan.run(self.operands, taken_by)
        self.kernel = taken_by[0]
        return result


Observer = Callable[[Call, Callable[[], Any]], Any]
"""Gets a call and a function that runs it, and returns the result."""

watching: list[Observer] = []
"""Every observer of any thread. Its truth is the one test that an unobserved call pays for."""
_everywhere: list[Observer] = []
_here: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())
_thread = threading.local()  # not a context variable, which a kernel that calls `quiet` would lose
_inside = ContextVar("inside", default=False)  # but only this reaches a library's worker threads
_bodies_only = ContextVar("bodies_only", default=False)
explanation: ContextVar[dict[str, None] | None] = ContextVar("explanation", default=None)
"""The lines that `explain` has so far."""


@contextmanager
def observe(observer: Observer, *, all_threads: bool = False) -> Iterator[None]:
    """Pass each operation of this thread, or of all, through an observer.

    Operations that a kernel, a body or an observer calls are not observed.
    """
    token = _here.set(_here.get() if all_threads else (*_here.get(), observer))
    lists = (watching, _everywhere) if all_threads else (watching,)
    for observers in lists:
        observers.append(observer)
    try:
        yield
    finally:
        for observers in lists:
            observers.remove(observer)
        _here.reset(token)


def observed(plan: Plan, operands: Values) -> Any:
    """Run a plan inside the observers."""
    if plan.library.record:  # it calls the operation again, on the real arrays
        return plan.run(operands)
    if not plan.library.backend.tracing() and _bodies_only.get():
        return plan.candidates[-1].run(*operands)
    if plan.library.backend.tracing() or hidden():
        return plan.run(operands)
    call = Call(plan, operands)
    proceed: Callable[[], Any] = call.run
    for observer in reversed((*_everywhere, *_here.get())):
        proceed = partial(observer, call, proceed)
    with unobserved():
        return proceed()


def hidden() -> bool:
    """Whether this thread is inside an observed operation or an observer."""
    return getattr(_thread, "inside", False) or _inside.get()


@contextmanager
def unobserved() -> Iterator[None]:
    """Hide this thread's operations from the observers."""
    before, _thread.inside = getattr(_thread, "inside", False), True
    token = _inside.set(True)
    try:
        yield
    finally:
        _inside.reset(token)
        _thread.inside = before


@contextmanager
def without_kernels() -> Iterator[None]:
    """Run portable bodies, unobserved, so that a reference relies on no kernel that it judges."""
    token = _bodies_only.set(True)
    try:
        with observe(lambda call, proceed: proceed()):  # only to send calls through `observed`
            yield
    finally:
        _bodies_only.reset(token)


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> str:
    """Call an operation, a layer or any function, and say which kernels did the work.

    >>> from arraybridge import silu
    >>> explain(silu, [[]])
    'silu on python: portable'
    """
    lines: dict[str, None] = {}

    def note(call: Call, proceed: Callable[[], Any]) -> Any:
        result = proceed()
        lines[f"{call.op} on {call.target}: {call.kernel}"] = None
        return result

    token = explanation.set(lines)
    try:
        with observe(note):
            function(*args, **kwargs)
    finally:
        explanation.reset(token)
    return "\n".join(lines) or "no arraybridge operation ran"
