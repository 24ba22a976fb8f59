"""Arrays that note what is done to them, and their namespace."""

import operator
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn, Protocol

import numpy as np

from .._backends.backend import Backend
from .._backends.library import Library
from .._backends.loading import add_stand_in
from .._backends.registry import is_array, library_of
from .._base.types import Device, DType
from .._calls.definition import Definition
from .call_site import location
from .graph import NotReplayable, TraceError, Value, mapped
from .reach import is_own


class Recorder(Protocol):
    def record(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Make a call on the real arrays, note it, and give stand-ins for its results."""


active: ContextVar[Recorder | None] = ContextVar("tracer", default=None)

_ABOUT_TYPES = {"finfo", "iinfo", "result_type", "can_cast", "isdtype", "broadcast_shapes"}
_ABOUT_LAYOUT = {"size", "dim", "numel", "stride", "is_contiguous", "is_floating_point"}
_RAW_MEMORY = {"data", "ctypes", "flat", "base", "grad"}


def refuse(what: str) -> NoReturn:
    raise TraceError(
        f"compile: {location() or 'the function'} {what}, but a compiled function is traced once "
        "for all values; use the namespace's `where`, or move this outside the compiled function"
    )


class StandIn:
    """Wraps a real array while a function is traced."""

    __slots__ = ("__weakref__", "_array", "_tracer", "_value")
    __array_priority__ = 1000
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, tracer: Recorder, array: Any, value: Value) -> None:
        self._tracer, self._array, self._value = tracer, array, value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._array, name)
        if name in _RAW_MEMORY:
            refuse(f"reads an array's {name}")
        if is_array(found) or isinstance(found, np.generic):
            return self._tracer.record(f".{name}", operator.attrgetter(name), self)
        if not callable(found) or name in _ABOUT_LAYOUT:
            return found
        return partial(self._tracer.record, f".{name}", partial(_method, name), self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this. Code that tests for the real class must get a real array."""
        frame = sys._getframe(1)
        if (
            type(self._array).__name__ in (names := frame.f_code.co_names)
            and "isinstance" in names
            and is_own(frame.f_globals.get("__name__"))
            and active.get() is self._tracer
        ):
            raise NotReplayable
        return type(self)

    def __copy__(self) -> Any:
        return library_of(self).xp.asarray(self, copy=True)

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __repr__(self) -> str:
        return f"<stand-in for {self._value.dtype}{list(self._value.shape)}>"

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Any:
        return iter([self[i] for i in range(len(self))])  # type: ignore[index]

    def __array_namespace__(self, *, api_version: str | None = None) -> object:
        return library_of(self).xp

    def _ufunc(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        standard = (
            method == "__call__" and not kwargs and isinstance(self._array, np.ndarray | np.generic)
        )
        name = ufunc.__name__ if standard else f"numpy.{ufunc.__name__}.{method}"
        return self._tracer.record(name, getattr(ufunc, method), *args, **kwargs)

    @classmethod
    def __array_function__(
        cls, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        found: list[StandIn] = []
        mapped((args, kwargs), StandIn, found.append)
        name = f"{getattr(function, '__module__', None) or 'array'}.{function.__name__}"
        return found[0]._tracer.record(name, function, *args, **(kwargs or {}))


def _method(name: str, x: object, /, *args: object, **kwargs: object) -> object:
    return getattr(x, name)(*args, **kwargs)


def _reader(self: StandIn, *args: object, **kwargs: object) -> NoReturn:
    refuse("reads an array's value")


def _operator(name: str, function: Callable[..., Any], *, swap: bool = False) -> Callable[..., Any]:
    def apply(self: StandIn, *others: object) -> Any:
        return self._tracer.record(name, function, *((*others, self) if swap else (self, *others)))

    return apply


for _name in "bool int float complex index array dlpack contains reduce_ex".split():  # noqa: SIM905
    setattr(StandIn, f"__{_name}__", _reader)
for _name in "neg pos abs invert lt le gt ge eq ne getitem setitem".split():  # noqa: SIM905
    setattr(StandIn, f"__{_name}__", _operator(f"__{_name}__", getattr(operator, f"__{_name}__")))
for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():  # noqa: SIM905
    _plain, _in_place = (getattr(operator, f"__{i}{_name}__") for i in ("", "i"))
    setattr(StandIn, f"__{_name}__", _operator(f"__{_name}__", _plain))
    setattr(StandIn, f"__r{_name}__", _operator(f"__{_name}__", _plain, swap=True))
    setattr(StandIn, f"__i{_name}__", _operator(f"__i{_name}__", _in_place))


def real(thing: Any) -> Any:
    """The arrays that stand-ins wrap."""
    return mapped(thing, StandIn, lambda x: x._array)


def _tracer_of(*things: object) -> Recorder | None:
    found: list[StandIn] = []
    mapped(things, StandIn, found.append)
    return found[0]._tracer if found else active.get()


def _recorded(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if (tracer := _tracer_of(args, kwargs)) is None:
        return function(*args, **kwargs)
    return tracer.record(name, function, *args, **kwargs)


class RecordedNamespace:
    """A library's own namespace, whose functions are recorded."""

    def __init__(self, inner: object, prefix: str = "") -> None:
        self._inner, self._prefix = inner, prefix

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._inner, name)
        if name in ("linalg", "fft"):
            return RecordedNamespace(found, f"{name}.")
        if name in _ABOUT_TYPES:
            return lambda *args, **kwargs: found(*real(args), **kwargs)
        if name.startswith("_") or isinstance(found, type) or not callable(found):
            return found
        return partial(_recorded, self._prefix + name, found)


class StandInBackend(Backend):
    """Answers for stand-ins as the real backend does for their arrays, but shows no values."""

    def __init__(self, inner: Backend, kind: type) -> None:
        super().__init__(RecordedNamespace(inner.namespace), [kind])
        self._inner, self.dtype_advice = inner, inner.dtype_advice

    def devices(self) -> Mapping[str, Device]:
        return self._inner.devices()

    def dtypes(self, device: Device) -> Mapping[str, DType]:
        return self._inner.dtypes(device)

    def device_of(self, x: Any) -> str | None:
        return self._inner.device_of(real(x))

    def device_like(self, x: Any) -> Device:
        return self._inner.device_like(real(x))

    def device_scope(self, x: Any) -> Any:
        return self._inner.device_scope(real(x))

    def from_list(self, value: Any, dtype: DType, device: Device) -> Any:
        return _recorded(
            "asarray", self._inner.namespace.asarray, value, dtype=dtype, device=device
        )

    def to_device(self, x: Any, device: Device) -> Any:
        return _recorded(".to_device", self._inner.to_device, x, device)

    def write_at(self, buffer: Any, new: Any, start: Any, *, axis: int) -> Any:
        return _recorded("write_at", self._inner.write_at, buffer, new, start, axis=axis)

    def to_numpy(self, x: Any) -> NoReturn:
        refuse("moves an array's values to the host")

    def call_key(self, operands: tuple[Any, ...]) -> None:
        return None

    def readable(self, x: Any) -> bool:
        return False

    def tracing(self) -> bool:
        return True


def stand_in_library(
    library: Library, base: type[StandIn] = StandIn, backend: type[StandInBackend] = StandInBackend
) -> Library:
    """The library of the stand-ins for another's arrays."""
    known: dict[Any, Any] = library.compiled
    if base not in known:
        protocol = library.backend.function_protocol
        methods = {protocol: vars(StandIn)["__array_function__"]} if protocol else {}
        # A stand-in that refuses nothing must leave NumPy's operators as its array would.
        if base is StandIn or hasattr(library.backend.array_types[0], "__array_ufunc__"):
            methods["__array_ufunc__"] = StandIn._ufunc
        kind = type(base.__name__, (base,), {"__slots__": (), **methods})
        made = Library(library.name, backend(library.backend, kind), {})
        made.record = _record_operation
        add_stand_in(kind, made)
        known[base] = made
    return known[base]


def _record_operation(operation: Definition, settings: tuple[Any, ...], *operands: Any) -> Any:
    args, kwargs = operation.arguments(operands, settings)
    return _recorded(operation.name, operation, *args, **kwargs)  # type: ignore[arg-type]
