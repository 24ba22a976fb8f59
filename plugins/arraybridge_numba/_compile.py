"""Turn a kernel and the types of its fields into machine code, through Numba's disk cache."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from numba import cfunc, types
from numba.extending import intrinsic

from ._frame import FIELDS, WORKSPACE
from ._simd import Machine, Pointer, Value, Variable, Walk, emitting

Job = SimpleNamespace
Kernel = Callable[[Job, Value], None]
Fields = tuple[tuple[str, str, Any], ...]  # name, kind, and a dtype or a constant's value

_TASK = types.int64(types.int64, types.int64, types.int64, types.int64)
_sources: dict[int, tuple[Kernel, Fields, Machine]] = {}


@functools.cache
def _package_digest() -> str:
    """Numba only notices edits to a function's own file, but ours are built from many."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def fingerprint(*details: Any) -> str:
    return hashlib.sha256(repr((_package_digest(), details)).encode()).hexdigest()[:16]


def cached(decorator: Callable[..., Any], signature: Any, function: Any, name: str) -> Any:
    """Compile now, under a name that gives the function cache files of its own."""
    function.__qualname__ = name
    # Numba raises RuntimeError if no folder is writable, and OSError if the disk is full.
    with contextlib.suppress(RuntimeError, OSError):
        return decorator(signature, cache=True, _nrt=False, error_model="numpy")(function)
    return decorator(signature, _nrt=False, error_model="numpy")(function)


def emit(source: tuple[Kernel, Fields, Machine], builder: Any, arguments: Any) -> Any:
    """Emit one task: read the fields from the frame, run the kernel and return its flag."""
    kernel, fields, machine = source
    with emitting(builder):
        frame, operands, task, scratch = map(Value, arguments)
        words, addresses = Pointer(frame, "int64", machine), Pointer(operands, "int64", machine)
        job = Job(machine=machine, flag=Variable(0))
        readers: dict[str, Callable[[Value, Any], Any]] = {
            "constant": lambda word, value: value,
            "int": lambda word, _: word,
            "float": lambda word, _: word.view("float64"),
            "operand": lambda word, dtype: Pointer(addresses[word], dtype, machine),
            "shared": lambda word, dtype: Pointer(addresses[WORKSPACE] + word, dtype, machine),
            "scratch": lambda word, dtype: Pointer(scratch + word, dtype, machine),
            "table": lambda word, dtype: (words + word).view(dtype),
            "walk": lambda word, _: Walk(words + word),
        }
        for at, (name, kind, detail) in enumerate(fields, FIELDS):
            setattr(job, name, readers[kind](words[at], detail))
        kernel(job, task)
        return job.flag.raw


@intrinsic(prefer_literal=True)
def _run(context: Any, key: Any, frame: Any, operands: Any, task: Any, scratch: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(_sources[key.literal_value], builder, arguments[1:])

    return types.int64(key, frame, operands, task, scratch), generate


@functools.cache
def task_function(kernel: Kernel, fields: Fields, machine: Machine) -> Any:
    """Return the compiled ``(frame, operands, task, scratch) -> flag`` of a kernel."""
    name = f"{kernel.__name__}_{fingerprint(kernel.__module__, kernel.__name__, fields, machine)}"
    key = int(name[-15:], 16)
    _sources[key] = (kernel, fields, machine)

    def task(frame: int, operands: int, index: int, scratch: int) -> int:
        return _run(key, frame, operands, index, scratch)

    return cached(cfunc, _TASK, task, name)
