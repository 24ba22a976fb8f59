"""Checkpoints: one safetensors file, shards with an index, or a folder that holds either."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._backends.targets import Placement, resolve
from .._backends.transfer import from_host, to_host
from .._base.blank import Blank
from .._base.dtypes import FLOATS, HALVES, host_dtype
from .._base.tensor_files import FileFormatError, PathLike, TensorFile, write_tensors
from .._base.types import Array, DType
from .holders import children
from .layouts import mark_as_ours, mark_as_transpose
from .module import Module
from .narrowing import at_least, refuse_overflow
from .quantized import quantized_tables
from .shards import parse_json, shards_of
from .to import holds_numbers
from .tree import Tie, follow, inventory, map_arrays, refuse_unreachable, scalars, state_names, walk

FORMAT = 1
_KEY = "arraybridge.checkpoint"


class _Notes(NamedTuple):
    """What a file's metadata says about its arrays."""

    ties: dict[str, Tie]
    state: set[str]
    scalars: set[str]


def load(path: PathLike, target: str = "numpy", *, dtype: DType = None) -> dict[str, Array]:
    """Read a checkpoint's arrays, by name, onto a target. No code in the file is run.

    ``path`` is a safetensors file, the JSON index of a sharded one, or a folder with either.
    ``dtype`` converts the floating arrays. ``dtype="auto"`` prepares them for float32
    arithmetic: half-precision matrices stay as stored if the target has a kernel that reads
    them in place, and everything else becomes float32.
    """
    place = resolve(target)
    auto = isinstance(dtype, str) and dtype == "auto"
    wanted = "float32" if auto else None if dtype is None else place.dtype_name(dtype)
    if wanted not in (None, *FLOATS):
        raise TypeError(f"load: dtype converts floating arrays, so it cannot be {wanted}")
    narrow = auto and _reads_narrow_weights(place)

    arrays: dict[str, Array] = {}
    for file, entries, notes in _open_shards(path):
        read: dict[str, Any] = dict.fromkeys(entries)  # in the file's order
        # A conversion holds an array twice, so the largest go while memory is still empty.
        for name, entry in sorted(entries.items(), key=lambda e: -math.prod(e[1].shape)):
            host, held = file.read(name), entry.dtype
            if name in notes.scalars:
                read[name] = host[()]
                continue
            eight = held.startswith("float8")  # no target computes with these
            convert = None
            if narrow and len(entry.shape) == 2 and (eight or held in HALVES):
                convert = "bfloat16" if eight else None
            elif eight or held in FLOATS:
                convert = wanted
                if wanted and not eight and name in notes.state:
                    convert = at_least(held, wanted, place)
            host = host.astype(np.float32) if eight else host
            read[name] = from_host(host, place, convert, copy=False)
            refuse_overflow(f"load: {name}", host, read[name])
            del host
        for name, tie in notes.ties.items():
            read[name] = follow(tie, read)
            if tie.transposed:
                mark_as_transpose(read[name], read[tie.source])
        if _KEY in file.metadata:
            mark_as_ours(read.values())
        arrays = arrays | read
    return arrays


def _reads_narrow_weights(place: Placement) -> bool:
    kernels = place.library.kernels.get("linear", ())
    return any(kernel.narrow_weights and kernel.serves(place.target) for kernel in kernels)


def save(path: PathLike, model_or_dict: Module | Mapping[str, object]) -> None:
    """Write a model's arrays, or a dict of arrays, as safetensors. Tied arrays are stored once.

    If the save is interrupted, the old file stays whole.
    """
    if not isinstance(model_or_dict, Module | Mapping):
        raise TypeError(f"save: expected a model or a dict, not {type(model_or_dict).__name__}")

    def host(name: str, x: Array) -> np.ndarray:
        if isinstance(x, Blank):
            raise TypeError(f"save: {name} {Blank.ADVICE}")
        return to_host(x)

    thing = model_or_dict if isinstance(model_or_dict, Module) else dict(model_or_dict)
    refuse_unreachable("save", thing, copying=False)
    thing = map_arrays(thing, host, also=lambda x: holds_numbers(x) or isinstance(x, np.number))
    (arrays, ties), numbers = inventory(thing), scalars(thing)
    _refuse_leftovers(thing, {*arrays, *ties, *numbers})
    note = {"format": FORMAT, "ties": {name: tie._asdict() for name, tie in ties.items()}}
    lists = {"state": state_names(thing), "scalars": numbers}
    note |= {key: sorted(names) for key, names in lists.items() if names}
    tensors = {name: np.asarray(x) for name, x in {**arrays, **numbers}.items()}
    for name, table in quantized_tables(thing).items():
        if table.dtype != "float32":  # as a matrix, it is converted as the table would have been
            tensors[name] = np.zeros((0, table.width), host_dtype(table.dtype))
    write_tensors(path, tensors, {_KEY: json.dumps(note)})


def _refuse_leftovers(thing: object, stored: set[str]) -> None:
    """A layer's settings are not data, but anything else in a dict would be lost."""
    layers: list[str] = []
    for name, node in walk(thing):
        if isinstance(node, Module):
            layers.append(f"{name}.".lstrip("."))
        elif not (
            name in stored
            or node is None
            or children(node) is not None
            or name.startswith(tuple(layers))
        ):
            raise TypeError(f"save: {name} is of type {type(node).__name__}, not an array")


def contents(path: PathLike) -> dict[str, Blank]:
    """The shapes and dtypes of a checkpoint's arrays, from its headers alone."""
    return {
        name: entry
        for _, entries, notes in _open_shards(path)
        for name, entry in entries.items()
        if name not in notes.scalars
    }


def _open_shards(path: PathLike) -> Iterator[tuple[TensorFile, dict[str, Blank], _Notes]]:
    """Each file is opened once, so its header and its values are of one version."""
    index, shards = shards_of(Path(path))
    for shard, names in shards.items():
        with TensorFile.open(shard) as file:
            stored = file.names
            notes = _read_notes(shard, file)
            if absent := sorted({*(names or ())} - {*stored, *notes.ties}):
                raise FileFormatError(
                    f"{index} lists {absent[0]!r} in {shard.name}, which lacks it"
                )
            wanted = [*(names or stored), *(tie.source for tie in notes.ties.values())]
            yield file, {n: file.describe(n) for n in wanted if n not in notes.ties}, notes


def _read_notes(path: Path, file: TensorFile) -> _Notes:
    stored = set(file.names)
    # The first files did not list their state, which was the scales of quantized layers.
    scales = {n for n in stored if n.endswith("scales") and f"{n[:-6]}codes" in stored}
    if _KEY not in file.metadata:
        # safetensors' own save_model stores a shared tensor once, and its other names here.
        shared = {n: Tie(x) for n, x in file.metadata.items() if x in stored and n not in stored}
        shared.pop("format", None)
        return _Notes(shared, scales, set())
    note = parse_json(path, file.metadata[_KEY])
    if note.get("format") != FORMAT:
        raise FileFormatError(
            f"{path} has checkpoint format {note.get('format')!r}, but this release reads "
            f"{FORMAT}; upgrade arraybridge"
        )
    try:
        ties = {name: Tie(**tie) for name, tie in note["ties"].items()}
        for name, (source, transposed) in ties.items():
            if name in stored or source not in stored:
                raise KeyError(name)
            if transposed and len(file.describe(source).shape) < 2:
                raise KeyError(name)
        return _Notes(ties, scales | {*note.get("state", ())}, {*note.get("scalars", ())})
    except (AttributeError, KeyError, TypeError) as error:
        raise FileFormatError(f"{path} has a damaged list of tied arrays: {error!r}") from None
