"""The right answer to one call of a torch operator, with a bound for each value."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._ops import OpOverload

from arraybridge.testing import Expected, OperatorCall, Precision, estimate, growth

from . import calls, halves, ours, ties
from .arithmetic import Arithmetic, ball_of, is_direct, tensor_of
from .balls import Ball, Roundings, size
from .calls import Named, name_of
from .formulas import FORMULAS
from .tensors import DTYPES, Host, is_float, rounding, tensor, widened

OWN_KERNEL = "judged against torch's own float64 kernel, which may share a fault"
_CPU = torch.device("cpu")
_NOT_UNIQUE = (
    "linalg_eig", "_linalg_eigh", "_linalg_svd", "linalg_lstsq", "linalg_ldl_factor_ex",
    "linalg_eigvals", "_linalg_eigvals",
)  # fmt: skip
_SCRATCH = {"_ctc_loss": 1, "log_sigmoid_forward": 1, "cudnn_batch_norm": 3,
    "_embedding_bag": 1, "_embedding_bag_forward_only": 1}  # fmt: skip
"""After so many results come those that only the kernel's own backward step can read."""


class Reference(NamedTuple):
    parts: list[Expected | None]
    """One for each result, or None where there is nothing to judge."""
    caveat: str = ""
    nan_is_sure: bool = True
    """A formula may reach NaN or infinity on the way, where the kernel's own course does not."""


def _with_arrays(call: OperatorCall, arrays: dict[str, Any]) -> Named:
    named = calls.decode(call, lambda name, *_: arrays[name], _CPU)
    return {name: x for name, x in named.items() if name != "pin_memory"}


def _roundings(call: OperatorCall) -> Roundings:
    floats = [x for x in call.result if is_float(x)][:1]
    floats = floats or sorted(filter(is_float, call.arrays.values()), key=lambda x: -x.ndim)[:1]
    dtype = floats[0].dtype if floats else np.dtype(np.float32)
    half = rounding(dtype) if dtype.itemsize == 2 else 0.0
    # In float64 the reference rounds as much as the kernel does.
    u = 4 * rounding(dtype) if Precision(dtype).double else rounding(np.dtype(np.float32))
    return Roundings(u, half, dtype)


def reference(func: OpOverload, call: OperatorCall) -> Reference:
    name, r = name_of(func), _roundings(call)
    if name in _NOT_UNIQUE:
        raise NotImplementedError("it has more than one right result")
    named = calls.with_defaults(func, _with_arrays(call, call.arrays))
    first = ours.first_result(func.__name__, named)
    try:
        found = Reference([first]) if first and len(call.result) == 1 else _derived(func, call, r)
    except Exception as error:
        # torch's formulas do not cover every case. What ours refuse must not reach a kernel.
        own = is_direct(func) or name in FORMULAS or isinstance(error, IndexError | MemoryError)
        if own and not isinstance(error, NotImplementedError):
            raise
        found = _estimated(func, call, r)
    parts = [first or found.parts[0], *found.parts[1 : _SCRATCH.get(name)]]
    if r.half and call.target == "torch:cpu":
        halves.allow(name, named, parts, r)
    if len(parts) == len(call.result) and all(parts):
        values = ties.settle(name, named, [x.value for x in parts if x], list(call.result))
        parts = [x and replace(x, value=value) for x, value in zip(parts, values, strict=True)]
    return found._replace(parts=parts)


def _expected(due: Ball, got: Host, outside: bool) -> Expected:
    if due.value.shape != got.shape and due.value.size == got.size and got.size <= 1:
        due = due.moved(lambda v: v.reshape(got.shape))
    if not is_float(got):
        unsure = 0.0 if due.radius is None else np.where(due.radius > 0, np.inf, 0)
        return Expected(due.value.astype(got.dtype), np.asarray(unsure), got.dtype)
    value = due.value.astype(complex if got.dtype.kind == "c" else float, copy=False)
    return Precision(got.dtype).expected(value, due.error, outside=outside)


