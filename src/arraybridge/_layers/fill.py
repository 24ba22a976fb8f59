"""Give a model the arrays of a checkpoint."""

from collections import Counter
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from .._backends.registry import is_array
from .._backends.targets import Placement, placement_of, resolve
from .._backends.transfer import dtype_of, move, to_host
from .._base.blank import Blank
from .._base.dtypes import FLOATS
from .._base.types import Array, Shaped, T
from .._calls.shapes import ShapeError, tidy
from .._ops.quantized import BITS
from .basic import Linear
from .experts import ExpertLinear
from .layouts import Layout, is_flipped, is_ours, is_transposed, transposed_from
from .names import Rename, renamed
from .quantized import quantize_layers, quantized_tables
from .transposed import Transposed, transpose
from .tree import (
    KEEP,
    computed_names,
    follow,
    inventory,
    join,
    map_arrays,
    rebuild,
    refuse_unreachable,
    scalars,
    state_names,
    walk,
)


class CheckpointMismatch(ShapeError):
    """A checkpoint's names or shapes are not those of the model."""


def fill(
    model: T,
    weights: Mapping[str, Array],
    *,
    layout: Layout | None = None,
    partial: bool = False,
    rename: Rename | None = None,
) -> T:
    """A copy of a model that holds ``weights``, by dotted name, in place of its own arrays.

    The weights keep their target and dtype and are not copied. ``layout`` says how they store the
    weight of a `Linear`. A file that `save` wrote says so itself. Others are taken as ``"in_out"``,
    but refused if all are square, since they do not show it. Ties stay, and a layer that is
    quantized in the checkpoint becomes quantized. Every missing, unexpected and misshapen name
    is reported at once. With ``partial=True`` the model keeps its own arrays for missing names.

    ``rename`` is a function from a checkpoint's name to the model's, or to None to drop the array.
    It may be a dict, whose keys are replaced wherever they are whole dotted parts of a name:
    ``{"model": "", "LayerNorm.gamma": "norm.weight", "pooler": None}``.
    """
    if not isinstance(weights, Mapping):
        raise TypeError(f"fill: weights must be a dict, as from load, not {type(weights).__name__}")
    refuse_unreachable("fill", model)
    weights = {new: weights[old] for old, new in renamed("fill", weights, rename).items()}
    weights = _by_our_names(weights, bare_names(model))
    computed = computed_names(model)
    optional = inventory(model).arrays if partial else computed
    model = _quantized_like(model, weights)
    (arrays, ties), numbers = inventory(model), scalars(model)
    weights = _scalars_as_arrays(weights, arrays)
    _take_dtypes(model, weights)
    linears = matrix_names(model)
    flipped = _flipped({name: weights.get(name) for name in linears}, layout)
    wanted: dict[str, Shaped] = {**arrays, **{n: follow(tie, arrays) for n, tie in ties.items()}}
    wanted |= {name: Blank((), x.dtype.name) for name, x in numbers.items()}

    faults = {"missing": [], "unexpected": [n for n in weights if n not in wanted], "misshapen": []}
    found = {}
    for name in [name for name in wanted if name in weights]:
        shape = tidy(wanted[name].shape)
        shape = (*shape[:-2], *shape[:-3:-1]) if name in flipped else shape
        if tidy(weights[name].shape) != shape:
            faults["misshapen"].append(f"{name} is {tidy(weights[name].shape)}, not {shape}")
        else:
            found[name] = transpose(weights[name]) if name in flipped else weights[name]
    named = set(weights)
    for name, tie in ties.items():
        if name in named:
            named.add(tie.source)
        if name in found:
            # A checkpoint may hold a tied array under either name, or under both.
            array = transpose(found[name]) if tie.transposed else found[name]
            if not _equal(found.setdefault(tie.source, array), array):
                faults["unexpected"].append(
                    f"{name} differs from {tie.source}, to which it is tied"
                )
    faults["missing"] = [name for name in arrays if name not in named and name not in optional]

    if any(faults.values()):
        lines = [f"  {kind}: {fault}" for kind, listed in faults.items() for fault in listed]
        raise CheckpointMismatch("\n".join(["fill: the weights do not fit the model", *lines]))
    if layout is None:
        _refuse_unknown_layout({name: weights[name] for name in linears if name in weights})

    # Two names for one array in the checkpoint tie their layers, also where one is transposed.
    shared = Counter(id(weights[name]) for name in arrays if name in weights)
    tied = {}
    for name in {*linears} & {*arrays} & {*weights}:
        source = weights[name] if name in flipped else transposed_from(weights[name])
        if shared[id(source)] > (name in flipped):
            tied[name] = source
    kept = {name: x for name, x in arrays.items() if name not in found}
    home = next(filter(is_array, found.values()), None)
    for name in computed & {*kept} if home is not None else ():
        if isinstance(kept[name], Blank):
            raise CheckpointMismatch(f"fill: {name} is listed in __computed__, but is blank")
        kept[name] = _moved(kept[name], placement_of(home))
    filled = map_arrays(model, lambda name, _: found[name] if name in found else kept[name])
    for path, layer in walk(filled) if tied else ():
        if isinstance(layer, Linear) and (name := join(path, "weight")) in tied:
            layer.weight = Transposed.of(tied[name])
    if given := {n: type(x)(to_host(found[n])) for n, x in numbers.items() if n in found}:
        return rebuild(filled, lambda path, *_: given.get(path, KEEP))
    return filled


