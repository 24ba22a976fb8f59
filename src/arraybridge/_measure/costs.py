"""The arithmetic and the memory traffic that an operation needs, whoever runs it."""

import math

from .._backends.registry import is_array
from .._backends.transfer import dtype_of
from .._base.dtypes import host_dtype
from .._base.types import Array
from .._calls.operation import Call
from .._calls.shapes import unknown

_PER_VALUE = {
    "softmax": 5, "log_softmax": 5, "layer_norm": 5, "rms_norm": 3, "gelu": 8, "silu": 4, "rope": 3,
    "embedding": 0,
}  # fmt: skip
"""Operations in the plain formula for each value of the result; ``exp`` counts as one."""


def multiply_adds(call: Call, result: Array) -> int:
    """The multiply-adds in a call's matrix products."""
    if call.op == "attention":
        q, k, v = call.args
        return _scores(call, q, k) * (q.shape[-1] + v.shape[-1])
    return 0 if call.op in _PER_VALUE else _count(result.shape) * _count(call.args[0].shape[-1:])


def flops(call: Call, result: Array) -> int:
    """Floating-point operations, where a multiply-add is two."""
    if call.op == "attention":
        others = _scores(call, *call.args[:2]) * _PER_VALUE["softmax"]
    else:
        # A bias or a norm's weight takes one more for each value.
        vectors = {"linear": 2, "quantized_linear": 3, "layer_norm": 1, "rms_norm": 1}
        extra = sum(arg is not None for arg in call.args[vectors.get(call.op, len(call.args)) :])
        others = _count(result.shape) * (_PER_VALUE.get(call.op, 0) + extra)
    return 2 * multiply_adds(call, result) + others


def traffic(call: Call, result: Array) -> int:
    """Bytes, if each operand is read once and the result is written once."""
    operands = [x for x in (*call.args, *call.kwargs.values()) if is_array(x)]
    if call.op == "embedding":
        operands[1] = result  # only the chosen rows are read
    return sum(_count(x.shape) * host_dtype(dtype_of(x)).itemsize for x in (*operands, result))


def _scores(call: Call, q: Array, k: Array) -> int:
    queries, keys = _count(q.shape[-2:-1]), _count(k.shape[-2:-1])
    pairs = queries * keys
    if call.kwargs["causal"]:
        seeing = min(queries, keys)
        pairs = seeing * keys - seeing * (seeing - 1) // 2
    return _count(q.shape[:-2]) * pairs


def _count(shape: tuple[int, ...]) -> int:
    """The number of values, or 0 if it is unknown."""
    return 0 if any(map(unknown, shape)) else math.prod(shape)
