"""Give a model the arrays of a checkpoint."""

from collections.abc import Mapping

import numpy as np

from .._backends.transfer import dtype_of, to_host
from .._base.blank import Blank
from .._base.types import Array, T
from .._calls.shapes import ShapeError, tidy
from .._ops.quantized import BITS
from .basic import Layout, Linear, is_transposed
from .quantized import quantize_layers
from .tree import follow, inventory, map_arrays, transpose, walk


class CheckpointMismatch(ShapeError):
    """A checkpoint's names or shapes are not those of the model."""


def fill(model: T, weights: Mapping[str, Array], *, layout: Layout = "in_out") -> T:
    """A copy of a model that holds ``weights``, by dotted name, in place of its own arrays.

    The weights keep their target and dtype and are not copied. ``layout`` says how they store the
    weight of a `Linear`; `save` writes ``"in_out"``. Ties stay, and a layer that is quantized in
    the checkpoint becomes quantized. Every missing, unexpected and misshapen name is reported
    at once.
    """
    if not isinstance(weights, Mapping):
        raise TypeError(f"fill: weights must be a dict, as from load, not {type(weights).__name__}")
    model = _quantized_like(model, weights)
    arrays, ties = inventory(model)
    linears = {f"{p}.weight".lstrip(".") for p, x in walk(model) if isinstance(x, Linear)}
    flipped = linears if is_transposed(layout) else set()
    wanted = arrays | {name: follow(tie, arrays) for name, tie in ties.items()}

    faults = {"missing": [], "unexpected": [n for n in weights if n not in wanted], "misshapen": []}
    found = {}
    for name in [name for name in wanted if name in weights]:
        shape = tidy(wanted[name].shape)[:: -1 if name in flipped else 1]
        if tidy(weights[name].shape) != shape:
            faults["misshapen"].append(f"{name} is {tidy(weights[name].shape)}, not {shape}")
        else:
            found[name] = transpose(weights[name]) if name in flipped else weights[name]
    given = set(weights)
    for name, tie in ties.items():
        if name in given:
            given.add(tie.source)
        if name in found:
            # A checkpoint may hold a tied array under either name, or under both.
            array = transpose(found[name]) if tie.transposed else found[name]
            if not _equal(found.setdefault(tie.source, array), array):
                faults["unexpected"].append(
                    f"{name} differs from {tie.source}, to which it is tied"
                )
    faults["missing"] = [name for name in arrays if name not in given]

    if any(faults.values()):
        lines = [f"  {kind}: {fault}" for kind, listed in faults.items() for fault in listed]
        raise CheckpointMismatch("\n".join(["fill: the weights do not fit the model", *lines]))
    return map_arrays(model, lambda name, _: found[name])


def _equal(a: Array, b: Array) -> bool:
    return a is b or np.array_equal(to_host(a), to_host(b), equal_nan=True)


def _quantized_like(model: T, weights: Mapping[str, Array]) -> T:
    """Blank layers of the right form, where the checkpoint holds codes in place of a weight."""

    def bits_for(name: str) -> int | None:
        codes = weights.get(name.removesuffix("weight") + "codes")
        return None if codes is None else BITS.get(dtype_of(codes))

    hollow = map_arrays(model, lambda _, x: Blank(tidy(x.shape), dtype_of(x)))
    return quantize_layers(hollow, bits_for)
