"""One run of the user's function on one target, with every operation judged."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._backends.targets import Placement
from ..._base.types import Array
from ..._calls.observers import Call, observe
from ..recordings.call_site import describe
from ..recordings.capture import Capturer, operands
from .end_result import EndResult
from .findings import KINDS, Row, judge
from .target_selection import effort, is_slow, too_slow
from .user_function import UserFunction


@dataclass
class Run:
    """A run that came to its end."""

    row: Row
    place: Placement
    result: EndResult


class _TooSlow(BaseException):
    """Passes through the user's ``except Exception``."""


def run(
    function: UserFunction, row: Row, place: Placement, advance: Callable[[], None]
) -> Run | None:
    """Fill in a target's row. Give None, and the reason in the row, if it cannot be checked."""
    unread, foreign, work, under_way = 0, 0, 0, ""
    own, older, lock = threading.current_thread(), threading.enumerate(), threading.Lock()

    def watch(call: Call, proceed: Callable[[], Array]) -> Array:
        nonlocal unread, foreign, work, under_way
        thread = threading.current_thread()
        # A thread that was there before may be busy with something else.
        if thread is not own and (thread in older or call.target != row.target):
            foreign += call.target == row.target
            return proceed()
        if is_slow(row) and call.target == row.target:
            work += effort(call.op, {name: x.shape for name, x in operands(call).items()})
            if reason := too_slow(row, work=work):
                raise _TooSlow(reason)
        under_way = f"step {len(row.steps) + 1}, {call.op}, raised "
        result, captured = capture(call, proceed)
        under_way = ""
        with lock:
            if captured is None:
                unread += 1
            else:
                row.add(judge(len(row.steps) + 1, captured), captured)
        advance()
        return result

    try:
        copy = function.on(place)
        capture = Capturer(copy.layers)
        with observe(watch, all_threads=True):
            result = EndResult(copy.call())
    except _TooSlow as reason:
        row.not_checked = str(reason)
        return None
    except Exception as error:
        row.not_checked = under_way + describe(error)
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
        return None
    if unread:
        row.notes.append(f"{unread} operations were traced, so they had no values to judge")
    if foreign:
        row.notes.append(f"{foreign} operations ran in older threads, and were not judged")
    if result.opaque:
        row.notes.append(f"not compared: {', '.join(result.opaque[:5])}")
    for kind, test in KINDS.items():
        for name, leaf in result.items():
            if not leaf.discrete and np.any(test(leaf.values)):
                row.nonfinite.setdefault(kind, f"in {name}; no operation returned one")
    return Run(row, place, result)
