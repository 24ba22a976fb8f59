"""Each operation that has a kernel here, and how large a call must be to run on it.

Importing Numba takes longer than thousands of small calls, so a toy program should never pay for
it. A language model's decoding step has few values too, but it has wide rows, and those count.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ._library import Shaped

LARGE = 8192
"""From this many values, any row operation runs here."""
WIDE_ROW, WIDE_ACTIVATION, WIDE_HEAD = 512, 1024, 64
"""From these widths, so does a single row of a norm or an activation, and a few heads."""
LARGE_IMAGE = 512
"""From this many values, so does an operation on images, whose portable body makes many calls."""
FEW_SCORES = 64
"""From as many as one token has for its experts, `top_k` and `cross_entropy` run here."""
LARGE_LOOK_UP = 1 << 15
"""From this many values in its result, `embedding` runs here. Below, a library's own is as fast."""
LARGE_WEIGHT = 1 << 15
"""Weights from which even one row's product runs here."""
LARGE_PRODUCT = 1 << 20
"""Multiplications from which a product runs here even if its weight is small."""
_WRITE = 16
"""Writing a result with its bias costs a library about as much as this many multiplications."""

Sizes = tuple[int, ...]


class Entry(NamedTuple):
    is_large: Callable[..., bool]
    """Has the kernel's signature. So does the planner, after the plan, with layouts for arrays."""
    module: str
    """The file in ``_ops`` that holds ``plan_<operation>``."""
    thresholds: tuple[int, ...]
    narrow_weights: bool
    product: bool
    """Whether torch's autocast would compute it in half precision, as its user then expects."""
    elementwise: bool
    """Whether torch's own result would follow its input's order in memory, as ours does."""


ENTRIES: dict[str, Entry] = {}


def _entry(
    module: str,
    *thresholds: int,
    narrow_weights: bool = False,
    product: bool = False,
    elementwise: bool = False,
) -> Callable[[Callable[..., bool]], None]:
    def add(is_large: Callable[..., bool]) -> None:
        entry = Entry(is_large, module, thresholds, narrow_weights, product, elementwise)
        ENTRIES[is_large.__name__] = entry

    return add


def _size(x: Shaped) -> int:
    return math.prod(x.shape)


@_entry("softmax", LARGE)
def softmax(x: Shaped, axis: int | tuple[int, ...], *, where: Shaped | None) -> bool:
    return _size(x) >= LARGE


@_entry("softmax", LARGE)
def log_softmax(x: Shaped, axis: int | tuple[int, ...], *, where: Shaped | None) -> bool:
    return _size(x) >= LARGE


@_entry("norms", WIDE_ROW, LARGE)
def layer_norm(x: Shaped, weight: Shaped | None, bias: Shaped | None, *, eps: float) -> bool:
    return x.shape[-1] >= WIDE_ROW or _size(x) >= LARGE


@_entry("norms", WIDE_ROW, LARGE)
def rms_norm(x: Shaped, weight: Shaped | None, *, eps: float) -> bool:
    return x.shape[-1] >= WIDE_ROW or _size(x) >= LARGE


@_entry("activations", LARGE, elementwise=True)
def gelu(x: Shaped, *, approximate: bool) -> bool:
    return _size(x) >= LARGE or (len(x.shape) > 1 and x.shape[-1] >= WIDE_ACTIVATION)


@_entry("activations", LARGE, elementwise=True)
def silu(x: Shaped) -> bool:
    return _size(x) >= LARGE or (len(x.shape) > 1 and x.shape[-1] >= WIDE_ACTIVATION)


@_entry("activations", LARGE, elementwise=True)
def sigmoid(x: Shaped) -> bool:
    return _size(x) >= LARGE or (len(x.shape) > 1 and x.shape[-1] >= WIDE_ACTIVATION)


@_entry("activations", LARGE, elementwise=True)
def relu(x: Shaped) -> bool:
    return _size(x) >= LARGE or (len(x.shape) > 1 and x.shape[-1] >= WIDE_ACTIVATION)


@_entry("batch_norm", LARGE_IMAGE, elementwise=True)
def batch_norm(
    x: Shaped,
    mean: Shaped,
    variance: Shaped,
    weight: Shaped | None,
    bias: Shaped | None,
    *,
    eps: float,
) -> bool:
    return _size(x) >= LARGE_IMAGE


