"""Cutting a product into tiles and tasks, for each of the three kernels."""

import math
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from .._job import Kernel, Scratch
from .._layout import Axes, Layout
from .._plan import Plan, Repack, ceil_div, round_up
from . import nibbles
from .blocks import ProductJob
from .dots import DotsJob, Method, dot_products
from .gemm import GemmJob, pack_whole, packed_products
from .streams import ROUND, StreamsJob, streamed_products
from .tiles import LINE, tile_height
from .weights import group_size

FEW_ROWS = 16  # the most that take turns at the weights; for more, packing them is faster
_PACKED_VECTORS = 4096  # about a quarter of the second cache, which grows with the vectors
_DEPTH_BYTES = 2560  # of each row of x: a tile's rows stay in the first cache
_MOST_PACKED_ROWS = 768  # in a task: they repay the packing, and their sums stay in the cache
_MOST_DOT_COLUMNS = 512  # in each band of a task: keeps its sums small
_STREAMED_SUMS = 16384  # in a task: they stay in the cache while the weights go by
_STREAMS = 8  # rows of weights read side by side; the processor prefetches about this many

AnyProduct = TypeVar("AnyProduct", bound=ProductJob)


def _even(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal parts of ``total`` that are no larger than ``most``."""
    return round_up(ceil_div(total, ceil_div(total, most)), multiple)


@dataclass
class Product:
    """``matrices`` products of ``(m, k)`` by ``(k, n)``."""

    plan: Plan
    out: Layout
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

    def job(self, height: int, rows: int, columns: int, n: int) -> ProductJob:
        """The shared fields, for tasks of ``rows`` by ``columns`` out of ``m`` by ``n``."""
        return ProductJob(
            height=height,
            x=self.x,
            x_rows=self.x.axes(slice(-1)),
            weight=self.weight,
            weight_matrices=self.matrices,
            weight_step=self.step,
            scales=self.scales,
            scales_step=self.scales.strides[0] if self.scales else 0,
            bias=self.bias,
            one_bias=self.bias is not None and self.bias.strides == (0,),
            out=self.out,
            m=self.m,
            k=self.k,
            n=n,
            out_step=self.n,
            task_rows=rows,
            task_columns=columns,
            down=ceil_div(self.m, rows),
            across=ceil_div(n, columns),
            groups=None,
            order=None,
            real=self.x.real,
        )

    def add(self, kernel: Kernel[AnyProduct], job: AnyProduct) -> None:
        fields, matrices = vars(job), self.matrices.size
        tasks = matrices * fields["down"] * fields["across"]
        self.plan.add(kernel, job, tasks, matrices * (50 + self.cost(self.m, self.n)))

    def few_rows_height(self) -> int:
        return self.m if self.m < 4 else 3 if self.m in (5, 6, 9) else 4

    def add_dots(self, *, exact: bool = False) -> None:
        height = self.few_rows_height()
        # With AVX-512, a few streams that are prefetched far ahead come faster than many.
        narrow = self.plan.machine.vector_bytes < LINE
        width = 8 if height == 1 and narrow and not self.scales else 4
        if narrow and (height == 4 or self.weight.dtype == "uint8"):
            width = 3  # no more fit the registers
        rows, band = min(self.m, FEW_ROWS), ceil_div(self.n, width)
        alone = self.matrices.size * ceil_div(self.m, rows) < 4 * self.plan.cores
        columns = min(
            self.plan.batch(band, self.cost(rows, width)) if alone else band, _MOST_DOT_COLUMNS
        )
        turns, pitch = ceil_div(rows, height), round_up(columns, 16) + 16
        method: Method = "plain"
        step = group_size(self.weight.dtype, self.lanes)
        if self.scales and self.m == 1 and not exact:
            method = "factored"
            if self.weight.dtype == "uint8" and self.lanes >= 4:
                method, step = "nibbles", 8 * self.lanes
            # Unscaled codes can make a sum overflow where the weights would not.
            self.plan.repair = lambda again: replace(self, plan=again).add_dots(exact=True)
        steps = ceil_div(self.k, step)
        # Sums are put by after so many inputs: for accuracy and, with turns, while still cached.
        stretch = _even(steps, (1024 if turns > 1 else 4096) // step)
        arranged = steps * nibbles.VECTORS * self.lanes if method == "nibbles" else 0
        job = DotsJob(
            **vars(self.job(height, rows, columns, band)),
            width=width,
            turns=turns > 1,
            method=method,
            step=step,
            steps=steps,
            stretch=stretch,
            ahead=int(stretch * step * self.weight_bytes),
            pace=math.ceil(step * self.weight_bytes / turns),
            sums=Scratch(self.x.real, turns * height * width * pitch),
            pitch=pitch,
            arranged=Scratch(self.x.real, arranged),
        )
        self.add(dot_products, job)

    def add_streams(self) -> None:
        height = self.few_rows_height()
        vectors = {1: 8, 2: 4, 3: 3, 4: 3}[height]
        padded = round_up(self.m, height)
        parts = ceil_div(self.plan.cores, self.matrices.size)
        parts *= ceil_div(self.n * padded, parts * _STREAMED_SUMS)
        columns = round_up(ceil_div(self.n, parts), vectors * self.lanes)
        pitch = columns + 16
        job = StreamsJob(
            **vars(self.job(height, self.m, columns, self.n)),
            vectors=vectors,
            depth=_STREAMS,
            padded=padded,
            pitch=pitch,
            inputs=Scratch(self.x.real, padded * ROUND),
            recent=Scratch(self.x.real, padded * pitch),
            sums=Scratch(self.x.real, padded * pitch),
        )
        self.add(streamed_products, job)

    def add_gemm(self, *, by_column: bool, frozen: bool = False) -> None:
        """With ``frozen``, the weights are packed once and not by each task."""
        machine, real = self.plan.machine, self.x.real

        def work(vectors: int) -> float:
            rows = round_up(self.m, tile_height(machine, vectors))
            return rows * round_up(self.n, vectors * self.lanes) * (1 if vectors == 3 else 1.02)

        vectors = min((3, 2), key=work)
        height, width = tile_height(machine, vectors), vectors * self.lanes
        if frozen:
            height = _even(self.m, height)
        size = np.dtype(real).itemsize
        depth = _even(self.k, _DEPTH_BYTES // size, 64 if self.scales else 16)
        most = min(max(_PACKED_VECTORS // (depth * vectors), 1), 16)
        if not (by_column or frozen) and self.m <= 64 and self.k <= 16384:
            # With few rows it pays to read the weights in long runs, and keep the sums waiting.
            depth, most = _even(self.k, 64, 16), 2048 // (width * size)
        rows, panels = _even(self.m, _MOST_PACKED_ROWS, height), ceil_div(self.n, width)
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
        packed = None
        if frozen:
            shape = ceil_div(self.k, depth), panels, depth, width
            packed = self.plan.buffer(shape, self.weight.dtype)
            self.plan.repacks.append(Repack(self.weight, packed, pack_whole))
        # All of a block's tiles share the prefetching of the next block, a little at each input.
        advance = ceil_div(width * self.weight.itemsize, ceil_div(rows, height))
        job = GemmJob(
            **vars(self.job(height, rows, columns, self.n)),
            vectors=vectors,
            by_column=by_column and not frozen,
            packed=packed,
            packed_columns=panels * width,
            lines=ceil_div(advance, LINE) if frozen else 0,
            depth=depth,
            pace=advance if frozen else ceil_div(columns if by_column else depth, tiles),
            pitch=columns,
            panels=Scratch(real, 0 if frozen else depth * columns),
            inputs=Scratch(real, height * depth),
            sums=Scratch(real, (rows if depth < self.k else height) * columns),
        )
        self.add(packed_products, job)
