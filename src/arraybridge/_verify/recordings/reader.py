"""Read a recording. Every call is checked before any array is read, and nothing in it is run."""

import hashlib
import io
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._base.dtypes import NAMES
from ..._base.tensor_files import FileFormatError, PathLike, describe
from ..._base.types import T
from ..._calls.definition import Definition
from ..._calls.operands import reconcile
from ..._calls.operation import installed, operations
from ..._calls.plan import Plan
from . import format
from .capture import Capture, map_parts, parts
from .memory_layout import Layout
from .operators import OperatorCall

OPERATOR = "it is a library's own operator"
"""The reason beside a call that only its library's plugin can check."""
FUNCTION = "it is a function of the standard"
"""The same beside a call of one, which has no operation to check its arguments."""


@dataclass(frozen=True)
class View:
    tensor: str
    dtype: str
    shape: tuple[int, ...]
    order: tuple[int, ...]


class Entry(NamedTuple):
    """A call whose arrays are still in the file."""

    op: str
    texts: dict[str, str]
    views: dict[str, View]
    layouts: dict[str, Layout]
    settings: dict[str, object]
    result: View | tuple[View, ...]

    @property
    def outline(self) -> dict[str, object]:
        """Its arguments, with arrays of zeros that take no memory."""
        zeros = {k: np.broadcast_to(np.zeros((), v.dtype), v.shape) for k, v in self.views.items()}
        return self.settings | zeros


class Recording:
    """The calls of a file, given the reader that `open_tensors` made for it."""

    def __init__(self, path: PathLike, tensors: Any) -> None:
        self.path, self._tensors, self._names = path, tensors, set(tensors.keys())
        self.operations = operations | installed()
        metadata = tensors.metadata() or {}
        if metadata.get("format") != format.FORMAT:
            advice = "make one with arraybridge record"
            raise FileFormatError(f"{path} is a safetensors file, but not a recording; {advice}")
        with self._parsing("its version"):
            version = _count(metadata["version"])
            _require(version > 0, "it is 0")
        if version > format.VERSION:
            raise FileFormatError(
                f"{path} is a recording of version {version}, and this release reads up to "
                f"version {format.VERSION}; upgrade arraybridge"
            )
        with self._parsing("its metadata"):
            facts = _object(metadata["environment"])
            self.environment = {_text(k, "a name"): _text(v, k) for k, v in facts.items()}
            self.omitted = _count(metadata["omitted"])
            reasons = _object(metadata.get("not_judged", "{}")).items()
            self.not_judged = {_text(k, "a reason"): _typed(n, int, k) for k, n in reasons}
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
        self.entries: list[tuple[Entry, str]] = []
        """Each call, with the reason if it cannot be replayed here."""
        for number, line in enumerate(io.BytesIO(lines), 1):
            with self._parsing(f"call {number}"):
                entry = self._entry(_object(line))
                operation = self.operations.get(entry.op)
                if entry.op.startswith(format.STANDARD):
                    self.entries.append((entry, FUNCTION))
                elif operation is None and format.is_operator(entry.op):
                    self.entries.append((entry, OPERATOR))
                else:
                    self.entries.append((entry, _obstacle(operation, entry)))

    @contextmanager
    def _parsing(self, what: str) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
            why = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            why = "it is nested too deeply" if isinstance(error, RecursionError) else why
            message = f"{self.path} is damaged, in {what}: {why:.300}; copy or record it again"
            raise FileFormatError(format.printable(message)) from None

    def _entry(self, raw: dict[str, Any]) -> Entry:
        arrays, result = _typed(raw["arrays"], dict, "arrays"), raw["result"]
        views = {name: self._view(view, name) for name, view in arrays.items()}
        return Entry(
            _text(raw["op"], "op"),
            {name: _text(raw[name], name) for name in format.TEXTS},
            views,
            {name: _layout(arrays[name], len(view.shape)) for name, view in views.items()},
            {k: format.decode(v) for k, v in _typed(raw["settings"], dict, "settings").items()},
            map_parts(self._view, tuple(result) if result and type(result) is list else result),
        )

    def _view(self, raw: Any, name: str = "result") -> View:
        raw = _typed(raw, dict, name)
        tensor, dtype = _text(raw["tensor"], "tensor"), _text(raw["dtype"], "dtype")
        shape, order = _integers(raw["shape"], "shape"), _integers(raw["order"], "order")
        _require(tensor in self._names, f"the tensor of {name} is missing")
        _require(min(shape, default=0) >= 0 and format.fits(shape), f"{name} has shape {shape}")
        _require(sorted(order) == list(range(len(shape))), f"{name} has the axis order {order}")
        stored, size = describe(self._tensors, tensor), math.prod(shape)
        due = ("float64", 2 * size) if dtype == "complex128" else (dtype, size)
        _require(
            dtype in NAMES and due == (stored.dtype, math.prod(stored.shape)),
            f"{name} is {dtype} {shape}, but its tensor is {stored.dtype} {stored.shape}",
        )
        return View(tensor, dtype, shape, order)

    def load(self, entry: Entry) -> Capture:
        arrays = {name: self.array(view) for name, view in entry.views.items()}
        operation, result = self.operations[entry.op], map_parts(self.array, entry.result)
        return Capture(operation, arrays, entry.settings, entry.layouts, result, **entry.texts)

    def load_operator(self, entry: Entry) -> OperatorCall:
        arrays = {name: self.array(view) for name, view in entry.views.items()}
        return OperatorCall(
            entry.op, arrays=arrays, strides={k: x.strides for k, x in entry.layouts.items()},
            settings=entry.settings, result=tuple(map(self.array, parts(entry.result))),
            **entry.texts,
        )  # fmt: skip

    def array(self, view: View) -> np.ndarray:
        with self._parsing(f"tensor {view.tensor:.40}"):
            data = format.raw(self._tensors.get_tensor(view.tensor))
            whole = format.tensor_name(view.dtype, data) == view.tensor
            _require(whole, "its bytes do not match their checksum")
        dense = data.view(view.dtype).reshape([view.shape[axis] for axis in view.order])
        return dense.transpose(np.argsort(view.order))


