"""Compare a call with its reference, a piece at a time where it is large."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._ops import OpOverload

from arraybridge.testing import Judgement, OperatorCall, Verdict

from . import calls
from .arithmetic import functional
from .calls import name_of
from .pieces import pieces
from .reference import reference
from .tensors import DTYPES, undisturbed


class Finding(NamedTuple):
    judgement: Judgement
    result: int
    """Which of the results holds the worst value."""


def judge(call: OperatorCall) -> Judgement:
    return examine(call).judgement


def examine(call: OperatorCall) -> Finding:
    func = calls.lookup(call.op)
    assert func is not None
    worst, position, unbounded, caveat = Verdict(True), 0, 0, ""
    with undisturbed(), warnings.catch_warnings(action="ignore"):
        for first, pure, single in _simple_calls(func, call):
            for start, piece in pieces(pure, single):
                found = reference(pure, piece)
                caveat = caveat or found.caveat
                for i, (due, got) in enumerate(zip(found.parts, piece.result, strict=False)):
                    if due is None:
                        continue
                    if not found.nan_is_sure and due.value.shape == got.shape:
                        same = (got == due.value) | (np.isnan(got) & np.isnan(due.value))
                        lost = ~(np.isfinite(due.value) | same)
                        value, bound = (
                            np.where(lost, 0, due.value),
                            np.where(lost, np.inf, due.bound),
                        )
                        due = replace(due, value=value.astype(due.value.dtype), bound=bound)
                    unbounded += int(np.count_nonzero(np.isinf(due.bound)))
                    if (verdict := due.judge(got)).ratio > worst.ratio:
                        worst, position = _shifted(verdict, start), first + i
            if reason := _wrong_dtype(pure, single, pure is func):
                worst, position = Verdict(False, math.inf, reason=reason), first
    if position and not worst.ok:
        worst = replace(worst, reason=f"result {position}: {worst.reason}")
    return Finding(Judgement(worst, unbounded, caveat), position)


def _simple_calls(
    func: OpOverload, call: OperatorCall
) -> Iterator[tuple[int, OpOverload, OperatorCall]]:
    """Calls that write nothing and take no list of operands, with their first result's number."""
    pure = functional(func) if func._schema.is_mutable else None
    if pure and len(calls.written_names(func)) == len(pure._schema.returns):
        func = pure
    settings = {name: x for name, x in call.settings.items() if name in calls.parameters(func)}
    call = replace(call, settings=settings)
    if not name_of(func).startswith("_foreach_"):
        yield 0, func, _pruned(call)
        return
    for i, result in enumerate(call.result):
        own = {name: x[i] if isinstance(x, list) else x for name, x in settings.items()}
        single = _pruned(replace(call, settings=own, result=(result,)))
        each, names = _element_of(func, single)
        yield i, each, replace(single, settings=dict(zip(names, own.values(), strict=True)))


def _element_of(func: OpOverload, call: OperatorCall) -> tuple[OpOverload, list[str]]:
    """The operator that a ``_foreach_`` one applies, and its names for the arguments."""
    name = name_of(func).removeprefix("_foreach_")
    packet = getattr(torch.ops.aten, {"norm": "linalg_vector_norm"}.get(name, name))
    tensors = [isinstance(x, dict) and "tensor" in x for x in call.settings.values()]
    for overload in packet.overloads():
        each = getattr(packet, overload)
        parameters = list(calls.parameters(each).values())[: len(tensors)]
        if [isinstance(p.type, torch.TensorType) for p in parameters] == tensors:
            names = [p.name for p in parameters]
            return each, ["dtype" if n == "dim" else n for n in names]
    raise NotImplementedError("no single operator does the same")


def _pruned(call: OperatorCall) -> OperatorCall:
    used: list[str] = []
    calls.decode(call, lambda name, *_: used.append(name), None)
    return replace(call, arrays={name: call.arrays[name] for name in used})


def _wrong_dtype(func: OpOverload, call: OperatorCall, returned: bool) -> str:
    """A result in less precision than is due would otherwise set its own bound."""
    got = call.result[0].dtype
    narrower = all(x.itemsize > got.itemsize for x in call.arrays.values())
    if not (returned and call.arrays and narrower and got.kind in "fV"):
        return ""
    try:
        due = DTYPES[calls.tensors_in(calls.invoke(func, calls.outline(call)))[0].dtype]
    except Exception:  # not every operator runs without values
        return ""
    return f"the result has dtype {got.name}, not {due.name}" if due.itemsize > got.itemsize else ""


def _shifted(verdict: Verdict, start: Any) -> Verdict:
    if not verdict.index:
        return verdict
    index = np.add(verdict.index, start).tolist()
    reason = verdict.reason.replace(str(list(verdict.index)), str(index), 1)
    return replace(verdict, index=tuple(index), reason=reason)
