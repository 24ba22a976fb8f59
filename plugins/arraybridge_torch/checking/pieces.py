"""Split a large call into the same operator on parts, which saves memory and stays in cache."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tag
from torch._ops import OpOverload

from arraybridge.testing import OperatorCall

from .calls import name_of

_PIECE = 1 << 17
"""About so many results are judged at a time."""
_COPIES = ("clone", "_to_copy", "copy", "fill", "zero", "zeros_like", "ones_like", "masked_fill")


def pieces(func: OpOverload, call: OperatorCall) -> Iterator[tuple[Any, OperatorCall]]:
    """Each piece, with the index of its first result."""
    result, name = call.result[0], name_of(func)
    if result.size <= _PIECE or len(call.result) > 1:
        yield 0, call
    elif name == "embedding_dense_backward" and len(result) == call.settings["num_weights"]:
        yield from _of_a_table(call)
    elif plan := _plan(func, call):
        axis, cut = plan
        step = max(_PIECE * result.shape[axis] // result.size, 64 if "mm" in name else 1)
        for start in range(0, result.shape[axis], step):
            part = slice(start, start + step)
            arrays = {k: _slice(call.arrays[k], own, part) for k, own in cut.items()}
            piece = replace(call, arrays=call.arrays | arrays, result=(_slice(result, axis, part),))
            yield np.eye(result.ndim, dtype=int)[axis] * start, piece
    else:
        yield 0, call


def _slice(x: np.ndarray, axis: int, part: slice) -> np.ndarray:
    return x[(slice(None),) * (axis % x.ndim) + (part,)]


def _plan(func: OpOverload, call: OperatorCall) -> tuple[int, dict[str, int]] | None:
    """The result's axis to cut, and that of each operand which follows it."""
    shape, name, arrays = list(call.result[0].shape), name_of(func), call.arrays
    if name == "nll_loss_backward" and len(shape) == 2:
        axis, cut = 0, {k: 0 for k in ("grad_output", "self", "target") if arrays[k].ndim}
    else:
        if "softmax" in name and isinstance(dim := call.settings.get("dim"), int):
            shape[dim] = 0
        elif not (Tag.pointwise in func.tags or name in (*_COPIES, "mm", "addmm", "bmm")):
            return None
        axis = int(np.argmax(shape)) - len(shape)
        left = "mat1" if name == "addmm" else "self"
        whole = {-1: left, -2: "mat2"}.get(axis) if "mat2" in arrays else None
        cut = {k: axis for k, x in arrays.items() if k != whole and x.ndim >= -axis}
        cut = {k: axis for k in cut if arrays[k].shape[axis] > 1}
    fits = cut and all(arrays[k].shape[own] == shape[axis] for k, own in cut.items())
    return (axis, cut) if fits else None


def _of_a_table(call: OperatorCall) -> Iterator[tuple[Any, OperatorCall]]:
    """Some rows of an embedding's gradient at a time, with the ids that reach them."""
    (result,), ids = call.result, call.arrays["indices"].reshape(-1)
    grad, step = call.arrays["grad_output"].reshape(len(ids), -1), _PIECE // result.shape[1] + 1
    padding: Any = call.settings["padding_idx"]
    for start in range(0, len(result), step):
        rows = result[start : start + step]
        mine = (start <= ids) & (ids < start + len(rows))
        arrays = {"grad_output": grad[mine], "indices": ids[mine] - start}
        settings = call.settings | {"num_weights": len(rows), "padding_idx": padding - start}
        yield (start, 0), replace(call, arrays=arrays, settings=settings, result=(rows,))
