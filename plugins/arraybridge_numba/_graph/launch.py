"""Compiled code that runs a list of frames, one after another, over one table of addresses.

A script is 64-bit words: a header, then two for each entry of the table, then two for each stage.
An entry names one of the launch's arrays, or the arena, or nothing, and adds some bytes to its
address. A stage names a frame, and the entry at which that frame's slots begin. The entry before
those is a word in which the frame's flag is left.

The arena starts with the table, which is followed by each thread's scratch memory.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import cfunc, njit, types

from .._cache import compile_cached, fingerprint
from .._frame import FIELDS, FUNCTION, THREADS
from .._native import atomic_or, call_task, words
from .._schedule import NDARRAY_DATA, allowed_threads, given_address, run_frame

ENTRIES, MEMORY, PITCH = 0, 1, 2  # the table's length; where scratch memory starts; each thread's
HEADER = 3
ARENA, NOTHING = -1, -2

# Words of an ndarray, as NumPy's C interface fixes them.
_TYPE, _RANK, _SHAPE, _STRIDES, _DTYPE = (NDARRAY_DATA + word for word in (-1, 1, 2, 3, 5))


def _launch(
    address: int, team: int, limit: int, given: int, arena: int, first: int, last: int
) -> tuple[int, int]:
    """Run stages until one has a status. Return the first that has not run, and that status."""
    script, table = words(address), words(arena)
    for entry in range(script[ENTRIES] if first == 0 else 0):
        source, base = script[HEADER + 2 * entry], 0
        if source != NOTHING:
            base = arena if source == ARENA else given_address(team, given, source)
        table[entry] = base + script[HEADER + 2 * entry + 1]
    stages = words(address + 8 * (HEADER + 2 * script[ENTRIES]))
    memory, allowed = arena + script[MEMORY], allowed_threads(team, limit)
    for stage in range(first, last):
        frame, entry = stages[2 * stage], stages[2 * stage + 1]
        threads = min(words(frame)[THREADS], allowed)
        status = run_frame(frame, team, limit, arena + 8 * entry, memory, script[PITCH], threads)
        if status < 0:
            return stage, status
        if status:
            table[entry - 1] = status
            return stage + 1, status
    return last, 0


def _side_by_side(frame: int, table: int, task: int, scratch: int) -> int:
    """The task of a frame that joins others. It lists a frame, an entry and a task for each."""
    own = words(frame + 8 * (FIELDS + 3 * task))
    slots = table + 8 * own[1]
    flag = call_task(words(own[0])[FUNCTION], (own[0], slots, own[2], scratch))
    if flag:
        atomic_or(slots, -1, flag)
    return flag


def _alike(given: int, count: int, expected: int) -> bool:
    """Whether NumPy arrays have the listed types, dtypes, ranks, sizes and strides."""
    wanted, at = words(expected), 0
    for index in range(count):
        array = words(words(given)[index])
        if array[_TYPE] != wanted[at] or array[_DTYPE] != wanted[at + 1]:
            return False
        rank = wanted[at + 2]
        if array[_RANK] & 0xFFFFFFFF != rank:
            return False
        for axis in range(rank):
            if words(array[_SHAPE])[axis] != wanted[at + 3 + axis]:
                return False
            if words(array[_STRIDES])[axis] != wanted[at + 3 + rank + axis]:
                return False
        at += 3 + 2 * rank
    return True


_alive: list[Any] = []


def _callable(
    function: Callable[..., object], returns: types.Type, count: int, **options: bool
) -> Any:
    signature, name = returns(*[types.int64] * count), f"{function.__name__}_{fingerprint()}"
    decorator = functools.partial(njit, no_cfunc_wrapper=True, **options)
    _alive.append(compile_cached(decorator, signature, function, name))
    return _alive[-1].get_overload(signature)


class Native(NamedTuple):
    launch: Callable[[int, int, int, int, int, int, int], tuple[int, int]]
    alike: Callable[[int, int, int], bool]
    side_by_side: int
    """The address of the task of a frame that joins others."""


@functools.cache
def native() -> Native:
    task = types.int64(*[types.int64] * 4)
    joined = compile_cached(cfunc, task, _side_by_side, f"side_by_side_{fingerprint()}")
    _alive.append(joined)
    launch = _callable(_launch, types.UniTuple(types.int64, 2), 7, nogil=True)
    return Native(launch, _callable(_alike, types.boolean, 3), joined.address)
