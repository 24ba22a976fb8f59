"""One run of the user's function on one target, with every operation judged."""

import sysconfig
import traceback
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._backends.targets import Placement
from ..._base.types import Array
from ..._calls.operation import Call, observe
from . import origin
from .capture import Capturer, operands
from .choice import effort, is_slow, too_slow
from .program import Program
from .report import Row
from .results import Result, flatten
from .steps import KINDS, judge

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


@dataclass
class Run:
    """A run that came to its end."""

    row: Row
    place: Placement
    result: Result


class _TooSlow(BaseException):
    """Passes through the user's ``except Exception``."""


def run(program: Program, row: Row, place: Placement, advance: Callable[[], None]) -> Run | None:
    """Fill in a target's row. Give None, and the reason in the row, if it cannot be checked."""
    capture, unread, work, under_way = Capturer(), 0, 0, ""

    def watch(call: Call, proceed: Callable[[], Array]) -> Array:
        nonlocal unread, work, under_way
        if is_slow(row) and call.target == row.target:
            work += effort(call.op, {name: x.shape for name, x in operands(call).items()})
            if reason := too_slow(row, work=work):
                raise _TooSlow(reason)
        under_way = f"step {len(row.steps) + 1}, {call.op}, raised "
        result, captured = capture(call, proceed)
        under_way = ""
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
        row.not_checked = under_way + describe(error)
        return None

    used = {step.target for step in row.steps} or {leaf.target for leaf in result.values()} - {""}
    # A function with no operation may well bring its result to the host.
    plausible = program.values and not row.steps and used <= {"numpy"}
    if row.target not in used and not plausible:
        row.not_checked = (
            f"the work ran on {', '.join(sorted(used)) or 'no target'}; "
            "only arrays and layers that are passed as arguments can be moved"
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
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    where = origin.location(f for f in frames if not f[0].f_code.co_filename.startswith(_INSTALLED))
    text = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
    return f"{text} (at {where})" if where and located else text
