"""Judge the calls of the standard's functions, and make a recorded one again."""

import operator
from copy import deepcopy
from dataclasses import replace
from operator import attrgetter

import numpy as np

from ..._backends.targets import Placement
from ..._backends.transfer import from_host
from ..._base.dtypes import NAMES
from ..._calls.observers import unobserved
from ..._proofs import ExpectedTuple, Verdict
from ..._proofs.standard import RULES, expect_standard, size_at_most
from ..._trace.call_site import describe
from ..._trace.graph import Node, leaves
from ..recordings.format import MAX_EMPTY, STANDARD
from ..recordings.functions import OPERATORS, arguments, capture
from ..recordings.memory_layout import lay_out
from ..recordings.operators import OperatorCall
from .findings import Failure, Row


def verdict_on(call: OperatorCall) -> tuple[Verdict, int]:
    """How a call stands against its reference, and how many of its values have no bound."""
    args, kwargs = arguments(call, call.arrays)
    expected = expect_standard(call.op.removeprefix(STANDARD), args, kwargs, call.result)
    result: object = call.result[0]
    if isinstance(expected, ExpectedTuple):  # each of several results has a dtype of its own
        both = zip(expected.parts, call.result, strict=False)
        parts = [replace(part, dtype=x.dtype) for part, x in both]
        expected, result = ExpectedTuple((*parts, *expected.parts[len(parts) :])), call.result
    with np.errstate(all="ignore"):
        open_ = [np.isinf(x.bound) & ~np.isnan(x.value) for x in expected.parts if np.ndim(x.bound)]
    return expected.judge(result), sum(int(x.sum()) for x in open_)


def judge_into(row: Row, call: OperatorCall, number: int) -> bool:
    """Put the verdict on a call in a row, and say whether there was one."""
    name = call.op.removeprefix(STANDARD)
    try:
        v, unbounded = verdict_on(call)
    except Exception as error:
        why = describe(error, located=False)
        row.unjudged[f"calls of {name} at {call.location} had only the drift check: {why}"] += 1
        return False
    row.functions[name] += 1
    row.unjudged["values were not judged, since no bound holds for them"] += unbounded
    if not v.ok:
        row.evidence = row.evidence or deepcopy(call)
        shapes = {key: x.shape for key, x in call.arrays.items()}
        failure = Failure(
            call.target, name, call.location, v.reason, number, call.kernel, call.layer, shapes,
            call.result[0].dtype.name, v.index, v.got, v.expected, v.bound, v.ratio,
        )  # fmt: skip
        row.failures.append(failure)
    return True


def obstacle(call: OperatorCall) -> str:
    """Why a call from a file must not be judged or run, or ``""``."""
    name = call.op.removeprefix(STANDARD)
    if name not in RULES:
        return "it is not a function of the standard that this release can judge"
    try:
        args, kwargs = arguments(call, call.arrays)
        size = size_at_most(name, args, kwargs)
    except Exception as error:
        return f"its arguments do not fit it: {describe(error, located=False)}"
    if sum(isinstance(x, np.ndarray) for x in leaves((args, kwargs))) != len(call.arrays):
        return "its arguments do not fit it: they must use each array once"
    held = sum(x.size for x in (*call.arrays.values(), *call.result))
    return "" if size <= max(MAX_EMPTY, 16 * held) else "its result is far too small"


def _rerun(recorded: OperatorCall, place: Placement) -> OperatorCall:
    """Make a call that has no `obstacle` on a target. It raises if the target cannot."""
    name, xp = recorded.op.removeprefix(STANDARD), place.library.xp
    arrays = {key: lay_out(x, recorded.layouts[key], place) for key, x in recorded.arrays.items()}
    args, kwargs = arguments(recorded, arrays)
    if (dtype := recorded.settings.get("dtype")) in NAMES:
        wanted = place.dtypes[place.dtype_name(str(dtype))]
        args, kwargs = (
            ((*args, wanted), kwargs) if name == "astype" else (args, kwargs | {"dtype": wanted})
        )
    if not arrays:
        kwargs["device"] = place.device
    how = recorded.kernel if OPERATORS.get(recorded.kernel) == name else ""
    how = how or {"getitem": "__getitem__", "setitem": "__setitem__"}.get(name, "")
    if name == "setitem":
        args = from_host(np.zeros_like(recorded.result[0]), place, copy=True), ..., args[0]
    function = getattr(operator, how) if how else attrgetter(name)(xp)
    node = Node(
        how or name, function, args, kwargs, location=recorded.location, layer=recorded.layer
    )
    with unobserved(), np.errstate(all="ignore"):
        _, call = capture(name, node, lambda: function(*args, **kwargs))
    if not isinstance(call, OperatorCall):
        raise TypeError(call or "it gave no array")
    return call


def replay_function(
    able: list[tuple[Row, Placement]], number: int, call: OperatorCall, recorded: Row
) -> str:
    """Judge a recorded call, and rerun it on each target. Give the reason if it is not checked."""
    if why := obstacle(call):
        return why
    if judge_into(recorded, call, number):
        for row, place in able:
            try:
                judge_into(row, _rerun(call, place), number)
            except Exception as error:  # as where a target lacks the function, or a dtype
                name, why = call.op.removeprefix(STANDARD), describe(error, located=False)
                row.unjudged[f"calls of {name} did not run: {why}"] += 1
    return ""
