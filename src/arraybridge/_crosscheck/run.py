"""One run of the user's function on one target, with every operation judged."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._dispatch import Call, observe
from .._targets import Place
from .._types import Array
from . import origin
from .capture import Capturer, operands
from .choice import effort, is_slow, too_slow
from .program import Program
from .report import Row
from .results import Result, flatten
from .steps import KINDS, judge


@dataclass
class Run:
    """A run that came to its end."""

    row: Row
    place: Place
    result: Result


class _TooSlow(BaseException):
    """Passes through the user's ``except Exception``."""


def run(program: Program, row: Row, place: Place, advance: Callable[[], None]) -> Run | None:
    """Fill in a target's row. Give None, and the reason in the row, if it cannot be checked."""
    capture, unread, work = Capturer(), 0, 0

    def watch(call: Call, proceed: Callable[[], Array]) -> Array:
        nonlocal unread, work
        if is_slow(row) and call.target == row.target:
            work += effort(call.op, {name: x.shape for name, x in operands(call).items()})
            if reason := too_slow(row, work=work):
                raise _TooSlow(reason)
        result, captured = capture(call, proceed)
        if captured is None:
            unread += 1
        else:
            row.add(judge(len(row.steps) + 1, captured), captured)
        advance()
        return result

    try:
        instance = program.on(place)
        capture.roots = instance.layers
        with observe(watch):
            result = flatten(instance.call())
    except _TooSlow as reason:
        row.not_checked = str(reason)
        return None
    except Exception as error:
        row.not_checked = describe(error)
        return None

    used = {step.target for step in row.steps} or {leaf.target for leaf in result.values()} - {""}
    if row.target not in used and (row.steps or not program.values):
        row.not_checked = (
            f"the work ran on {', '.join(sorted(used)) or 'no target'}; "
            "pass the arrays and layers as arguments, so that they can be moved"
        )
        row.steps, row.failures, row.nonfinite = [], [], {}
        return None
    if unread:
        row.notes.append(f"{unread} operations were traced, so they had no values to judge")
    for kind, test in KINDS.items():
        for name, leaf in result.items():
            if not leaf.discrete and np.any(test(leaf.values)):
                row.nonfinite.setdefault(kind, f"in {name}; no operation returned one")
    return Run(row, place, result)


def describe(error: BaseException, *, located: bool = True) -> str:
    """An exception in one line, with the line of the user's that it came through."""
    where = origin.location(reversed(list(traceback.walk_tb(error.__traceback__))))
    text = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
    return f"{text} (at {where})" if where and located else text
