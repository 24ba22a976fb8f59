"""Turn a kernel and the kinds of its job's fields into machine code."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import cfunc, types
from numba.extending import intrinsic

from ._cache import compile_cached, fingerprint
from ._compiler_thread import with_numba
from ._frame import FIELDS
from ._job import Job, Kernel
from ._simd import Machine, Pointer, Value, Walk, emitting


class Source(NamedTuple):
    """All that a task's code depends on."""

    kernel: Kernel[Any]
    job: type[Job]
    fields: tuple[tuple[str, str, object], ...]
    """Each field's name, its kind, and its dtype or, for a constant, its value."""
    machine: Machine


_TASK = types.int64(types.int64, types.int64, types.int64, types.int64)
_sources: dict[int, Source] = {}
_compiled: dict[Source, Any] = {}


def emit(source: Source, builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
    """Emit one task: read the fields from the frame, run the kernel and return its flag."""
    machine = source.machine
    with emitting(builder):
        frame, table, task, scratch = map(Value, arguments)
        words, addresses = Pointer(frame, "int64", machine), Pointer(table, "int64", machine)
        readers: dict[str, Callable[[Value, Any], object]] = {
            "constant": lambda word, value: value,
            "int": lambda word, _: word,
            "float": lambda word, _: word.view("float64"),
            "slot": lambda word, dtype: Pointer(addresses[word], dtype, machine),
            "slots": lambda word, dtypes: [
                Pointer(addresses[words[word + at]], dtype, machine)
                for at, dtype in enumerate(dtypes)
            ],
            "scratch": lambda word, dtype: Pointer(scratch + word, dtype, machine),
            "table": lambda word, dtype: (words + word).view(dtype),
            "walk": lambda word, _: Walk(words + word),
        }
        fields: dict[str, Any] = {
            name: readers[kind](words[at], detail)
            for at, (name, kind, detail) in enumerate(source.fields, FIELDS)
        }
        job = source.job(**fields)
        job.enter(machine)
        source.kernel(job, task)
        return job.flag.raw


@intrinsic(prefer_literal=True)
def _run(
    context: object, key: Any, frame: object, table: object, task: object, scratch: object
) -> object:
    def generate(
        context: object, builder: ir.IRBuilder, _: object, given: list[ir.Value]
    ) -> ir.Value:
        return emit(_sources[key.literal_value], builder, given[1:])

    return types.int64(key, frame, table, task, scratch), generate


def _compile(source: Source) -> None:
    if source in _compiled:  # another thread asked first
        return
    kernel = source.kernel
    digest = fingerprint(kernel.__module__, kernel.__name__, source.fields, source.machine)
    key = int(digest[1:], 16)
    _sources[key] = source

    def task(frame: int, table: int, index: int, scratch: int) -> int:
        return _run(key, frame, table, index, scratch)

    _compiled[source] = compile_cached(cfunc, _TASK, task, f"{kernel.__name__}_{digest}")


def task_address(source: Source) -> int:
    """Return the address of the C function ``(frame, table, task, scratch) -> flag``."""
    if source not in _compiled:
        with_numba(lambda: _compile(source))
    return _compiled[source].address
