"""Read a recording. Every call is checked before any array is read, and nothing in it is run."""

import hashlib
import io
import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

import arraybridge

from ..._base.dtypes import NAMES
from ..._base.tensor_files import FileFormatError, PathLike, describe, open_tensors
from ..._base.types import Array
from ..._calls.observers import Call, observe
from ..._calls.operation import operations
from ..crosscheck.target_selection import result_shape
from . import format
from .capture import Capture, named_arguments
from .format import printable
from .memory_layout import Layout, inverse

_T = TypeVar("_T")


class _View(NamedTuple):
    tensor: str
    dtype: str
    shape: tuple[int, ...]
    order: list[int]


class Entry(NamedTuple):
    """A call whose arrays are still in the file."""

    op: str
    texts: dict[str, str]
    views: dict[str, _View]
    layouts: dict[str, Layout]
    settings: dict[str, Any]
    result: _View

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: view.shape for name, view in self.views.items()}


@contextmanager
def open_recording(path: PathLike) -> Iterator["Recording"]:
    with open_tensors(path) as tensors:
        yield Recording(path, tensors)


class Recording:
    def __init__(self, path: PathLike, tensors: Any) -> None:
        self.path, self._tensors = path, tensors
        self._names = set(tensors.keys())
        self._checked: set[str] = set()
        metadata = tensors.metadata() or {}
        if metadata.get("format") != format.FORMAT:
            raise FileFormatError(
                f"{path} is a safetensors file, but not a recording; "
                "make one with arraybridge record"
            )
        with self._parsing("its version"):
            version = _count(metadata["version"])
            _require(version > 0, "it is 0")
        if version > format.VERSION:
            raise FileFormatError(
                f"{path} is a recording of version {version}, and this release reads up to "
                f"version {format.VERSION}; upgrade arraybridge"
            )
        with self._parsing("its metadata"):
            facts = _typed(_json(metadata["environment"]), dict, "environment")
            self.environment = {_text(k, "a name"): _text(v, k) for k, v in facts.items()}
            self.omitted = _count(metadata["omitted"])
            self.error = _text(metadata["error"], "error")
            _require(format.CALLS in self._names, "the list of calls is missing")
            shape, dtype = vars(describe(tensors, format.CALLS)).values()
            fits = dtype == "uint8" and len(shape) == 1 and shape[0] <= format.MAX_CALLS_BYTES
            _require(fits, f"the calls must be at most {format.MAX_CALLS_BYTES:,} bytes of uint8")
            lines = tensors.get_tensor(format.CALLS).tobytes()
            whole = hashlib.sha256(lines).hexdigest() == metadata["calls_sha256"]
            _require(whole, "the calls do not match their checksum")
            few = lines.count(b"\n") <= format.MAX_CALLS
            _require(few, f"it has more than {format.MAX_CALLS:,} calls")
        self.entries: list[Entry] = []
        for number, line in enumerate(io.BytesIO(lines), 1):
            with self._parsing(f"call {number}"):
                self.entries.append(self._entry(_typed(_json(line), dict, "it")))

    @contextmanager
    def _parsing(self, what: str) -> Iterator[None]:
        try:
            yield
        except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
            why = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise FileFormatError(
                printable(f"{self.path} is damaged, in {what}: {why:.300}; copy or record it again")
            ) from None

    def _entry(self, raw: dict[str, Any]) -> Entry:
        op = _text(raw["op"], "op")
        _require(op in operations, f"{op:.40} is not one of {', '.join(operations)}")
        arrays = _typed(raw["arrays"], dict, "arrays")
        roles = operations[op].operands
        _require(arrays.keys() <= roles.keys(), f"the arrays of {op} are {', '.join(roles)}")
        views = {name: self._view(arrays[name], name) for name in roles if name in arrays}
        settings = {
            name: _integers(value, name) if isinstance(value, list) else value
            for name, value in _typed(raw["settings"], dict, "settings").items()
        }
        entry = Entry(
            op,
            {name: _text(raw[name], name) for name in format.TEXTS},
            views,
            {name: _layout(arrays[name], len(view.shape)) for name, view in views.items()},
            settings,
            self._view(raw["result"], "result"),
        )
        signature = repr((op, [(k, v.dtype, v.shape) for k, v in views.items()], settings))
        if signature not in self._checked:
            _check_call(entry)
            self._checked.add(signature)
        # A faulty kernel may give a wrong shape, but a file must not make us compute a vast one.
        due = result_shape(op, entry.shapes)
        sizes = [math.prod(view.shape) for view in (entry.result, *views.values())]
        modest = format.fits(due) and math.prod(due) <= max(format.MAX_EMPTY, 16 * max(sizes))
        _require(modest, f"the result has shape {entry.result.shape}, where {due} is due")
        return entry

    def _view(self, raw: Any, name: str) -> _View:
        raw = _typed(raw, dict, name)
        tensor, dtype = _text(raw["tensor"], "tensor"), _text(raw["dtype"], "dtype")
        shape, order = _integers(raw["shape"], "shape"), list(_integers(raw["order"], "order"))
        _require(tensor in self._names, f"the tensor of {name} is missing")
        _require(min(shape, default=0) >= 0 and format.fits(shape), f"{name} has shape {shape}")
        _require(sorted(order) == list(range(len(shape))), f"{name} has the axis order {order}")
        stored, size = describe(self._tensors, tensor), math.prod(shape)
        due = ("float64", 2 * size) if dtype == "complex128" else (dtype, size)
        _require(
            dtype in NAMES and due == (stored.dtype, math.prod(stored.shape)),
            f"{name} is {dtype} {shape}, but its tensor is {stored.dtype} {stored.shape}",
        )
        return _View(tensor, dtype, shape, order)

    def load(self, entry: Entry) -> Capture:
        arrays = {name: self._array(view) for name, view in entry.views.items()}
        result = self._array(entry.result)
        return Capture(entry.op, arrays | entry.settings, entry.layouts, result, **entry.texts)

    def _array(self, view: _View) -> np.ndarray:
        with self._parsing(f"tensor {view.tensor:.40}"):
            data = format.raw(self._tensors.get_tensor(view.tensor))
            whole = format.tensor_name(view.dtype, data) == view.tensor
            _require(whole, "its bytes do not match their checksum")
        dense = data.view(view.dtype).reshape([view.shape[axis] for axis in view.order])
        return dense.transpose(inverse(view.order))


