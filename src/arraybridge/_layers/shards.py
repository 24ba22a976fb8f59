"""Which files make up a checkpoint: one, the shards of an index, or those of a folder."""

import glob
import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from .._base.tensor_files import OTHER_FORMATS, FileFormatError, other_format

_INDEX_BYTES = 64 << 20


def shards_of(path: Path) -> tuple[Path, Mapping[Path, list[str] | None]]:
    """The file that a path leads to, and each shard with the names to read; None means all."""
    if not path.exists():
        raise FileNotFoundError(
            f"{path} does not exist; give a .safetensors file, its index, or a model's folder"
        )
    file = _choose(path) if path.is_dir() else path
    return file, _read_index(file) if file.suffix == ".json" else {file: None}


def _choose(folder: Path) -> Path:
    files = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    patterns = ("model.safetensors.index.json", "model.safetensors", "*.safetensors.index.json")
    for pattern in (*patterns, "*.safetensors"):
        found = [file for file in files if file.match(pattern)]
        if len(found) == 1:
            # A save in one form does not remove an older save in the other.
            stem = found[0].name.partition(".safetensors")[0]
            single = folder / f"{stem}.safetensors"
            if found[0] == single:
                found += [f for f in files if f.match(f"{glob.escape(stem)}-*-of-*.safetensors")]
            elif single in files and single not in _read_index(found[0]):
                found.append(single)
        if len(found) > 1:
            names = ", ".join(file.name for file in found)
            raise FileFormatError(f"{folder} holds {names}; name one file, or the shards' index")
        if found:
            return found[0]
    others = [other_format(f, OTHER_FORMATS[f.suffix]) for f in files if f.suffix in OTHER_FORMATS]
    why = others[0] if others else "arraybridge reads no other kind"
    raise FileNotFoundError(f"{folder} holds no .safetensors file; {why}")


def parse_json(path: Path, text: str | bytes) -> dict[str, Any]:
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
    weight_map = parse_json(path, path.read_bytes()).get("weight_map")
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
