"""A library's own operators, as a plugin shows them to `crosscheck`, `record` and `replay`."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from ..._backends.loading import plugins, specs
from ..._proofs import Verdict
from .memory_layout import Layout


@dataclass(frozen=True)
class OperatorCall:
    """One call of a library's operator, copied to the host."""

    op: str
    """Its name, in three parts such as ``aten.add.Tensor``."""
    target: str
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """The array arguments, as they were before the call."""
    strides: dict[str, tuple[int, ...]] = field(default_factory=dict)
    settings: dict[str, object] = field(default_factory=dict)
    """All else that the call needs, made of numbers, strings, None, tuples, lists and dicts."""
    result: tuple[np.ndarray, ...] = ()
    """What it returned or wrote. Nothing, for a call that was found right with no values read."""
    layer: str = ""
    location: str = ""
    kernel: str = ""
    """What ran it besides the user's line, such as a step of the backward pass."""
    fault: str = ""
    """What it did wrong apart from its values."""

    @property
    def layouts(self) -> dict[str, Layout]:
        return {name: Layout(strides) for name, strides in self.strides.items()}


class Judgement(NamedTuple):
    """How an `OperatorCall` stands against its reference."""

    verdict: Verdict
    unbounded: int = 0
    """How many values have no bound."""
    caveat: str = ""
    """What this kind of check cannot show, in words that a list of operators can follow."""


class Listener(Protocol):
    def wants(self) -> bool:
        """Whether to report this thread's next call. Those inside an operation are not wanted."""

    def called(self, call: OperatorCall) -> None:
        """Take a call. Its results may be the library's own memory, valid until this returns."""

    def missed(self, op: str, why: str) -> None:
        """Count a call that cannot be judged."""


class Operators(ABC):
    """What the hook ``arraybridge_operators`` returns."""

    @abstractmethod
    def claims(self, fn: object, arguments: Sequence[object]) -> bool:
        """Whether a function with these arguments is plainly written for this library alone."""

    @abstractmethod
    def watch(self, listener: Listener) -> AbstractContextManager[object]:
        """Report each operator that this thread runs in a block, and change no result."""

    @abstractmethod
    def run(
        self,
        fn: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        target: str | None,
        listener: Listener,
    ) -> list[str]:
        """Watch one call, on a target or where it lies, and undo what it changed. Give notes."""

    @abstractmethod
    def judge(self, call: OperatorCall) -> Judgement:
        """Judge a call. Raise `NotImplementedError` with the reason if nothing can."""

    @abstractmethod
    def obstacle(self, call: OperatorCall) -> str:
        """Why a call from a file must not be judged or run, or ``""``. Trust no part of it."""

    @abstractmethod
    def rerun(self, call: OperatorCall, target: str) -> OperatorCall:
        """Make the same call on one of this library's targets."""

    @abstractmethod
    def reproducer(self, call: OperatorCall) -> str:
        """A short program that shows a failed call's fault with the library alone."""


def operators_of(backend: str) -> Operators | None:
    """A backend's operators, if a plugin shows them. It never imports the library."""
    spec = specs().get(backend)
    if spec is None or spec.package not in sys.modules:
        return None
    answers = plugins().ask("arraybridge_operators", backend=backend)
    return next((answer for answer in answers if isinstance(answer, Operators)), None)
