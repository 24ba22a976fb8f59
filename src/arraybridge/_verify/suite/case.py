"""The kinds of case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ..._backends.registry import library_named
from ..._calls.operation import Operation
from ..._calls.plan import Plan
from ..._proofs.arguments import Arguments, Builder
from ..._proofs.draw import Draw
from ..._proofs.expect import expect, proof_of
from ..._proofs.verdict import Expected, ExpectedTuple
from .layouts import fitted, lay_out
from .target import Skip, Target


@dataclass(frozen=True, kw_only=True)
class Case:
    """One thing to check on a target, and for some cases to time there."""

    op: str
    """An operation, a layer or another public name."""
    name: str
    dtype: str = ""
    """The result's dtype; empty for a rule."""
    bench: str = ""
    """``"small"`` or ``"large"`` for the typical calls that benchmarks time."""
    large: bool = False
    """Whether it is too much work for pure Python."""

    @property
    def id(self) -> str:
        return "/".join(part for part in (self.op, self.name, self.dtype) if part)

    def admit(self, target: Target) -> None:
        """Raise `Skip` if the case does not apply."""
        if self.dtype:
            target.need(self.dtype)
        if self.large and target.slow:
            raise Skip("too large for pure Python")

    def prepare(self, target: str) -> Callable[[], Any]:
        """Put the inputs on a target, and return a function that makes the call and waits for it.

        Raises `Skip`, a `NotImplementedError`, if the case does not apply to the target.
        """
        self.admit(found := Target(target))
        return found.waiting(self.stage(found))

    def stage(self, target: Target) -> Callable[[], object]:
        raise Skip("a rule has no call to time")


@dataclass(frozen=True, kw_only=True)
class Rule(Case):
    """A function that raises if the target breaks a rule."""

    check: Callable[[Target], None]
    calls: Callable[[], Sequence[Arguments]] = tuple
    """The calls that it makes, where they are of its own choosing."""


@dataclass(frozen=True, kw_only=True)
class Drawn(Case):
    """A call on seeded arrays."""

    build: Builder
    size: tuple[int, int]
    layout: str = ""
    laid_out: Sequence[int] = ()
    """The positions of the arguments that have the layout."""

    def renamed(self, name: str) -> Self:
        return replace(self, name=name, bench="")

    def resized(self, count: int, width: int) -> Self:
        return replace(self, size=(count, width))

    def arguments(self) -> Arguments:
        """The call's arguments, on the host."""
        with np.errstate(all="ignore"):
            given = self.build(Draw(f"{self.op}/{self.name}", self.dtype), *self.size)
        return given.map(lambda i, x: fitted(x, self.layout) if i in self.laid_out else x)

    def placed(self, target: Target, host: Arguments) -> Arguments:
        return host.map(lambda i, x: lay_out(target, x, self.layout if i in self.laid_out else ""))


@dataclass(frozen=True, kw_only=True)
class OperationCase(Drawn):
    """An operation's call, to be judged by its reference."""

    operation: Operation[..., Any]
    both_sides: bool = False
    """Whether it is repeated below each of a kernel's thresholds as well as above."""
    may_need_kernel: bool = False

    def stage(self, target: Target) -> Callable[[], object]:
        args, kwargs = self.placed(target, self.arguments())
        return partial(self.operation, *args, **kwargs)


@dataclass(frozen=True, kw_only=True)
class LayerCase(Drawn):
    """A layer's call. The first array is its input, and the layer is made of the others."""

    make: Callable[..., Callable[..., object]]
    expected: Callable[..., Expected | ExpectedTuple]
    """Gets the layer, the result's dtype and the host arrays."""

    def stage(self, target: Target) -> Callable[[], object]:
        x, *arrays = self.placed(target, self.arguments()).args
        return partial(self.make(*arrays), x)


def answer(
    operation: Operation[..., Any], dtype: str, host: Arguments, *, strict: bool = False
) -> Expected | ExpectedTuple:
    """The reference for a public call whose operands meet in this dtype."""
    if proof_of(operation).expected:
        return expect(operation, *host, strict, dtype)
    # The body, and a reference that stands for it, get the arguments as the checks leave them.
    operands, settings, _ = operation.split(*host.args, **host.kwargs)
    plan = Plan(operation, library_named("numpy"), operands, settings)
    expected = expect(
        operation, *operation.join(plan.viewed(operands), plan.settings), strict, dtype
    )
    return expected.viewed(plan.result_view) if plan.result_view else expected
