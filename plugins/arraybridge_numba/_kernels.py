"""The kernels that the front end sees. They leave small arrays to the library itself.

Importing Numba takes longer than thousands of small calls, so a toy program should never pay for
it. A language model's decoding step has few values too, but it has wide rows, and those count.
"""

from collections.abc import Callable
from typing import Any

from ._library import Array, Library

Kernel = Callable[..., Any]

LARGE = 8192
"""From this many values, any row operation runs here."""
WIDE_ROW, WIDE_ACTIVATION, WIDE_HEAD = 512, 1024, 64
"""From these widths, so does a single row of a norm or an activation, and a few heads."""
LARGE_WEIGHT = 1 << 15
LARGE_PRODUCT = 1 << 20
"""Multiplications from which a product runs here even if its weight is small."""
_WRITE = 16
"""Writing a result with its bias costs a library about as much as this many multiplications."""


def kernels(library: Library, target: str) -> dict[str, Kernel]:
    """A library's kernels. Each can also prepare a kind of call, for the front end to repeat."""
    table = _by_size(library.run, library.size)
    for (kernel, thresholds), prepare in zip(
        table.items(), _by_size(library.prepare, library.size), strict=True
    ):
        vars(kernel).update(thresholds=thresholds, targets={target}, prepare=prepare)
    found = {kernel.__name__: kernel for kernel in table}
    vars(found["linear"]).update(narrow_weights={target})
    return found


def _by_size(run: Kernel, size: Callable[[Array], int]) -> dict[Kernel, tuple[int, ...]]:
    """Functions that pass large calls to ``run(op, options, *operands)``, and their thresholds."""

    def softmax(x: Array, axis: Any, *, where: Array) -> Array:
        return NotImplemented if size(x) < LARGE else run("softmax", (axis, False), x, where)

    def log_softmax(x: Array, axis: Any, *, where: Array) -> Array:
        return NotImplemented if size(x) < LARGE else run("softmax", (axis, True), x, where)

    def layer_norm(x: Array, weight: Array, bias: Array, *, eps: float) -> Array:
        if x.shape[-1] < WIDE_ROW and size(x) < LARGE:
            return NotImplemented
        return run("layer_norm", (eps,), x, weight, bias)

    def rms_norm(x: Array, weight: Array, *, eps: float) -> Array:
        if x.shape[-1] < WIDE_ROW and size(x) < LARGE:
            return NotImplemented
        return run("rms_norm", (eps,), x, weight)

    def gelu(x: Array, *, approximate: bool) -> Array:
        if size(x) < LARGE and (x.ndim < 2 or x.shape[-1] < WIDE_ACTIVATION):
            return NotImplemented
        return run("gelu", (approximate,), x)

    def silu(x: Array) -> Array:
        if size(x) < LARGE and (x.ndim < 2 or x.shape[-1] < WIDE_ACTIVATION):
            return NotImplemented
        return run("silu", (), x)

    def rope(x: Array, positions: Array, *, base: float, interleaved: bool) -> Array:
        if size(x) < (LARGE if x.shape[-1] < WIDE_HEAD else 3 * WIDE_HEAD):
            return NotImplemented
        return run("rope", (base, interleaved), x, positions)

    def attention(
        q: Array, k: Array, v: Array, *, mask: Array, causal: bool, scale: float
    ) -> Array:
        if (q.shape[-1] < WIDE_HEAD or size(q) < WIDE_ROW) and size(q) + size(k) < LARGE:
            return NotImplemented
        return run("attention", (causal, scale), q, k, v, mask)

    def linear(x: Array, weight: Array, bias: Array) -> Array:
        inputs, outputs = weight.shape
        work = size(x) // inputs * outputs * (inputs + _WRITE)
        if inputs * outputs < LARGE_WEIGHT and work < LARGE_PRODUCT:
            return NotImplemented
        return run("linear", (), x, weight, bias)

    def matmul(a: Array, b: Array) -> Array:
        if size(b) < LARGE_WEIGHT and size(a) * (b.shape[-1] if b.ndim > 1 else 1) < LARGE_PRODUCT:
            return NotImplemented
        return run("matmul", (), a, b)

    def quantized_linear(x: Array, codes: Array, scales: Array, bias: Array) -> Array:
        if size(codes) < LARGE and size(x) * codes.shape[0] < LARGE_PRODUCT:
            return NotImplemented
        return run("quantized_linear", (), x, codes, scales, bias)

    return {
        softmax: (LARGE,),
        log_softmax: (LARGE,),
        layer_norm: (WIDE_ROW, LARGE),
        rms_norm: (WIDE_ROW, LARGE),
        gelu: (LARGE,),
        silu: (LARGE,),
        rope: (3 * WIDE_HEAD, LARGE),
        attention: (WIDE_ROW, LARGE),
        linear: (LARGE_WEIGHT,),
        matmul: (LARGE_WEIGHT,),
        quantized_linear: (LARGE, 2 * LARGE),
    }
