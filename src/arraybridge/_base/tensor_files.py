"""One safetensors file, read with clear errors and written whole or not at all."""

import errno
import json
import math
import os
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from safetensors import SafetensorError, safe_open

from .blank import Blank
from .dtypes import host_dtype

PathLike = str | os.PathLike[str]

STORED_DTYPES = {"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}"
    for kind, least in [("int", 8), ("uint", 8), ("float", 16)]
    for bits in (8, 16, 32, 64)
    if bits >= least
}
_CODES = {name: code for code, name in STORED_DTYPES.items()}


class FileFormatError(ValueError):
    """A file is cut off, damaged, of another kind, or from a later release."""


_FLOAT8 = {
    "F8_E4M3": "float8_e4m3fn", "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E8M0": "float8_e8m0fnu",
}  # fmt: skip

OTHER_FORMATS = {
    **dict.fromkeys([".bin", ".pt", ".pth", ".ckpt"], "torch.load(path, weights_only=True)"),
    ".npz": "dict(numpy.load(path))",
    ".npy": "numpy.load(path)",
    ".gguf": "the gguf package",
    ".h5": "h5py",
    ".onnx": "the onnx package",
    ".msgpack": "flax.serialization",
}
"""By suffix: what reads weights that are not safetensors."""

_SIGNATURES = {
    b"GGUF": ".gguf", b"\x93NUMPY": ".npy", b"\x89HDF": ".h5", b"PK\x03\x04": ".bin",
    b"\x80\x02\x8a": ".bin",
}  # fmt: skip


def other_format(path: PathLike, reader: str) -> str:
    return (
        f"{path} is not a safetensors file, and arraybridge reads no other kind. Read it with "
        f"{reader}, then give a dict of its arrays to arraybridge.fill or arraybridge.save"
    )


def _why_unreadable(path: Path, start: bytes, error: SafetensorError) -> str:
    if start[8:9] != b"{":  # where a safetensors header begins
        kinds = [kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)]
        if start.startswith(b"version https://git-lfs"):
            return f"{path} is a Git LFS pointer; fetch the file itself with git lfs pull"
        if kind := path.suffix if path.suffix in OTHER_FORMATS else next(iter(kinds), None):
            return other_format(path, OTHER_FORMATS[kind])
    return (
        f"{path} is cut off, damaged or not a safetensors file ({error}); download or save it again"
    )


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[Any, BinaryIO]]:
    """A ``safe_open`` reader and a plain file, on one version of a file that may be replaced."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise FileFormatError(f"{path} is not a regular file")
    while True:
        # This comes first because safetensors calls any file that it cannot open missing.
        with open(path, "rb") as file:
            try:
                with safe_open(path, framework="numpy", backend="pread") as reader:
                    with open(path, "rb") as again:
                        if not os.path.sameopenfile(file.fileno(), again.fileno()):
                            continue
                    yield reader, file
                    return
            except SafetensorError as error:
                file.seek(0)
                raise FileFormatError(_why_unreadable(Path(path), file.read(32), error)) from None


@contextmanager
def open_tensors(path: PathLike) -> Iterator[Any]:
    """A ``safe_open`` reader. It reads rather than maps, so the file adds nothing to our memory."""
    with _opened(path) as (reader, _):
        yield reader


class TensorFile:
    """An open file that any tool may have written. Unlike safetensors, it reads float8 to NumPy."""

    def __init__(self, path: PathLike, reader: Any, file: BinaryIO) -> None:
        self._path, self._reader, self._file = path, reader, file
        self.names: list[str] = reader.keys()
        self.metadata: dict[str, str] = reader.metadata() or {}

    @classmethod
    @contextmanager
    def open(cls, path: PathLike) -> Iterator[Self]:
        with _opened(path) as (reader, file):
            yield cls(path, reader, file)

    def describe(self, name: str) -> Blank:
        entry = self._reader.get_slice(name)
        if entry.get_dtype() not in _FLOAT8:
            return describe(self._reader, name)
        import ml_dtypes  # slow to import, and seldom needed

        dtype = np.dtype(getattr(ml_dtypes, _FLOAT8[entry.get_dtype()]))
        return Blank(tuple(entry.get_shape()), dtype.name)

    def read(self, name: str) -> np.ndarray:
        entry = self.describe(name)
        if entry.dtype not in _FLOAT8.values():
            try:
                return self._reader.get_tensor(name)
            except SafetensorError as error:
                raise FileFormatError(_why_unreadable(Path(self._path), b"", error)) from None
        start, header = self._header
        begin, end = header[name]["data_offsets"]
        self._file.seek(start + begin)
        return np.frombuffer(self._file.read(end - begin), entry.dtype).reshape(entry.shape)

    @cached_property
    def _header(self) -> tuple[int, dict[str, Any]]:
        """Where the data begins, and the header, which safetensors has checked."""
        self._file.seek(0)
        size = int.from_bytes(self._file.read(8), "little")
        return 8 + size, json.loads(self._file.read(size))


def describe(reader: Any, name: str) -> Blank:
    """A tensor's shape and dtype, from the header alone."""
    entry = reader.get_slice(name)
    if (dtype := entry.get_dtype()) not in STORED_DTYPES:
        raise FileFormatError(
            f"{name} has dtype {dtype}; arraybridge reads {', '.join(STORED_DTYPES)}"
        )
    # safetensors can read bfloat16 only once NumPy has been taught it.
    return Blank(tuple(entry.get_shape()), host_dtype(STORED_DTYPES[dtype]).name)


