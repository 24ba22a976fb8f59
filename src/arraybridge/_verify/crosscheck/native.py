"""Check code that is written for one library, operator by operator."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._backends.loading import specs
from ..._backends.registry import find_library
from ..._calls.observers import Call, hidden, observe, unobserved
from ..._layers.module import Module
from ..._proofs import Verdict
from ..._trace.call_site import describe
from ..recordings.capture import Capturer, Result
from ..recordings.operators import Judgement, OperatorCall, Operators, operators_of
from .findings import Row, Step, judge, nonfinite, reference, sample
from .report import Report
from .target_selection import choose

_REPRODUCERS = 8
"""So many operators of a run get a reproducer, since shrinking one takes many calls."""


class OperatorLog:
    """Judges a library's calls into a row."""

    def __init__(self, operators: Operators, row: Row) -> None:
        self.operators, self.row = operators, row
        self._reproducers: dict[str, str] = {}
        self._caveats: dict[str, set[str]] = defaultdict(set)

    def wants(self) -> bool:
        return not hidden()

    def missed(self, op: str, why: str, count: int = 1) -> None:
        self.row.unjudged[f"calls of {op} were not judged: {why}"] += count

    def called(self, call: OperatorCall, number: int = 0) -> None:
        with unobserved(), np.errstate(all="ignore"):
            try:
                found = self._judge(call)
            except NotImplementedError as why:
                return self.missed(call.op, str(why))
            except Exception as error:
                why_not = describe(error, located=False)
                return self.missed(call.op, f"its reference raised {why_not}")
            if found.caveat:
                self._caveats[found.caveat].add(call.op)
            step = _step(number or len(self.row.steps) + 1, call, found)
            if found.verdict.ok:
                return self.row.add(step, call)
            self.row.add(step, call if self.row.evidence else deepcopy(call))
            if call.op not in self._reproducers and len(self._reproducers) < _REPRODUCERS:
                self._reproducers[call.op] = self.operators.reproducer(call)
            program = self._reproducers.get(call.op, "")
            self.row.failures[-1] = replace(self.row.failures[-1], reproducer=program)

    def _judge(self, call: OperatorCall) -> Judgement:
        if call.fault:
            return Judgement(Verdict(False, np.inf, reason=call.fault))
        return self.operators.judge(call) if call.result else Judgement(Verdict(True))

    def close(self) -> None:
        self.row.notes += [f"{why}: {', '.join(sorted(ops))}" for why, ops in self._caveats.items()]


def _step(number: int, call: OperatorCall, found: Judgement) -> Step:
    first = call.result[0] if call.result else np.zeros(0)
    return Step(
        number, call.target, call.op, call.kernel, call.layer, call.location,
        shapes={name: x.shape for name, x in call.arrays.items()},
        dtype=first.dtype.name if call.result else "", verdict=found.verdict, error=0.0,
        nonfinite=nonfinite(call.arrays, call.result), sample=sample(first),
        rounds=bool(found.verdict.bound), unbounded=found.unbounded,
    )  # fmt: skip


class NativeCode(NamedTuple):
    """A call of the user's whose arrays, if it has any, all belong to a library with operators."""

    backend: str
    operators: Operators
    fn: Callable[..., object]
    args: Sequence[object]
    kwargs: Mapping[str, object]
    claimed: bool
    """Whether it plainly runs on no other library."""

    def check(self, targets: str | Iterable[str] | None) -> Report:
        """Run it on each named target, or else once, where its arrays lie."""
        if targets is None:
            row = Row(self.backend)
            self._run(row, None)
            row.target = ", ".join(sorted({step.target for step in row.steps})) or self.backend
            return Report([row])
        chosen, _ = choose(targets)
        for row, place in chosen:
            if place and place.library.name != self.backend:
                row.not_checked = f"the code is written for {self.backend} alone"
            elif place:
                self._run(row, place.target)
        return Report([row for row, _ in chosen])

    def _run(self, row: Row, target: str | None) -> None:
        log, capture = OperatorLog(self.operators, row), Capturer()

        def watch(call: Call, proceed: Callable[[], Result]) -> Result:
            result, captured = capture(call, proceed)
            if captured is None:
                log.missed(call.op, "it was traced, so it had no values")
                return result
            try:
                expected = reference(captured)
            except Exception as error:
                log.missed(call.op, f"its reference raised {describe(error)}")
            else:
                row.add(judge(len(row.steps) + 1, captured, expected), captured)
            return result

        try:
            with observe(watch):
                row.notes += self.operators.run(self.fn, self.args, self.kwargs, target, log)
        except Exception as error:
            row.not_checked = f"after step {len(row.steps)}, {describe(error)}"
        log.close()
        # A view that is right says nothing about a device's arithmetic.
        used = {step.target for step in row.steps if step.dtype}
        if not used:
            row.not_checked = row.not_checked or "no operator's values were judged"
        elif target and target not in used:
            row.not_checked = row.not_checked or (
                f"the work ran on {', '.join(sorted(used))}; "
                "only arrays and layers that are passed as arguments can be moved"
            )


def native_code(fn: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> NativeCode | None:
    """The call as one library's own code, unless it holds our layers or another's arrays."""
    while isinstance(fn, partial):
        fn, args, kwargs = fn.func, (*fn.args, *args), {**fn.keywords, **kwargs}
    given = list(_leaves([getattr(fn, "__self__", None), fn, args, kwargs]))
    if not callable(fn) or any(isinstance(x, Module) for x in given):
        return None
    owners = {library.name for library in map(find_library, given) if library}
    for backend in specs():
        if operators := operators_of(backend):
            if operators.claims(fn, given) and owners <= {backend}:
                return NativeCode(backend, operators, fn, args, kwargs, True)
            if owners == {backend} or not (args or kwargs):
                return NativeCode(backend, operators, fn, args, kwargs, False)
    return None


def _leaves(node: object, depth: int = 8) -> Iterable[object]:
    if depth and isinstance(node, Mapping | list | tuple):
        for child in node.values() if isinstance(node, Mapping) else node:
            yield from _leaves(child, depth - 1)
    else:
        yield node
