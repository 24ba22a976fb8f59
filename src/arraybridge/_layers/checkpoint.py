"""Read a checkpoint: one safetensors file, shards with an index, or a folder that holds either."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._backends.targets import Placement, resolve
from .._backends.transfer import from_host
from .._base.blank import Blank
from .._base.dtypes import FLOATS, HALVES
from .._base.tensor_files import FileFormatError, PathLike, TensorFile
from .._base.types import Array, DType
from .layouts import mark_as_ours, mark_as_transpose
from .narrowing import at_least, refuse_overflow
from .shards import parse_json, shards_of
from .tree import Tie, follow

FORMATS = (1, 2)
"""The second adds the list ``out_in``, without which a reader would take weights wrongly."""
KEY = "arraybridge.checkpoint"


class _Notes(NamedTuple):
    """What a file's metadata says about its arrays."""

    ties: dict[str, Tie]
    state: set[str]
    scalars: set[str]
    out_in: set[str]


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
                if not eight and name in notes.state:
                    convert = at_least(held, wanted, place)
            host = host.astype(np.float32) if eight else host
            read[name] = from_host(host, place, convert, copy=False)
            refuse_overflow(f"load: {name}", host, read[name])
            del host
        for name, tie in notes.ties.items():
            read[name] = follow(tie, read)
            if tie.transposed:
                mark_as_transpose(read[name], read[tie.source])
        if KEY in file.metadata:
            mark_as_ours(read.values())
            mark_as_ours([read[name] for name in notes.out_in & {*read}], flipped=True)
        arrays = arrays | read
    return arrays


def _reads_narrow_weights(place: Placement) -> bool:
    kernels = place.library.kernels.get("linear", ())
    return any(kernel.narrow_weights and kernel.serves(place.target) for kernel in kernels)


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
    if KEY not in file.metadata:
        # safetensors' own save_model stores a shared tensor once, and its other names here.
        shared = {n: Tie(x) for n, x in file.metadata.items() if x in stored and n not in stored}
        shared.pop("format", None)
        return _Notes(shared, scales, set(), set())
    note = parse_json(path, file.metadata[KEY])
    if note.get("format") not in FORMATS:
        raise FileFormatError(
            f"{path} has checkpoint format {note.get('format')!r}, but this release reads "
            f"up to {FORMATS[-1]}; upgrade arraybridge"
        )
    try:
        ties = {name: Tie(**tie) for name, tie in note["ties"].items()}
        for name, (source, transposed) in ties.items():
            if name in stored or source not in stored:
                raise KeyError(name)
            if transposed and len(file.describe(source).shape) < 2:
                raise KeyError(name)
        state, numbers, out_in = ({*note.get(key, ())} for key in ("state", "scalars", "out_in"))
        return _Notes(ties, scales | state, numbers, out_in)
    except (AttributeError, KeyError, TypeError) as error:
        raise FileFormatError(f"{path} has a damaged list of tied arrays: {error!r}") from None
