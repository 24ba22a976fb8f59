"""One safetensors file, read with clear errors and written whole or not at all."""

import os
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from .blank import Blank
from .dtypes import host_dtype

PathLike = str | os.PathLike[str]

STORED_DTYPES = {"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}"
    for kind, least in [("int", 8), ("uint", 8), ("float", 16)]
    for bits in (8, 16, 32, 64)
    if bits >= least
}


class FileFormatError(ValueError):
    """A file is cut off, damaged, of another kind, or from a later release."""


@contextmanager
def open_tensors(path: PathLike) -> Iterator[Any]:
    """A ``safe_open`` reader. It reads rather than maps, so the file adds nothing to our memory."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise FileFormatError(f"{path} is not a regular file")
    try:
        with safe_open(path, framework="numpy", backend="pread") as reader:
            yield reader
    except SafetensorError as error:
        raise FileFormatError(
            f"{path} is cut off, damaged or not a safetensors file ({error}); "
            "download or save it again"
        ) from None


def describe(reader: Any, name: str) -> Blank:
    """A tensor's shape and dtype, from the header alone."""
    entry = reader.get_slice(name)
    if (dtype := entry.get_dtype()) not in STORED_DTYPES:
        raise FileFormatError(
            f"{name} has dtype {dtype}; arraybridge reads {', '.join(STORED_DTYPES)}"
        )
    # safetensors can read bfloat16 only once NumPy has been taught it.
    return Blank(tuple(entry.get_shape()), host_dtype(STORED_DTYPES[dtype]).name)


def write_tensors(
    path: PathLike, tensors: Mapping[str, np.ndarray], metadata: dict[str, str] | None = None
) -> None:
    """Write host arrays of any layout. Until the new file is whole, the old one stays."""
    for name, x in tensors.items():
        if x.dtype.name not in STORED_DTYPES.values() or name == "__metadata__":
            raise TypeError(f"safetensors cannot store {name!r} with dtype {x.dtype.name}")
    # safetensors takes the bytes as they lie in memory.
    dense = {name: np.asarray(x, x.dtype.name, order="C") for name, x in tensors.items()}
    with replacing(Path(path)) as draft:
        try:
            save_file(dense, draft, metadata)
        except SafetensorError as error:
            raise OSError(f"could not write {path}, which is unchanged: {error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of ``path`` if the block ends well."""
    path = path.resolve()  # write through a link
    if path.exists() and not path.is_file():
        raise IsADirectoryError(f"{path} is not a file; give a name such as model.safetensors")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its folder does not exist")
    with tempfile.TemporaryDirectory(prefix=".arraybridge-", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch()
        mode = (path if path.exists() else draft).stat().st_mode  # the old file's, or the umask's
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(stat.S_IMODE(mode))
        draft.replace(path)