def _obstacle(operation: Definition | None, entry: Entry) -> str:
    """Why a call cannot be replayed here. One that was never a checked call raises."""
    if operation is None:
        return "the operation is not installed"
    given, known = entry.outline, operation.signature.parameters
    if unknown := [name for name in given if name.partition(".")[0] not in known]:
        return f"the installed version of the operation has no argument {unknown[0]:.40}"
    try:
        _check_call(operation, entry, given)
    except Exception as error:
        # Ours accept for ever what they once did. Another's may have changed since.
        if operation.__module__.startswith("arraybridge."):
            raise
        return f"the installed version of the operation refuses the call: {error!r:.200}"
    return ""


def _check_call(operation: Definition, entry: Entry, given: dict[str, object]) -> None:
    """A recorded call is a checked one: the operation must accept it and change nothing."""
    args, kwargs = operation.from_names(given)
    operands, settings, _ = operation.split(*args, **kwargs)
    library, operands = reconcile(entry.op, operation.roles(len(operands)), operands)
    plan = Plan(operation, library, operands, settings)
    checked = given | operation.by_name(plan.viewed(operands), plan.settings)
    for name, old in given.items():
        new = checked[name]
        a, b = ((x.dtype, x.shape) if isinstance(x, np.ndarray) else repr(x) for x in (old, new))
        _require(a == b, f"{name} is not in the form that a kernel of {entry.op} gets")
    # A faulty kernel may give a wrong shape, but a file must not make us compute a vast one.
    shapes = operation.shape(*args, **kwargs) if operation.shape else []
    largest = max(math.prod(view.shape) for view in (*parts(entry.result), *entry.views.values()))
    for due in shapes if isinstance(shapes, list) else [shapes]:
        modest = format.fits(due) and math.prod(due) <= max(format.MAX_EMPTY, 16 * largest)
        _require(modest, f"the result is far too small, where {due} is due")


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _typed(value: Any, kind: type[T], name: str) -> T:
    _require(type(value) is kind, f"{name} must be {kind.__name__}, not {type(value).__name__}")
    return value


def _text(value: object, name: str) -> str:
    _require(len(text := _typed(value, str, name)) <= format.MAX_TEXT, f"{name} is too long")
    return text


def _count(text: str) -> int:
    _require(text.isascii() and text.isdigit() and len(text) < 20, f"{text:.20} is not a count")
    return int(text)


def _integers(value: object, name: str) -> tuple[int, ...]:
    _require(len(items := _typed(value, list, name)) <= format.MAX_RANK, f"{name} is too long")
    _require(all(type(n) is int and abs(n) < 2**63 for n in items), f"{name} must hold integers")
    return tuple(items)


def _layout(raw: dict[str, object], rank: int) -> Layout:
    strides = _integers(raw["strides"], "strides")
    _require(len(strides) == rank, "there must be one stride for each axis")
    return Layout(strides, *(_typed(raw[flag], bool, flag) for flag in ("aligned", "writable")))


def _object(text: str | bytes) -> dict[str, Any]:
    _require(len(text) <= format.MAX_LINE, f"it is longer than {format.MAX_LINE:,} bytes")
    return _typed(json.loads(text), dict, "it")
