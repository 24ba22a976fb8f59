"""One run of the user's function on one target, with every operation judged."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from ..._backends.targets import Placement
from ..._calls.observers import Call, observe
from ..._trace.call_site import describe
from ..._trace.following import Followed, Follower
from ..recordings.capture import Capturer, Result
from ..recordings.functions import Functions
from ..recordings.operators import OperatorCall
from .end_result import EndResult
from .findings import KINDS, Row, judge, reference
from .functions import judge_into
from .target_selection import effort, too_slow
from .user_function import UserFunction


class Run(NamedTuple):
    """A run that came to its end."""

    row: Row
    place: Placement
    result: EndResult
    work: int
    """What its operations would cost in pure Python."""
    compiled: bool = False
    """Whether it called a function that `compile` made."""


class _TooSlow(BaseException):
    """Passes through the user's ``except Exception``."""


def run(
    function: UserFunction,
    row: Row,
    place: Placement,
    advance: Callable[[], None],
    *,
    follow: bool = True,
) -> Run | None:
    """Fill in a target's row. Give None, and the reason in the row, if it cannot be checked."""
    work, under_way = 0, ""
    own, older, lock = threading.current_thread(), threading.enumerate(), threading.Lock()

    def watch(call: Call, proceed: Callable[[], Result]) -> Result:
        nonlocal work, under_way
        thread, here = threading.current_thread(), call.target == row.target
        # A thread that was there before may be busy with something else.
        if thread is not own and (thread in older or not here):
            row.unjudged["operations ran in older threads, and were not judged"] += here
            return proceed()
        work += effort(call.operation, call.arguments)
        if here and (reason := too_slow(row, work=work)):
            raise _TooSlow(reason)
        under_way = f"step {len(row.steps) + 1}, {call.op}, raised "
        result, captured = capture(call, proceed)
        under_way = ""
        advance()
        if captured is None:
            row.unjudged["operations were traced, so they had no values to judge"] += 1
            return result
        try:
            expected = reference(captured)
        except Exception as error:
            why = f"calls of {call.op} were not judged: its reference raised {describe(error)}"
            row.unjudged[why] += 1
        else:
            with lock:
                row.add(judge(len(row.steps) + 1, captured, expected), captured)
        return result

    def take(made: OperatorCall) -> None:
        with lock:
            judge_into(row, made, len(row.steps) + 1)

    try:
        call, layers = function.on(place)
        capture = Capturer(layers)
        follower = Follower(Functions(take, lambda what: row.unjudged.update([what])), layers)
        with observe(watch, all_threads=True):
            with follower.running() if follow else nullcontext():
                returned = call(follower.call) if follow else call()
            result = EndResult(returned)
    except (Exception, _TooSlow) as error:
        if follow and Followed.__name__ in str(error):  # nothing in its code foretold this
            vars(row).update(vars(Row(row.target, row.named)))
            why = f"it refused a stand-in, with {describe(error)}"
            row.notes.append(f"it ran again, and its functions had only the drift check: {why}")
            return run(function, row, place, advance, follow=False)
        row.not_checked = str(error) if type(error) is _TooSlow else under_way + describe(error)
        return None

    used = {step.target for step in row.steps} or {leaf.target for leaf in result.values()} - {""}
    # A function with no operation may well bring its result to the host.
    plausible = function.values and not row.steps and used <= {"numpy"}
    if row.target not in used and not plausible:
        row.not_checked = (
            f"the work ran on {', '.join(sorted(used)) or 'no target'}; "
            "only arrays and layers that are passed as arguments can be moved"
        )
        row.steps, row.failures, row.nonfinite = [], [], {}
        row.functions.clear()
        return None
    if result.opaque:
        row.notes.append(f"not compared: {', '.join(result.opaque[:5])}")
    for kind, test in KINDS.items():
        for name, leaf in result.items():
            if not leaf.discrete and np.any(test(leaf.values)):
                row.nonfinite.setdefault(kind, f"in {name}; no operation returned one")
    return Run(row, place, result, work, follower.met_compiled)