def file_head(entries: Mapping[str, Blank], metadata: dict[str, str]) -> tuple[bytes, list[str]]:
    """All that comes before a file's arrays, and the order in which they must follow."""
    # The widest come first, so that each array is aligned for a reader that maps the file.
    order = sorted(entries, key=lambda name: -host_dtype(entries[name].dtype).itemsize)
    header: dict[str, object] = {"__metadata__": metadata}
    end = 0
    for name in order:
        shape, dtype = entries[name].shape, entries[name].dtype
        start, end = end, end + math.prod(shape) * host_dtype(dtype).itemsize
        header[name] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, order


def write_tensors(
    path: PathLike,
    entries: Mapping[str, Blank],
    read: Callable[[str], np.ndarray],
    metadata: dict[str, str],
) -> None:
    """Write arrays of any layout, asking ``read`` for one at a time.

    Until the new file is whole, the old one stays. safetensors' own writer needs all at once.
    """
    for name, entry in entries.items():
        if entry.dtype not in _CODES or name == "__metadata__":
            raise TypeError(f"safetensors cannot store {name!r} with dtype {entry.dtype}")
    head, order = file_head({name: entries[name] for name in sorted(entries)}, metadata)
    with replacing(Path(path)) as draft:
        try:
            with draft.open("wb") as file:
                file.write(head)
                for name in order:
                    _write_array(file, name, entries[name], read(name))
        except OSError as error:
            raise OSError(f"could not write {path}, which is unchanged: {error}") from None


def _write_array(file: BinaryIO, name: str, entry: Blank, host: np.ndarray) -> None:
    if host.shape != entry.shape:  # a lazy array may have promised another
        raise ValueError(f"{name} has shape {entry.shape}, but its values have {host.shape}")
    dense = np.asarray(host, host_dtype(entry.dtype), order="C")
    file.write(dense.reshape(-1).view(np.uint8).data)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of ``path`` if the block ends well."""
    path = path.resolve()  # write through a link
    if path.exists() and not path.is_file():
        raise IsADirectoryError(f"{path} is not a file; give a name such as model.safetensors")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its folder does not exist")
    # Renaming needs no right to the old file. Its mode is heeded even for root, who has them all.
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "the file is read-only", str(path))
    with tempfile.TemporaryDirectory(prefix=".arraybridge-", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch()
        mode = (path if path.exists() else draft).stat().st_mode  # the old file's, or the umask's
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(stat.S_IMODE(mode))
        draft.replace(path)
