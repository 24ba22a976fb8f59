"""Run one case of an operation through the public call, each kernel and the portable body."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..._calls.observers import Call, observe
from ..._calls.plan import PORTABLE
from ..._proofs.arguments import Arguments
from ..._proofs.verdict import Host, Verdict, parts
from .case import OperationCase, answer
from .target import Target, require, silence

PUBLIC = "public call"


class Trial(NamedTuple):
    """One way of computing a case, and how it did."""

    path: str
    """A kernel's plugin, ``"portable"`` or ``"public call"``."""
    verdict: Verdict
    excused: str = ""
    """Why this path need not work on the target."""


class _Seen(Exception):
    """Carries a call's checked arguments out, before anything is computed."""


def failed(error: Exception) -> Verdict:
    kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
    return Verdict(False, math.inf, reason=f"{kind}{error}")


def checked(function: Callable[[], object]) -> Call:
    """The first operation that a function calls, as its kernels would get it."""

    def stop(call: Call, proceed: object) -> None:
        raise _Seen(call)

    try:
        with observe(stop):
            function()
    except _Seen as seen:
        return seen.args[0]
    raise AssertionError("the call reached no operation")


def _run_candidate(call: Call, plugin: str) -> Any:
    """A kernel that has declined such a call is no longer among its candidates."""
    run, view = dict(call.candidates).get(plugin), call.plan.result_view
    result = run() if run else NotImplemented
    return view(result) if view and result is not NotImplemented else result


def run_kernel(plugin: str, operation: Callable[..., object], /, *args: Any, **kwargs: Any) -> Any:
    """Make a call with one plugin's kernel, or with ``"portable"``, whichever would come first.

    The result is ``NotImplemented`` if the kernel declines.
    """
    call = checked(partial(operation, *args, **kwargs))
    kernels = [*(kernel.plugin for kernel in call.library.kernels.get(call.op, ())), PORTABLE]
    if plugin not in kernels:
        raise ValueError(
            f"run_kernel: {call.op} on {call.target} has no kernel from {plugin!r}; "
            f"there are {', '.join(kernels)}"
        )
    return _run_candidate(call, plugin)


def _bits(result: object) -> list[object]:
    return [(x.shape, x.dtype, x.tobytes()) for x in parts(result)]


def trials(case: OperationCase, target: Target, strict: bool) -> list[Trial]:
    """Judge each path that accepts the case. The public call comes last."""
    host = case.arguments()
    placed = case.placed(target, host)
    expected = cache(lambda strict: answer(case.operation, case.dtype, host, strict=strict))
    earlier: list[Host | tuple[Host, ...]] = []
    done: list[Trial] = []

    def public() -> object:
        return case.operation(*placed.args, **placed.kwargs)

    def observed() -> object:
        with observe(lambda call, proceed: proceed()):
            return public()

    def attempt(path: str, function: Callable[[], object]) -> None:
        try:
            with silence():
                result = function()
                if result is NotImplemented and path != PUBLIC:
                    return
                got = target.get_all(result)
            _check_memory(got, earlier, host, placed, target)
            earlier.append(got)
            # A kernel whose own results vary, as atomic sums do, cannot be compared by its bits.
            if path == PUBLIC and _bits(got) != _bits(target.get_all(observed())):
                steady = all(_bits(got) == _bits(target.get_all(public())) for _ in range(8))
                require(not steady, "the result differs when an observer is watching")
            if path == PUBLIC and _bits(got) == _bits(earlier[0]):
                verdict = done[0].verdict
            else:
                verdict = expected(strict or path == PORTABLE).judge(got)
        except Exception as error:
            verdict = failed(error)
        if path == PORTABLE and done and case.may_need_kernel and not verdict.ok:
            done.append(Trial(path, Verdict(True), f"a kernel stands in for this {case.op}"))
        else:
            done.append(Trial(path, verdict))

    try:
        call = checked(public)
    except Exception as error:
        return [Trial(PUBLIC, failed(error))]
    for path in dict(call.candidates):
        attempt(path, partial(_run_candidate, checked(public), path))
        # A faulty kernel may spoil its arguments, and must not get the next one blamed.
        if done and not done[-1].verdict.ok:
            placed = case.placed(target, host)
    # After a failure the public call would only repeat it.
    if done[0].verdict.ok:
        attempt(PUBLIC, public)
    return done


def _check_memory(
    got: object,
    earlier: list[Host | tuple[Host, ...]],
    host: Arguments,
    placed: Arguments,
    target: Target,
) -> None:
    def shares(other: object) -> bool:
        return any(np.may_share_memory(x, y) for x in parts(got) for y in parts(other))

    for position, (before, x) in enumerate(zip(host.arrays(), placed.arrays(), strict=True)):
        now = target.backend.to_numpy(x)
        same = now.shape == before.shape and now.astype(before.dtype).tobytes() == before.tobytes()
        # A library may rewrite a NaN's bits on the way in.
        same = same or np.array_equal(now, before, equal_nan=True)
        require(same, f"input {position} was written to")
        require(not shares(now), f"the result shares memory with input {position}")
    require(not any(map(shares, earlier)), "the result shares memory with an earlier result")
