"""Compiled code that runs a list of frames, one after another, over one table of addresses.

A script is 64-bit words: a header, then two for each entry of the table, then two for each stage.
An entry names one of the launch's arrays, or the arena, or nothing, and adds some bytes to its
address. A stage names a frame, and the entry at which that frame's slots begin. The entry before
those is a word in which the frame's flag is left.

The arena starts with the table, which is followed by each thread's scratch memory.
"""

import functools
from collections.abc import Callable

from numba import cfunc, njit, types

from .._cache import compile_cached, fingerprint
from .._frame import FIELDS, FUNCTION, THREADS
from .._native import atomic_or, call_task, words
from .._schedule import allowed_threads, given_address, run_frame

ENTRIES, MEMORY, PITCH = 0, 1, 2  # the table's length; where scratch memory starts; each thread's
HEADER = 3
ARENA, NOTHING = -1, -2

Launch = Callable[[int, int, int, int, int, int, int], tuple[int, int]]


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


@functools.cache
def _compiled() -> tuple[Launch, int, object]:
    signature = types.UniTuple(types.int64, 2)(*[types.int64] * 7)
    decorator = functools.partial(njit, nogil=True, no_cfunc_wrapper=True)
    launch = compile_cached(decorator, signature, _launch, f"stages_{fingerprint()}")
    task = types.int64(*[types.int64] * 4)
    joined = compile_cached(cfunc, task, _side_by_side, f"side_by_side_{fingerprint()}")
    return launch.get_overload(signature), joined.address, (launch, joined)


def launcher() -> Launch:
    return _compiled()[0]


def side_by_side() -> int:
    """Return the address of the task of a frame that joins others."""
    return _compiled()[1]
