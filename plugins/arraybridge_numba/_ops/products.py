"""linear, quantized_linear and matmul: which kernel takes a product."""

import numpy as np

from .._layout import Axes, Layout
from .._plan import Plan
from .blocking import FEW_ROWS, Product

# Up to so many rows, reading the weights in place beats packing them.
_FEW_STREAMED_ROWS = 12  # where the weights of one input are contiguous
_FEW_QUANTIZED_ROWS = 8  # where each turn at the weights has to widen them again
_FEW_FROZEN_ROWS = 4  # where packing takes no time, but still a second copy
_FEW_COLUMNS = 4  # so few outputs would leave most of a packed panel empty
_FEW_RESULTS = 8  # fewer do not fill one tile


def _repays_packing(product: Product) -> bool:
    wide = product.n >= 4 * product.lanes
    return wide and product.m > _FEW_FROZEN_ROWS and product.k >= product.lanes


def _plan_product(
    plan: Plan, out: Layout, x: Layout, weight: Layout, bias: Layout | None, m: int
) -> None:
    """Plan ``x @ weight``, where each of the weight's matrices meets ``m`` rows of x."""
    k, n = weight.shape[-2:]
    by_column = weight.unit(-2) and (k > 1 or not weight.unit(-1))
    step = weight.strides[-1 if by_column else -2]
    product = Product(plan, out, x, weight, weight.axes(slice(-2)), m, k, n, step, bias)
    if weight.slot in plan.frozen and product.matrices.size == 1 and _repays_packing(product):
        product.add_gemm(by_column=by_column, frozen=True)
    elif by_column and k >= 4 * product.lanes and (m <= FEW_ROWS or n <= _FEW_COLUMNS):
        product.add_dots()
    elif not by_column and m <= _FEW_STREAMED_ROWS:
        product.add_streams()
    else:
        product.add_gemm(by_column=by_column)


def _readable(plan: Plan, weight: Layout) -> Layout:
    return weight if weight.unit(-1) or weight.unit(-2) else plan.copy(weight)


def _suits_blas(out: Layout, x: Layout, weight: Layout) -> bool:
    """Whether the library's own product is faster, which it is only with no dtype to convert."""
    if x.dtype != weight.dtype or x.itemsize < 4:
        return False
    never_shared = out.size < (2 if weight.unit(0) else _FEW_RESULTS)
    needs_a_copy = len(x.shape) > 1 and x.unit(-2) and not x.unit(-1)
    packed_for_one_use = x.size == x.shape[-1] < 16 and weight.unit(0)
    return never_shared or needs_a_copy or packed_for_one_use


def _plan_columns(plan: Plan, out: Layout, x: Layout, column: Layout, bias: Layout | None) -> bool:
    """Plan many rows against one column as that column against the rows, if their layout allows."""
    rows, k = x.axes(slice(-1)), x.shape[-1]
    if column.size != k or rows.stride is None or rows.size < _FEW_RESULTS or k < 32:
        return False
    weight = x._replace(shape=(k, rows.size), strides=(x.strides[-1], rows.stride))
    stride = column.axes(slice(None)).stride
    if x.dtype != column.dtype or stride != 1 or not (weight.unit(0) or weight.unit(1)):
        return False
    row = column._replace(shape=(k,), strides=(1,))
    _plan_product(plan, out, row, weight, bias and bias.broadcast([rows.size]), 1)
    return True


def plan_linear(plan: Plan, x: Layout, weight: Layout, bias: Layout | None) -> None:
    out = plan.result((*x.shape[:-1], weight.shape[1]), x.dtype)
    bias = plan.packed(bias)
    if not (_plan_columns(plan, out, x, weight, bias) or _suits_blas(out, x, weight)):
        _plan_product(
            plan, out, plan.packed(x), _readable(plan, weight), bias, x.size // x.shape[-1]
        )


def plan_matmul(plan: Plan, a: Layout, b: Layout) -> None:
    if "float" not in a.dtype or a.itemsize > 8:
        return
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = plan.result((*stack, *a.shape[-2:-1], *b.shape[1:][-1:]), a.dtype)
    if _plan_columns(plan, out, a, b, None) or _suits_blas(out, a, b):
        return
    a, k = plan.packed(a), a.shape[-1]
    if len(b.shape) == 1:
        b = plan.packed(b)._replace(shape=(k, 1), strides=(1, k))
    b = _readable(plan, b)
    if b.axes(slice(-2)).size == 1:
        _plan_product(plan, out, a, b, None, a.size // k)
    else:
        m = a.shape[-2] if len(a.shape) > 1 else 1
        _plan_product(
            plan, out, a.broadcast((*stack, m, k)), b.broadcast(stack + b.shape[-2:]), None, m
        )


def plan_quantized_linear(
    plan: Plan, x: Layout, codes: Layout, scales: Layout, bias: Layout | None
) -> None:
    k, n = x.shape[-1], codes.shape[0]
    out = plan.result((*x.shape[:-1], n), x.dtype)
    x, codes, scales = plan.packed(x), plan.packed(codes), plan.packed(scales)
    bias = plan.packed(bias)
    m = x.size // k
    product = Product(plan, out, x, codes, Axes((), ()), m, k, n, codes.strides[0], bias, scales)
    if m > _FEW_QUANTIZED_ROWS:
        product.add_gemm(by_column=True)
    else:
        product.add_dots()
