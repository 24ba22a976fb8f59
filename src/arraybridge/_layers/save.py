"""Write a checkpoint."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._backends.registry import is_array
from .._backends.transfer import dtype_of, to_host
from .._base.blank import Blank
from .._base.dtypes import host_dtype
from .._base.tensor_files import PathLike, write_tensors
from .._calls.shapes import unknown
from .checkpoint import KEY
from .fill import bare_names, matrix_names
from .holders import children
from .layouts import Layout, is_flipped, is_ours, is_transposed
from .module import Module
from .names import Rename, renamed
from .quantized import quantized_tables
from .to import holds_numbers
from .transposed import transpose
from .tree import (
    Tie,
    computed_names,
    inventory,
    map_arrays,
    refuse_unreachable,
    scalars,
    state_names,
    walk,
)


def save(
    path: PathLike,
    model_or_dict: Module | Mapping[str, object],
    *,
    layout: Layout = "in_out",
    rename: Rename | None = None,
) -> None:
    """Write a model's arrays, or a dict of arrays, as safetensors. Tied arrays are stored once.

    ``layout="out_in"`` writes what torch would: the weight of each `Linear` is ``(out, in)``, and
    computed state is left out. ``rename`` is as for `fill`, from the model's names to the file's.
    Arrays are written one at a time. If the save is interrupted, the old file stays whole.
    """
    if not isinstance(model_or_dict, Module | Mapping):
        raise TypeError(f"save: expected a model or a dict, not {type(model_or_dict).__name__}")
    for_torch = is_transposed(layout)
    thing = model_or_dict if isinstance(model_or_dict, Module) else dict(model_or_dict)
    refuse_unreachable("save", thing, copying=False)
    thing = map_arrays(thing, _sized, also=lambda x: holds_numbers(x) or isinstance(x, np.number))
    (arrays, ties), numbers = inventory(thing), scalars(thing)
    held: dict[str, Any] = {**arrays, **{name: np.asarray(x) for name, x in numbers.items()}}
    loose = _outside_layers(thing, {*held, *ties})
    for name, table in quantized_tables(thing).items():
        if table.dtype != "float32":  # as a matrix, it is converted as the table would have been
            held[name] = np.zeros((0, table.width), host_dtype(table.dtype))

    origins = {name: Tie(name) for name in held} | ties
    flipped = {*matrix_names(thing)} if for_torch else set()
    out_in = flipped | {n for n in loose if _is_out_in(n, held[origins[n].source], for_torch)}
    bare, omitted = (bare_names(thing), computed_names(thing)) if for_torch else ({}, set())
    torch_names = {name: bare.get(name, name) for name in origins if name not in omitted}
    new = renamed("save", torch_names.values(), rename)
    names = {name: new[theirs] for name, theirs in torch_names.items() if theirs in new}

    # Each array is stored under the first of its names that is kept.
    stored: dict[str, Tie] = {}
    first: dict[str, str] = {}
    note: dict[str, Any] = {"format": 2 if out_in & {*names} else 1, "ties": {}}
    for name, in_file in names.items():
        source, turned = origins[name].source, origins[name].transposed != (name in flipped)
        if (earlier := first.setdefault(source, in_file)) == in_file:
            stored[in_file] = Tie(source, turned)
        else:
            note["ties"][in_file] = Tie(earlier, turned != stored[earlier].transposed)._asdict()
    lists = {"state": state_names(thing), "scalars": {*numbers}, "out_in": out_in}
    note |= {k: sorted(names[n] for n in v & {*names}) for k, v in lists.items() if v & {*names}}

    def describe(tie: Tie) -> Blank:
        entry = Blank(tuple(map(int, held[tie.source].shape)), dtype_of(held[tie.source]))
        return transpose(entry) if tie.transposed else entry

    def read(name: str) -> np.ndarray:
        host = to_host(held[stored[name].source])
        return transpose(host) if stored[name].transposed else host

    entries = {name: describe(tie) for name, tie in stored.items()}
    # transformers 4 refuses a file whose metadata does not name a framework.
    write_tensors(path, entries, read, {KEY: json.dumps(note), "format": "pt"})


def _sized(name: str, x: Any) -> object:
    """An array whose shape and dtype can be written before its values are read."""
    if isinstance(x, Blank):
        raise TypeError(f"save: {name} {Blank.ADVICE}")
    return x if is_array(x) and not any(map(unknown, x.shape)) else to_host(x)


def _is_out_in(name: str, x: Any, for_torch: bool) -> bool:
    """An array outside any layer is written as it is, so the file can only say how it lies."""
    if is_flipped(x) or not for_torch or len(x.shape) < 2:
        return is_flipped(x)
    if is_ours(x):
        raise ValueError(
            f"save: only its layer knows whether {name} is to be transposed; save the model "
            "itself, and leave arrays out with rename"
        )
    return True


def _outside_layers(thing: object, stored: set[str]) -> set[str]:
    """The arrays that no layer holds. Anything else there is not a setting, and would be lost."""
    layers: list[str] = []
    loose = set()
    for name, node in walk(thing):
        if isinstance(node, Module):
            layers.append(f"{name}.".lstrip("."))
        elif name.startswith(tuple(layers)):
            continue
        elif name in stored:
            loose.add(name)
        elif node is not None and children(node) is None:
            raise TypeError(f"save: {name} is of type {type(node).__name__}, not an array")
    return loose
