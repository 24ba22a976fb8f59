"""Checkpoints: one safetensors file, shards with an index, or a folder that holds either."""

import json
import math
from collections.abc import Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

from .._backends.targets import Placement, resolve
from .._backends.transfer import from_host, to_host
from .._base.blank import Blank
from .._base.dtypes import FLOATS, HALVES
from .._base.tensor_files import FileFormatError, PathLike, describe, open_tensors, write_tensors
from .._base.types import Array, DType
from .to import holds_numbers
from .tree import Module, Tie, follow, inventory, map_arrays, walk

FORMAT = 1
_KEY = "arraybridge.checkpoint"
_INDEX_BYTES = 64 << 20


class Contents(NamedTuple):
    """What a checkpoint holds, from its headers alone."""

    shards: dict[Path, dict[str, Blank]]
    ties: dict[str, Tie]

    @property
    def arrays(self) -> dict[str, Blank]:
        return {name: x for shard in self.shards.values() for name, x in shard.items()}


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

    found, arrays = contents(path), {}
    for shard, entries in found.shards.items():
        with open_tensors(shard) as reader:
            # A conversion holds an array twice, so the largest go while memory is still empty.
            for name, entry in sorted(entries.items(), key=lambda e: -math.prod(e[1].shape)):
                stays = narrow and entry.dtype in HALVES and len(entry.shape) == 2
                convert = None if stays or entry.dtype not in FLOATS else wanted
                arrays[name] = from_host(reader.get_tensor(name), place, convert, copy=False)
    tied = {name: follow(tie, arrays) for name, tie in found.ties.items()}
    return {name: arrays[name] for name in found.arrays} | tied


def _reads_narrow_weights(place: Placement) -> bool:
    kernels = place.library.kernels.get("linear", ())
    return any(kernel.narrow_weights and kernel.serves(place.target) for kernel in kernels)


def save(path: PathLike, model_or_dict: Module | Mapping[str, Any]) -> None:
    """Write a model's arrays, or a dict of arrays, as safetensors. Tied arrays are stored once.

    If the save is interrupted, the old file stays whole.
    """
    if not isinstance(model_or_dict, Module | Mapping):
        raise TypeError(f"save: expected a model or a dict, not {type(model_or_dict).__name__}")

    def host(name: str, x: Any) -> Array:
        if isinstance(x, Blank):
            raise TypeError(f"save: {name} {Blank.ADVICE}")
        return to_host(x)

    thing = model_or_dict if isinstance(model_or_dict, Module) else dict(model_or_dict)
    thing = map_arrays(thing, host, also=holds_numbers)
    arrays, ties = inventory(thing)
    _refuse_leftovers(thing, {*arrays, *ties})
    note = {"format": FORMAT, "ties": {name: tie._asdict() for name, tie in ties.items()}}
    write_tensors(path, arrays, {_KEY: json.dumps(note)})


def _refuse_leftovers(thing: Any, stored: set[str]) -> None:
    """A layer's settings are not data, but anything else in a dict would be lost."""
    layers: list[str] = []
    for name, node in walk(thing):
        if isinstance(node, Module):
            layers.append(f"{name}.".lstrip("."))
        elif not (
            name in stored
            or node is None
            or isinstance(node, dict | list | tuple)
            or name.startswith(tuple(layers))
        ):
            raise TypeError(f"save: {name} is of type {type(node).__name__}, not an array")


def contents(path: PathLike) -> Contents:
    """Read a checkpoint's index and headers."""
    path = _entry_point(Path(path))
    listed = _read_index(path) if path.suffix == ".json" else {path: None}
    found = Contents({}, {})
    for shard, names in listed.items():
        with open_tensors(shard) as reader:
            held = reader.keys()
            if absent := sorted(set(names or ()) - set(held)):
                raise FileFormatError(f"{path} lists {absent[0]!r} in {shard.name}, which lacks it")
            found.shards[shard] = {name: describe(reader, name) for name in names or held}
            found.ties.update(_read_ties(shard, reader.metadata() or {}, found.shards[shard]))
    return found


def _entry_point(path: Path) -> Path:
    if not path.exists():
        raise FileNotFoundError(
            f"{path} does not exist; give a .safetensors file, its index, or a model's folder"
        )
    if not path.is_dir():
        return path
    patterns = ("model.safetensors", "model.safetensors.index.json", "*.safetensors.index.json")
    for pattern in (*patterns, "*.safetensors"):
        found = sorted(file for file in path.glob(pattern) if not file.name.startswith("."))
        if len(found) > 1:
            names = ", ".join(file.name for file in found)
            raise FileFormatError(f"{path} holds {names}; name one, or add the shards' index")
        if found:
            return found[0]
    raise FileNotFoundError(f"{path} holds no .safetensors file; pickled weights are not read")


def _parse(path: Path, text: str | bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"{path} does not hold valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise FileFormatError(f"{path} holds a JSON {type(parsed).__name__}, not an object")
    return parsed


def _read_index(path: Path) -> Mapping[Path, list[str] | None]:
    if not path.is_file() or path.stat().st_size > _INDEX_BYTES:
        raise FileFormatError(f"{path}: an index is a file of at most {_INDEX_BYTES >> 20} MiB")
    weight_map = _parse(path, path.read_bytes()).get("weight_map")
    if not weight_map or not isinstance(weight_map, dict):
        raise FileFormatError(f'{path} is not a checkpoint\'s index: it has no "weight_map"')
    shards: dict[str, list[str]] = {}
    for name, shard in weight_map.items():
        if not isinstance(shard, str):
            raise FileFormatError(f"{path}: the shard of {name!r} must be a file's name")
        shards.setdefault(shard, []).append(name)
    files: dict[Path, list[str]] = {}
    for shard, names in shards.items():
        # Judged by its text alone, since a download cache fills its folders with links.
        windows = PureWindowsPath(shard)
        if windows.anchor or ".." in windows.parts or not shard.isprintable() or len(shard) > 255:
            raise FileFormatError(f"{path}: {shard[:255]!r} is not a file inside its folder")
        file = path.parent / PurePosixPath(*windows.parts)
        if not file.exists():
            raise FileNotFoundError(f"{path} lists the shard {shard!r}, which does not exist")
        files.setdefault(file, []).extend(names)
    return files


def _read_ties(path: Path, metadata: dict[str, str], arrays: dict[str, Blank]) -> dict[str, Tie]:
    if _KEY not in metadata:
        return {}
    note = _parse(path, metadata[_KEY])
    if note.get("format") != FORMAT:
        raise FileFormatError(
            f"{path} has checkpoint format {note.get('format')!r}, but this release reads "
            f"{FORMAT}; upgrade arraybridge"
        )
    try:
        ties = {name: Tie(**tie) for name, tie in note["ties"].items()}
        for name, (source, transposed) in ties.items():
            if name in arrays or (len(arrays[source].shape) != 2 and transposed):
                raise KeyError(name)
    except (AttributeError, KeyError, TypeError) as error:
        raise FileFormatError(f"{path} has a damaged list of tied arrays: {error!r}") from None
    return ties