@_entry("norms", LARGE_IMAGE)
def group_norm(
    x: Shaped, groups: int, weight: Shaped | None, bias: Shaped | None, *, eps: float
) -> bool:
    return _size(x) >= LARGE_IMAGE


@_entry("pools", LARGE_IMAGE)
def max_pool(x: Shaped, size: Sizes, *, stride: Sizes, padding: Sizes) -> bool:
    return _size(x) >= LARGE_IMAGE


@_entry("pools", LARGE_IMAGE)
def avg_pool(x: Shaped, size: Sizes, *, stride: Sizes, padding: Sizes) -> bool:
    return _size(x) >= LARGE_IMAGE


@_entry("conv", LARGE_IMAGE, narrow_weights=True, product=True)
def conv(
    x: Shaped,
    weight: Shaped,
    bias: Shaped | None,
    *,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> bool:
    return _size(x) >= LARGE_IMAGE or _size(weight) * math.prod(x.shape[2:]) >= LARGE_WEIGHT


@_entry("rope", 3 * WIDE_HEAD, LARGE)
def rope(
    x: Shaped,
    positions: Shaped,
    *,
    base: float,
    interleaved: bool,
    frequencies: Shaped | None = None,
) -> bool:
    return _size(x) >= (LARGE if x.shape[-1] < WIDE_HEAD else 3 * WIDE_HEAD)


@_entry("attention", WIDE_ROW, LARGE, product=True)
def attention(
    q: Shaped, k: Shaped, v: Shaped, *, mask: Shaped | None, causal: bool, scale: float,
    bias: Shaped | None = None, window: int | None = None, softcap: float | None = None,
) -> bool:  # fmt: skip
    return (q.shape[-1] >= WIDE_HEAD and _size(q) >= WIDE_ROW) or _size(q) + _size(k) >= LARGE


@_entry("embedding", LARGE_LOOK_UP)
def embedding(ids: Shaped, table: Shaped) -> bool:
    return _size(ids) * table.shape[-1] >= LARGE_LOOK_UP


@_entry("attention", WIDE_ROW, LARGE, product=True)
def cached_attention(
    q: Shaped, keys: Shaped, values: Shaped, stop: Shaped, *, mask: Shaped | None,
    bias: Shaped | None, scale: float, window: int | None, softcap: float | None,
) -> bool:  # fmt: skip
    return ENTRIES["attention"].is_large(q, keys, values, mask=mask, causal=True, scale=scale)


@_entry("products", LARGE_WEIGHT, narrow_weights=True, product=True)
def linear(x: Shaped, weight: Shaped, bias: Shaped | None) -> bool:
    inputs, outputs = weight.shape
    work = math.prod(x.shape[:-1]) * outputs * (inputs + _WRITE)
    return inputs * outputs >= LARGE_WEIGHT or work >= LARGE_PRODUCT


@_entry("products", LARGE_WEIGHT, product=True)
def matmul(a: Shaped, b: Shaped) -> bool:
    columns = b.shape[-1] if len(b.shape) > 1 else 1
    return _size(b) >= LARGE_WEIGHT or _size(a) * columns >= LARGE_PRODUCT


@_entry("experts", WIDE_ROW, narrow_weights=True, product=True)
def expert_linear(x: Shaped, weights: Shaped, experts: Shaped) -> bool:
    return _size(x) + _size(weights) >= WIDE_ROW


@_entry("top_k", FEW_SCORES)
def top_k(x: Shaped, k: int) -> bool:
    return _size(x) >= FEW_SCORES


@_entry("cross_entropy", FEW_SCORES)
def cross_entropy(logits: Shaped, labels: Shaped, *, where: Shaped | None) -> bool:
    return _size(logits) >= FEW_SCORES


@_entry("products", LARGE, 2 * LARGE, product=True)
def quantized_linear(x: Shaped, codes: Shaped, scales: Shaped, bias: Shaped | None) -> bool:
    return _size(codes) >= LARGE or _size(x) * codes.shape[0] >= LARGE_PRODUCT