def _derived(func: OpOverload, call: OperatorCall, r: Roundings) -> Reference:
    if any(x.dtype.kind == "c" for x in (*call.arrays.values(), *call.result)):
        raise NotImplementedError("the rules are for real numbers")
    name, direct = name_of(func), is_direct(func)
    # A fused kernel takes another course than the formula, and may round on the way.
    loose = not direct and any(map(is_float, call.result))
    slack = loose * (4 * r.u + r.half * (name not in FORMULAS))
    named = _with_arrays(
        call, {k: tensor_of(Ball(widened(x)).rounded(slack)) for k, x in call.arrays.items()}
    )
    if name == "native_dropout":
        named["mask"] = tensor(call.result[1])
    arithmetic = Arithmetic(r._replace(u=r.u * (1 + loose)))
    results = ball_of(calls.outputs(func, named, arithmetic.step(func, named))[: len(call.result)])
    if arithmetic.used_torch:
        _require_narrower(call)
    huge = not direct and any(
        np.any(size(x) > np.float32(1e15)) for x in call.arrays.values() if is_float(x)
    )
    parts: list[Expected | None] = []
    for i, (due, got) in enumerate(zip(results, call.result, strict=False)):
        due = due if isinstance(due, Ball | None) else Ball(np.asarray(due))
        if due is None or (not got.size and (i or len(results) > 1)) or (i and not due.value.size):
            parts.append(None)
            continue
        if i and due.value.size == got.size:  # devices differ in the shapes of saved statistics
            due = due.moved(lambda v, shape=got.shape: v.reshape(shape))  # type: ignore[misc]
        parts.append(_expected(due.rounded(loose * r.half), got, huge))
    return Reference(parts, OWN_KERNEL * arithmetic.used_torch, direct)


def _require_narrower(call: OperatorCall) -> None:
    """Running the very same kernel again could not fail."""
    floats = filter(is_float, (*call.arrays.values(), *call.result))
    if call.target == "torch:cpu" and all(Precision(x.dtype).double for x in floats):
        raise NotImplementedError("the only reference is the same kernel")


def _estimated(func: OpOverload, call: OperatorCall, r: Roundings) -> Reference:
    """torch's own kernel in float64, with a bound from how far noise in the inputs moves it."""
    _require_narrower(call)

    def function(*arrays: Host) -> tuple[Host, ...]:
        tensors = {k: tensor(widened(x)) for k, x in zip(call.arrays, arrays, strict=False)}
        named = _with_arrays(call, tensors)
        for key, x in named.items():
            if isinstance(x, torch.dtype) and x in DTYPES:
                named[key] = tensor(widened(np.zeros(0, DTYPES[x]))).dtype
        outputs = calls.outputs(func, named, calls.invoke(func, named))
        return tuple(widened(calls.on_host(x)) for x in outputs)

    wide = Precision(np.dtype(np.float64 if Precision(r.dtype).double else np.float32))
    wide.u = r.half / 2 or wide.u
    arrays = list(call.arrays.values()) or [np.zeros(())]
    estimates = estimate(function, None, wide, arrays, {}).parts
    longest = max(max(x.shape, default=1) for x in arrays)
    parts: list[Expected | None] = []
    for due, got in zip(estimates, call.result, strict=True):
        error = due.bound
        if is_float(due.value):
            # A transform or a factorization spreads its errors over the whole result.
            error = error + 16 * wide.u * np.max(size(due.value), initial=0)
            # The estimate allows for long sums, but those are not in half precision.
            error = error * (8 / (32 + growth(longest)) if r.half else 1)
        skip = not got.size and len(call.result) > 1
        parts.append(
            None if skip else _expected(Ball(due.value, error), got, bool(np.any(due.outside)))
        )
    return Reference(parts, OWN_KERNEL, False)