def matrix_names(model: object) -> list[str]:
    """The weights that torch's layout transposes."""
    return [join(p, "weight") for p, x in walk(model) if isinstance(x, (Linear, ExpertLinear))]


def bare_names(model: object) -> dict[str, str]:
    """For each weight that has its layer's name in torch's layout, that name."""
    return {join(p, "weight"): p for p, x in walk(model) if p and isinstance(x, ExpertLinear)}


def _by_our_names(weights: Mapping[str, Array], bare: Mapping[str, str]) -> dict[str, Array]:
    ours = {theirs: name for name, theirs in bare.items() if name not in weights}
    return {ours.get(name, name): x for name, x in weights.items()}


def _flipped(matrices: Mapping[str, object], layout: Layout | None) -> set[str]:
    """Which weights are given as ``(out, in)``."""
    if layout is not None and is_transposed(layout):
        return {*matrices}
    marked = {name for name, x in matrices.items() if is_flipped(x)}
    if marked and layout is not None:
        raise CheckpointMismatch(f'fill: {min(marked)} was saved as "out_in", not {layout!r}')
    return marked


def _refuse_unknown_layout(matrices: Mapping[str, Array]) -> None:
    """One weight from elsewhere that fits, and is not square, shows the layout of them all."""
    shapes = {n: x.shape[-2:] for n, x in matrices.items() if not is_ours(x) and x.shape != (1, 1)}
    if shapes and all(rows == columns for rows, columns in shapes.values()):
        raise CheckpointMismatch(
            f"fill: {next(iter(shapes))} is square, and no other Linear weight shows its layout; "
            'pass layout="out_in" for weights from torch, or else layout="in_out"'
        )


def _scalars_as_arrays(weights: Mapping[str, Any], arrays: Container[str]) -> dict[str, Any]:
    """Where the model has a 0-d array and the checkpoint a scalar, it joins the other weights."""
    weights = dict(weights)
    for name, x in weights.items():
        if name in arrays and isinstance(x, np.generic):
            beside = next(filter(is_array, weights.values()), None)
            place = resolve("numpy") if beside is None else placement_of(beside)
            weights[name] = _moved(np.asarray(x), place)
    return weights


def _moved(x: Any, place: Placement) -> Array:
    lacking = dtype_of(x) in FLOATS and dtype_of(x) not in place.dtypes
    return move(x, place, "float32" if lacking else None)


def _take_dtypes(model: object, weights: dict[str, Any]) -> None:
    """A table has the dtype that was saved for it, or else the one that all other weights have."""
    if not (tables := quantized_tables(model)):
        return
    state = state_names(model)
    others = [x for name, x in weights.items() if is_array(x) and name not in state]
    dtypes = {*map(dtype_of, others)} & {*FLOATS}
    for name, table in tables.items():
        if name in weights:
            table.dtype = dtype_of(weights.pop(name))
        elif dtypes and any(name.endswith("codes") for name in weights):
            table.dtype = dtypes.copy().pop() if len(dtypes) == 1 else "float32"


def _equal(a: Array, b: Array) -> bool:
    return a is b or np.array_equal(to_host(a), to_host(b), equal_nan=True)


def _quantized_like(model: T, weights: Mapping[str, Array]) -> T:
    """Blank layers of the right form, where the checkpoint holds codes in place of a weight."""

    def bits_for(name: str, shape: object) -> int | None:
        codes = weights.get(name.removesuffix("weight") + "codes")
        return None if codes is None else BITS.get(dtype_of(codes))

    return quantize_layers(model, bits_for, blank=True)
