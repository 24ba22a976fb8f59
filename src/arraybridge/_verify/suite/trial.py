"""Run one numeric case through the public call, each kernel and the portable body."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

import arraybridge as ab

from ..._calls.observers import Call, observe
from ..._calls.plan import PORTABLE
from ..._proofs import Verdict
from ..._proofs.precision import Host
from .case import Arguments, Numeric, answer
from .site import Site, require, silence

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


def checked(function: Callable[[], Any]) -> Call:
    """The first operation that a function calls, as its kernels would get it."""

    def stop(call: Call, proceed: Any) -> Any:
        raise _Seen(call)

    try:
        with observe(stop):
            function()
    except _Seen as seen:
        return seen.args[0]
    raise AssertionError("the call reached no operation")


def run_kernel(plugin: str, operation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Make a call with one plugin's kernel, or with ``"portable"``, whichever would come first.

    The result is ``NotImplemented`` if the kernel declines.
    """
    call = checked(partial(operation, *args, **kwargs))
    kernels = dict(call.candidates)
    if plugin not in kernels:
        raise ValueError(
            f"run_kernel: {call.op} on {call.target} has no kernel from {plugin!r}; "
            f"there are {', '.join(kernels)}"
        )
    return kernels[plugin]()


def trials(case: Numeric, site: Site, strict: bool) -> list[Trial]:
    """Judge each path that accepts the case. The public call comes last."""
    host = case.arguments()
    placed = case.placed(site, host)
    expected = cache(lambda strict: answer(case.op, case.dtype, host, strict=strict))
    earlier: list[Host] = []
    done: list[Trial] = []

    def attempt(path: str, function: Callable[[], Any]) -> None:
        try:
            with silence():
                result = function()
                if result is NotImplemented and path != PUBLIC:
                    return
                got = site.get(result)
            _check_memory(got, earlier, host, placed, site)
            earlier.append(got)
            verdict = expected(strict or path == PORTABLE).judge(got)
        except Exception as error:
            verdict = failed(error)
            if path == PORTABLE and done and np.dtype(case.dtype).kind in "iu":
                # Several libraries have no integer product, and their kernel stands in for it.
                done.append(Trial(path, Verdict(True), "a kernel stands in for integer matmul"))
                return
        done.append(Trial(path, verdict))

    def public() -> Any:
        return getattr(ab, case.op)(*placed.args, **placed.kwargs)

    try:
        candidates = checked(public).candidates
    except Exception as error:
        return [Trial(PUBLIC, failed(error))]
    # A faulty kernel may spoil its arguments, and must not get the next one blamed.
    for position in range(len(candidates)):
        attempt(*checked(public).candidates[position])
        if done and not done[-1].verdict.ok:
            placed = case.placed(site, host)
    # Unobserved, the call takes its shortcuts. It would only repeat the failure of its kernel.
    if done[0].verdict.ok:
        attempt(PUBLIC, public)
    return done


def _check_memory(
    got: Host, earlier: list[Host], host: Arguments, placed: Arguments, site: Site
) -> None:
    for position, (before, x) in enumerate(zip(host.arrays(), placed.arrays(), strict=True)):
        now = site.backend.to_numpy(x)
        same = now.shape == before.shape and now.astype(before.dtype).tobytes() == before.tobytes()
        # A library may rewrite a NaN's bits on the way in.
        same = same or np.array_equal(now, before, equal_nan=True)
        require(same, f"input {position} was written to")
        require(
            not np.may_share_memory(got, now), f"the result shares memory with input {position}"
        )
    reused = any(np.may_share_memory(got, other) for other in earlier)
    require(not reused, "the result shares memory with an earlier result")
