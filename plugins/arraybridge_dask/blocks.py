"""Cut operands into matching blocks, and map a function over them."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.utils import parse_bytes

import arraybridge as ab

Axes = tuple[str, ...]
"""A name for each axis. Axes of one name have one size, or size 1."""
Operand = tuple[da.Array | None, Axes]


def numbered(count: int) -> Axes:
    """Names for axes that broadcast, so they count from the right."""
    return tuple(f"axis{i}" for i in range(-count, 0))


def block_limit() -> int:
    """The most bytes that the user's configuration wants in a block."""
    return parse_bytes(dask.config.get("array.chunk-size"))


def merged(x: da.Array, axis: int) -> da.Array:
    """``x`` with one block along an axis."""
    if x.numblocks[axis] == 1:
        return x
    if not math.isnan(x.shape[axis]):
        return x.rechunk({axis: -1})
    axes = numbered(x.ndim)
    out = tuple("whole" if name == axes[axis] else name for name in axes)
    return da.blockwise(
        np.asarray, out, x, axes, new_axes={"whole": math.nan}, concatenate=True,
        meta=meta_from_array(x), token="merge",
    )  # fmt: skip


def with_whole(x: da.Array, axes: Axes, whole: Collection[str]) -> da.Array:
    """Merge the blocks along some axes, and cut the others finer if blocks get too large."""
    joined = [i for i, name in enumerate(axes) if name in whole and x.numblocks[i] > 1]
    if not joined:
        return x
    sizes = [x.shape[i] if i in joined else size for i, size in enumerate(x.chunksize)]
    if math.prod(sizes) * x.itemsize > block_limit():
        return x.rechunk({i: -1 if name in whole else "auto" for i, name in enumerate(axes)})
    for axis in joined:
        x = merged(x, axis)
    return x


def _aligned(
    operands: Sequence[tuple[da.Array, Axes]], whole: Collection[str]
) -> tuple[list[da.Array], dict[str, tuple[Any, ...]]]:
    """The operands with the same blocks along each named axis, and those blocks' sizes."""
    arrays = [with_whole(x, axes, whole) for x, axes in operands]
    chunks = {}
    for name in dict.fromkeys(name for _, axes in operands for name in axes):
        users = [(i, axes.index(name)) for i, (_, axes) in enumerate(operands) if name in axes]
        cuts = [arrays[i].chunks[axis] for i, axis in users if arrays[i].shape[axis] != 1]
        known = [cut for cut in cuts if not math.isnan(sum(cut))]
        if len(known) == len(cuts) or (not known and len(set(map(len, cuts))) == 1):
            chunks[name] = max(cuts, key=len, default=(1,))
        else:  # blocks of unknown size cannot be cut to match the others
            chunks[name] = (sum((known or cuts)[0]),)
        for i, axis in users:
            if len(chunks[name]) == 1 or arrays[i].shape[axis] == 1:
                arrays[i] = merged(arrays[i], axis)
            elif known and arrays[i].chunks[axis] != chunks[name]:
                arrays[i] = arrays[i].rechunk({axis: chunks[name]})
    return arrays, chunks


def each_block(
    name: str,
    function: Callable[..., np.ndarray],
    out: Axes,
    dtype: np.dtype,
    *operands: Operand,
    whole: Collection[str] = (),
    reduced: Collection[str] = (),
    resized: Mapping[str, tuple[float, ...]] | None = None,
) -> da.Array:
    """Call a function on matching NumPy blocks of the operands, some of which may be None.

    It sees all of the axes in ``whole`` and of those that ``out`` leaves out. Along the axes in
    ``reduced`` each block of its result has size 1, and ``resized`` gives the chunks of others.
    """
    given = [(x, axes) for x, axes in operands if x is not None]
    for x, _ in given:
        if (kind := type(meta_from_array(x))) not in (np.ndarray, np.memmap):
            raise TypeError(
                f"{name}: the blocks of a Dask array must be plain NumPy arrays, "
                f"not {kind.__module__}.{kind.__name__}; convert them with map_blocks"
            )
    whole = {*whole, *(axis for _, axes in given for axis in axes if axis not in out)}
    arrays, chunks = _aligned(given, whole)
    pairs = [(x, axes) for x, (_, axes) in zip(arrays, given, strict=True)]
    unsure = [
        [(i, at) for i, (x, axes) in enumerate(pairs) for at in range(x.ndim)
         if axes[at] == axis and math.isnan(x.shape[at])]
        for axis, cut in chunks.items()
        if len(cut) > 1 and math.isnan(sum(cut))
    ]  # fmt: skip
    chunks.update(resized or {})
    present = [x is not None for x, _ in operands]
    return da.blockwise(
        partial(_task, name, function, present, unsure),
        out,
        *[item for pair in pairs for item in pair],
        token=name,
        align_arrays=False,
        adjust_chunks={axis: 1 if axis in reduced else chunks[axis] for axis in out},
        meta=np.empty((0,) * len(out), dtype),
    )


def _task(
    name: str,
    function: Callable[..., np.ndarray],
    present: list[bool],
    unsure: list[list[tuple[int, int]]],
    *nested: object,
) -> np.ndarray:
    blocks = [_only(block) for block in nested]
    for places in unsure:
        # A block of one row would otherwise broadcast against its longer partner.
        if len(sizes := {blocks[i].shape[axis] for i, axis in places}) > 1:
            raise ab.ShapeError(
                f"{name}: blocks of unknown size turn out to have sizes {sorted(sizes)} along one "
                "axis; call compute_chunk_sizes() on the arrays first"
            )
    remaining = iter(blocks)
    return function(*[next(remaining) if given else None for given in present])


def _only(block: object) -> np.ndarray:
    # Dask passes a list for each axis that the result lacks. Its own joining would copy weights.
    while isinstance(block, list):
        (block,) = block
    return np.asarray(block)


def summed(parts: da.Array, axis: int) -> da.Array:
    """A sum in the dtype of its terms, with no warning."""
    meta = np.empty((0,) * (parts.ndim - 1), parts.dtype)
    return da.reduction(parts, _add, _add, axis=axis, dtype=parts.dtype, meta=meta, name="add")


def _add(x: np.ndarray, axis: tuple[int, ...], keepdims: Any) -> np.ndarray:
    return ab.quiet().run(lambda: x.sum(axis, x.dtype, keepdims=keepdims))
