"""Each operation's call at a size ``n``."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import arraybridge as ab

Draw = Callable[..., Any]
"""Gets a shape, and gives a random array on the target."""


class Shape(NamedTuple):
    """How an operation's call grows."""

    inputs: str
    power: int
    """The work is proportional to this power of ``n``."""
    build: Callable[[Draw, int], Callable[[], Any]]


def _steps(n: int, beside: Any) -> Any:
    return ab.to(np.arange(n, dtype=np.int32), ab.target_of(beside))


def _rows(operation: Callable[..., Any], vectors: int = 0) -> Shape:
    return Shape("n x n", 2, lambda d, n: partial(operation, d(n, n), *map(d, [n] * vectors)))


def _embedding(d: Draw, n: int) -> Callable[[], Any]:
    table = d(n, n)
    return partial(ab.embedding, _steps(n, table), table)


def _rope(d: Draw, n: int) -> Callable[[], Any]:
    x = d(8, n, 64)
    return partial(ab.rope, x, _steps(n, x))


def _quantized(d: Draw, n: int) -> Callable[[], Any]:
    return partial(ab.quantize(ab.Linear.from_weights(d(n, n), layout="out_in")), d(1, n))


SHAPES = {
    "matmul": Shape("n x n by n x n", 3, lambda d, n: partial(ab.matmul, d(n, n), d(n, n))),
    "linear": Shape("n x n by n x n", 3, lambda d, n: partial(ab.linear, d(n, n), d(n, n), d(n))),
    "quantized_linear": Shape("one row by n x n in 8 bits", 2, _quantized),
    "softmax": _rows(ab.softmax),
    "log_softmax": _rows(ab.log_softmax),
    "layer_norm": _rows(ab.layer_norm, 2),
    "rms_norm": _rows(ab.rms_norm, 1),
    "gelu": _rows(ab.gelu),
    "silu": _rows(ab.silu),
    "embedding": Shape("n rows of width n", 2, _embedding),
    "rope": Shape("8 heads of n x 64", 1, _rope),
    "attention": Shape(
        "one head of n x 64, causal",
        2,
        lambda d, n: partial(ab.attention, d(1, n, 64), d(1, n, 64), d(1, n, 64), causal=True),
    ),
}


def prepare(op: str, n: int, target: str, dtype: str) -> Callable[[], Any]:
    """Put the inputs on a target, and return a function that makes the call and waits for it."""
    rng = np.random.default_rng(0)
    run = SHAPES[op].build(
        lambda *shape: ab.to(rng.random(shape, np.float32) - 0.5, target, dtype=dtype), n
    )
    finish = ab.backend_of(target).finish
    return lambda: finish(run())