class _Checked(BaseException):
    """Carries a call out of the front end before anything is computed."""


def intercept(op: str, arguments: dict[str, Any]) -> Call:
    """Put arguments through an operation's own checks, and give the call that would run."""

    def stop(call: Call, proceed: Callable[[], Array]) -> Array:
        raise _Checked(call)

    try:
        with observe(stop):
            getattr(arraybridge, op)(**arguments)
    except _Checked as checked:
        return checked.args[0]
    raise RuntimeError("a recording cannot be read from inside an operation")


def _check_call(entry: Entry) -> None:
    """A recorded call is a checked one: the front end must accept it and change nothing."""
    roles = operations[entry.op].operands
    for name, value in entry.settings.items():
        _require(value is None or name not in roles, f"{name} must be an array")
    for name, view in entry.views.items():
        _require(view.dtype in roles[name].accepts, f"{name} cannot be {view.dtype}")
    blanks = {k: np.broadcast_to(np.zeros((), v.dtype), v.shape) for k, v in entry.views.items()}
    checked = named_arguments(intercept(entry.op, entry.settings | blanks))

    def outline(arguments: dict[str, Any]) -> dict[str, Any]:
        return {
            name: (x.dtype, x.shape) if isinstance(x, np.ndarray) else repr(x)
            for name, x in arguments.items()
        }

    same = outline(checked) == outline(entry.settings | blanks)
    _require(same, f"its arguments are not in the form that a kernel of {entry.op} gets")


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _typed(value: Any, kind: type[_T], name: str) -> _T:
    _require(type(value) is kind, f"{name} must be {kind.__name__}, not {type(value).__name__}")
    return value


def _text(value: Any, name: str) -> str:
    _require(len(_typed(value, str, name)) <= format.MAX_TEXT, f"{name} is too long")
    return value


def _count(text: str) -> int:
    _require(text.isascii() and text.isdigit() and len(text) < 20, f"{text:.20} is not a count")
    return int(text)


def _integers(value: Any, name: str) -> tuple[int, ...]:
    _require(len(_typed(value, list, name)) <= format.MAX_RANK, f"{name} has too many axes")
    _require(all(type(n) is int and abs(n) < 2**63 for n in value), f"{name} must hold integers")
    return tuple(value)


def _layout(raw: dict[str, Any], rank: int) -> Layout:
    strides = _integers(raw["strides"], "strides")
    _require(len(strides) == rank, "there must be one stride for each axis")
    return Layout(strides, *(_typed(raw[flag], bool, flag) for flag in ("aligned", "writable")))


def _json(text: str | bytes) -> Any:
    _require(len(text) <= format.MAX_LINE, f"it is longer than {format.MAX_LINE:,} bytes")
    with suppress(RecursionError):
        return json.loads(text)
    raise ValueError("it is nested too deeply")
