"""Write a recording. Arrays wait in a nameless file, so memory holds one call at a time."""

import hashlib
import json
import platform
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ..._backends.loading import specs
from ..._base.blank import Blank
from ..._base.tensor_files import PathLike, file_head, replacing
from . import format
from .capture import Capture, map_parts, parts
from .memory_layout import layout_of, memory_order
from .operators import OperatorCall

_CHUNK = 1 << 20


class _Stored(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    file: IO[bytes]
    start: int
    size: int


class Writer:
    """Takes calls one by one. Nothing appears at the path until `commit`."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).resolve()  # the recorded code may change the working folder
        if self.path.exists() and not self.path.is_file():
            raise IsADirectoryError(f"{path} is not a file; give a name such as run.safetensors")
        with _writing(self.path):
            # Unbuffered, so that a forked child has nothing of ours to flush.
            self._data = tempfile.TemporaryFile(dir=self.path.parent, buffering=0)  # noqa: SIM115
            self._lines = tempfile.TemporaryFile(dir=self.path.parent, buffering=0)  # noqa: SIM115
        self._tensors: dict[str, _Stored] = {}
        self._matrices: set[tuple[object, ...]] = set()
        self._digest = hashlib.sha256()
        self.calls = 0
        self.omitted = 0
        """Calls that ran, but had no values to read or were past the format's limits."""
        self.not_judged: Counter[str] = Counter()
        """Calls of a library's operators that nothing could judge, by the words that say why."""

    def close(self) -> None:
        self._data.close()
        self._lines.close()

    @property
    def full(self) -> bool:
        room = format.MAX_CALLS_BYTES - self._lines.tell()
        return self.calls >= format.MAX_CALLS or room < format.MAX_LINE

    def add(self, call: Capture | OperatorCall | None) -> None:
        with _writing(self.path):
            line = self._line(call) if call and not self.full else b""
            if not 0 < len(line) <= format.MAX_LINE:
                self.omitted += 1
                return
            _write_all(self._lines, memoryview(line))
        self._digest.update(line)
        self.calls += 1

    def _line(self, call: Capture | OperatorCall) -> bytes:
        """Store a call's arrays, and give its line, which is empty if the format cannot hold it."""
        try:
            settings = {name: format.encode(value) for name, value in call.settings.items()}
        except TypeError:
            return b""
        if not all(format.fits(x.shape) for x in (*parts(call.result), *call.arrays.values())):
            return b""
        entry = {
            "op": call.op,
            **{name: getattr(call, name)[-format.MAX_TEXT :] for name in format.TEXTS},
            "arrays": {
                k: self._store(x) | call.layouts[k]._asdict() for k, x in call.arrays.items()
            },
            "settings": settings,
            "result": map_parts(self._store, call.result),
        }
        return json.dumps(entry, separators=(",", ":")).encode() + b"\n"

    def _store(self, x: np.ndarray) -> dict[str, object]:
        """Store an array in the order of its memory, so that its views share one tensor."""
        order, dtype = memory_order(layout_of(x).strides), x.dtype.name
        dense = x.transpose(order)
        data = format.raw(dense)
        name = format.tensor_name(dtype, data)
        if name not in self._tensors and x.ndim == 2:
            # A library with no views holds a tied weight twice, once transposed.
            mark = (dtype, dense.diagonal()[:16].tobytes())
            if (*mark, dense.shape[::-1]) in self._matrices:
                twin = format.tensor_name(dtype, format.raw(dense.T))
                name, order = (twin, order[::-1]) if twin in self._tensors else (name, order)
            self._matrices.add((*mark, dense.shape))
        if name not in self._tensors:
            start = self._data.tell()
            _write_all(self._data, data.data)
            # safetensors has no complex128, so that is stored as pairs.
            held = ("float64", (*dense.shape, 2)) if dtype == "complex128" else (dtype, dense.shape)
            self._tensors[name] = _Stored(*held, self._data, start, data.size)
        return {"tensor": name, "dtype": dtype, "shape": x.shape, "order": order}

    def commit(self, environment: dict[str, str] | None = None, error: str = "") -> None:
        """Write the file. safetensors' own writer would need every tensor in memory at once."""
        size = self._lines.tell()
        tensors = self._tensors | {format.CALLS: _Stored("uint8", (size,), self._lines, 0, size)}
        metadata = {
            "format": format.FORMAT,
            "version": str(format.VERSION),
            "environment": json.dumps(environment or this_environment()),
            "calls_sha256": self._digest.hexdigest(),
            "omitted": str(self.omitted),
            "not_judged": json.dumps(dict(self.not_judged.most_common(format.MAX_REASONS))),
            "error": error.encode(errors="replace").decode()[: format.MAX_TEXT],
        }
        head, names = file_head({k: Blank(x.shape, x.dtype) for k, x in tensors.items()}, metadata)
        with _writing(self.path), replacing(self.path) as draft, draft.open("wb") as file:
            file.write(head)
            for _, _, source, start, size in map(tensors.__getitem__, names):
                source.seek(start)
                for done in range(0, size, _CHUNK):
                    file.write(source.read(min(_CHUNK, size - done)))


def _write_all(file: IO[bytes], data: memoryview) -> None:
    while data:
        data = data[file.write(data) :]


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = f"could not write {path}, which is unchanged: {error.strerror or error}"
        raise OSError(error.errno, why) from None


def this_environment() -> dict[str, str]:
    """The platform, and the version of each array library that is in use."""
    python, system = platform.python_version(), platform.platform()
    versions = {spec.package: version_of(spec.package) for spec in specs().values()}
    in_use = {package: version for package, version in versions.items() if version}
    return {"arraybridge": version_of("arraybridge"), "python": python, "platform": system} | in_use


def version_of(package: str) -> str:
    """The version of an imported package, or of the one that holds it; else ``""``."""
    modules = [sys.modules.get(name) for name in (package, package.partition(".")[0])]
    return next((str(m.__version__) for m in modules if m and hasattr(m, "__version__")), "")
