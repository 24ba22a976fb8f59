"""linear, quantized_linear and matmul: which kernel takes a product, and in what blocks."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._compile import Kernel
from .._layout import Axes, Layout
from .._plan import Fixed, Plan, Scratch, ceil_div, round_up
from . import nibbles
from .dots import dot_products
from .gemm import packed_products
from .streams import ROUND, streamed_products
from .tiles import tile_height
from .weights import group_size

_FEW_ROWS = 16
_FEW_STREAMED_ROWS = 12
_FEW_QUANTIZED_ROWS = 8
_FEW_COLUMNS = 4
_FEW_RESULTS = 8
_PACKED_VECTORS = 4096  # about a quarter of the second cache, which grows with the vectors
_DEPTH_BYTES = 2560


def _even(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal parts of ``total`` that are no larger than ``most``."""
    return round_up(ceil_div(total, ceil_div(total, most)), multiple)


@dataclass
class _Product:
    """``matrices`` products of ``(m, k)`` by ``(k, n)``."""

    plan: Plan
    x: Layout
    weight: Layout
    matrices: Axes
    m: int
    k: int
    n: int
    step: int  # between the weight's contiguous runs
    bias: Layout | None
    scales: Layout | None = None

    @property
    def lanes(self) -> int:
        return self.plan.machine.lanes(self.x.real)

    @property
    def weight_bytes(self) -> float:
        return 0.5 if self.weight.dtype == "uint8" else self.weight.itemsize

    def cost(self, rows: int, columns: int) -> float:
        return columns * (self.k * (self.weight_bytes / 40 + rows / 5 / self.lanes) + rows / 2)

    def add(self, kernel: Kernel, rows: int, columns: int, n: int, **fields: Any) -> None:
        down, across = ceil_div(self.m, rows), ceil_div(n, columns)
        self.plan.add(
            kernel,
            self.matrices.size * down * across,
            self.matrices.size * (50 + self.cost(self.m, self.n)),
            x=self.x,
            x_rows=self.x.axes(slice(-1)),
            weight=self.weight,
            weight_matrices=self.matrices,
            weight_step=self.step,
            scales=self.scales,
            scales_step=self.scales and self.scales.strides[0],
            bias=self.bias,
            one_bias=self.bias is not None and self.bias.strides == (0,),
            out=self.plan.out,
            m=self.m,
            k=self.k,
            n=n,
            out_step=self.n,
            task_rows=rows,
            task_columns=columns,
            down=down,
            across=across,
            real=self.x.real,
            **fields,
        )

    def few_rows_height(self) -> int:
        return self.m if self.m < 4 else 3 if self.m in (5, 6, 9) else 4

    def add_dots(self, *, exact: bool = False) -> None:
        height = self.few_rows_height()
        width = 8 if height == 1 and not self.scales else 4
        if height == 4 or self.weight.dtype == "uint8":
            width = 3  # no more fit the registers
        rows, band = min(self.m, _FEW_ROWS), ceil_div(self.n, width)
        alone = self.matrices.size * ceil_div(self.m, rows) < 4 * self.plan.cores
        columns = min(self.plan.batch(band, self.cost(rows, width)) if alone else band, 512)
        turns, pitch = ceil_div(rows, height), round_up(columns, 16) + 16
        method, step = "plain", group_size(self.weight.dtype, self.lanes)
        if self.scales and self.m == 1 and not exact:
            method = "factored"
            if self.weight.dtype == "uint8" and self.lanes >= 4:
                method, step = "nibbles", 8 * self.lanes
            # Unscaled codes can make a sum overflow where the weights would not.
            self.plan.repair = lambda again: replace(self, plan=again).add_dots(exact=True)
        steps = ceil_div(self.k, step)
        stretch = _even(steps, (1024 if turns > 1 else 4096) // step)
        arranged = steps * nibbles.VECTORS * self.lanes if method == "nibbles" else 0
        self.add(
            dot_products,
            rows,
            columns,
            band,
            height=Fixed(height),
            width=Fixed(width),
            turns=turns > 1,
            method=method,
            step=Fixed(step),
            steps=steps,
            stretch=stretch,
            ahead=int(stretch * step * self.weight_bytes),
            pace=math.ceil(step * self.weight_bytes / turns),
            sums=Scratch(self.x.real, turns * height * width * pitch),
            pitch=pitch,
            arranged=Scratch(self.x.real, arranged),
        )

    def add_streams(self) -> None:
        height = self.few_rows_height()
        vectors = {1: 8, 2: 4, 3: 3, 4: 3}[height]
        padded = round_up(self.m, height)
        parts = ceil_div(self.plan.cores, self.matrices.size)
        parts *= ceil_div(self.n * padded, parts * 16384)
        columns = round_up(ceil_div(self.n, parts), vectors * self.lanes)
        pitch = columns + 16
        self.add(
            streamed_products,
            self.m,
            columns,
            self.n,
            height=Fixed(height),
            vectors=Fixed(vectors),
            depth=8,
            padded=padded,
            pitch=pitch,
            inputs=Scratch(self.x.real, padded * ROUND),
            recent=Scratch(self.x.real, padded * pitch),
            sums=Scratch(self.x.real, padded * pitch),
        )

    def add_gemm(self, *, by_column: bool) -> None:
        machine, real = self.plan.machine, self.x.real

        def work(vectors: int) -> float:
            rows = round_up(self.m, tile_height(machine, vectors))
            return rows * round_up(self.n, vectors * self.lanes) * (1 if vectors == 3 else 1.02)

        vectors = min((3, 2), key=work)
        height, width = tile_height(machine, vectors), vectors * self.lanes
        size = np.dtype(real).itemsize
        depth = _even(self.k, _DEPTH_BYTES // size, 64 if self.scales else 16)
        most = min(max(_PACKED_VECTORS // (depth * vectors), 1), 16)
        if not by_column and self.m <= 64 and self.k <= 16384:
            # With few rows it pays to read the weights in long runs, and keep the sums waiting.
            depth, most = _even(self.k, 64, 16), 2048 // (width * size)
        rows, panels = _even(self.m, 768, height), ceil_div(self.n, width)
        across = ceil_div(panels, most)
        # Every thread should get the same number of tasks: cut the longer side further.
        others = self.matrices.size * ceil_div(self.m, rows)
        if others * across < 8 * self.plan.cores:
            if self.n >= self.m and panels >= self.plan.cores:
                across = round_up(across, ceil_div(self.plan.cores, others))
            else:
                down = round_up(ceil_div(self.m, rows), ceil_div(self.plan.cores, across))
                rows = round_up(ceil_div(self.m, down), height)
        columns = ceil_div(panels, across) * width
        tiles = ceil_div(rows, height) * (columns // width)
        self.add(
            packed_products,
            rows,
            columns,
            self.n,
            height=Fixed(height),
            vectors=Fixed(vectors),
            by_column=by_column,
            depth=depth,
            pace=ceil_div(columns if by_column else depth, tiles),
            pitch=columns,
            panels=Scratch(real, depth * columns),
            inputs=Scratch(real, height * depth),
            sums=Scratch(real, (rows if depth < self.k else height) * columns),
        )


def _plan_product(plan: Plan, x: Layout, weight: Layout, bias: Layout | None, m: int) -> None:
    """Plan ``x @ weight``, where each of the weight's matrices meets ``m`` rows of x."""
    k, n = weight.shape[-2:]
    by_column = weight.unit(-2) and (k > 1 or not weight.unit(-1))
    step = weight.strides[-1 if by_column else -2]
    product = _Product(plan, x, weight, weight.axes(slice(-2)), m, k, n, step, bias)
    if by_column and k >= 4 * product.lanes and (m <= _FEW_ROWS or n <= _FEW_COLUMNS):
        product.add_dots()
    elif not by_column and m <= _FEW_STREAMED_ROWS:
        product.add_streams()
    else:
        product.add_gemm(by_column=by_column)


def _readable(plan: Plan, weight: Layout) -> Layout:
    return weight if weight.unit(-1) or weight.unit(-2) else plan.copy(weight)


def _suits_blas(plan: Plan, x: Layout, weight: Layout) -> bool:
    """Whether the library's own product is faster, which it is only with no dtype to convert."""
    if x.dtype != weight.dtype or x.itemsize < 4:
        return False
    never_shared = plan.out.size < (2 if weight.unit(0) else _FEW_RESULTS)
    needs_a_copy = len(x.shape) > 1 and x.unit(-2) and not x.unit(-1)
    packed_for_one_use = x.size == x.shape[-1] < 16 and weight.unit(0)
    return never_shared or needs_a_copy or packed_for_one_use


def _plan_columns(plan: Plan, x: Layout, column: Layout, bias: Layout | None) -> bool:
    """Plan many rows against one column as that column against the rows, if their layout allows."""
    rows, k = x.axes(slice(-1)), x.shape[-1]
    if column.size != k or rows.stride is None or rows.size < _FEW_RESULTS or k < 32:
        return False
    weight = x._replace(shape=(k, rows.size), strides=(x.strides[-1], rows.stride))
    stride = column.axes(slice(None)).stride
    if x.dtype != column.dtype or stride != 1 or not (weight.unit(0) or weight.unit(1)):
        return False
    row = column._replace(shape=(k,), strides=(1,))
    _plan_product(plan, row, weight, bias and bias.broadcast([rows.size]), 1)
    return True


def plan_linear(plan: Plan, x: Layout, weight: Layout, bias: Layout | None) -> None:
    plan.result((*x.shape[:-1], weight.shape[1]), x.dtype)
    bias = plan.packed(bias)
    if not (_plan_columns(plan, x, weight, bias) or _suits_blas(plan, x, weight)):
        _plan_product(plan, plan.packed(x), _readable(plan, weight), bias, x.size // x.shape[-1])


def plan_matmul(plan: Plan, a: Layout, b: Layout) -> None:
    if "float" not in a.dtype or a.itemsize > 8:
        return
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    plan.result((*stack, *a.shape[-2:-1], *b.shape[1:][-1:]), a.dtype)
    if _plan_columns(plan, a, b, None) or _suits_blas(plan, a, b):
        return
    a, k = plan.packed(a), a.shape[-1]
    if len(b.shape) == 1:
        b = plan.packed(b)._replace(shape=(k, 1), strides=(1, k))
    b = _readable(plan, b)
    if b.axes(slice(-2)).size == 1:
        _plan_product(plan, a, b, None, a.size // k)
    else:
        m = a.shape[-2] if len(a.shape) > 1 else 1
        _plan_product(plan, a.broadcast((*stack, m, k)), b.broadcast(stack + b.shape[-2:]), None, m)


def plan_quantized_linear(
    plan: Plan, x: Layout, codes: Layout, scales: Layout, bias: Layout | None
) -> None:
    k, n = x.shape[-1], codes.shape[0]
    plan.result((*x.shape[:-1], n), x.dtype)
    x, codes, scales = plan.packed(x), plan.packed(codes), plan.packed(scales)
    bias = plan.packed(bias)
    m = x.size // k
    product = _Product(plan, x, codes, Axes((), ()), m, k, n, codes.strides[0], bias, scales)
    if m > _FEW_QUANTIZED_ROWS:
        product.add_gemm(by_column=True)
    else:
        product.add_dots()
