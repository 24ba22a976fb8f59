"""How threads share out a frame's tasks, all without the GIL.

A team's state is a header followed by a task queue for each thread. The caller deals each queue a
run of tasks. A thread takes its own one at a time and then those of the others, so a thread that is
asleep or descheduled holds up nothing that it has not begun.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import cfunc, njit, types
from numba.extending import register_jitable

from ._cache import compile_cached, fingerprint
from ._frame import (
    ABSENT,
    FIRST,
    FUNCTION,
    LAST,
    NEEDS_WORKERS,
    NULL_OPERAND,
    OUT_OF_MEMORY,
    SCRATCH,
    SLOTS,
    THREADS,
)
from ._native import (
    acquire,
    atomic_add,
    atomic_load,
    atomic_or,
    atomic_swap,
    call_clock,
    call_count,
    call_parallel,
    call_task,
    free,
    give_way,
    malloc,
    pause,
    release,
    words,
)

# Words of the header. Groups that different threads write lie 128 bytes apart.
BUSY = 0  # a caller has the team; others work alone meanwhile
CORES = 1
STARTED = 2  # how many queues have a thread, the caller's included
THREAD_COUNT = 3  # a C function that returns the present limit on threads, or 0
NONE = 4  # if a launch's table holds NumPy arrays, the address of None; otherwise 0
OPENMP = 5  # the address of a second state, whose queues OpenMP's threads serve, or 0
OPENMP_RESUMES = 6  # the time, in nanoseconds, until which that one is avoided
PARALLEL, THREAD_NUMBER, CLOCK, VISIT = 7, 8, 9, 10  # its C functions: OpenMP's, and `_visit`
WORKED = 11  # the nanoseconds that its caller spent on tasks
FRAME, TABLE, MEMORY, WORKING = 16, 17, 18, 19  # the launch in hand, and how many threads it has
PITCH = 20  # the bytes of its memory that each thread has
DONE, FLAG = 32, 33
HEADER_BYTES = 48 * 8

# Words of a queue. It holds the LEFT tasks that come before END.
LEFT, END, ASLEEP, WAKE_LOCK, NUMBER, TEAM = range(6)
QUEUE_BYTES = 128

NDARRAY_DATA = object.__basicsize__ // 8  # an ndarray's data pointer follows the object header
_PAUSES = 256  # between offers of the core to other threads: a few microseconds
_OFFERS = 100  # before a worker sleeps: half a millisecond, which bridges the Python between calls
_STALL = 500_000  # nanoseconds; far longer than waking a thread takes, and less than a time slice
_STALL_PENALTY = 30  # avoiding OpenMP for this many times each stall keeps stalls to 3% of the time
_FORGIVEN = 500_000_000  # nanoseconds of that penalty, so that a stray stall changes nothing

_inner = register_jitable(_nrt=False, error_model="numpy", no_cfunc_wrapper=True)
_alive: list[Any] = []


@_inner
def _work(team: int, number: int, awaited: bool) -> None:
    """Run the tasks of one queue, then help the others.

    A launch cannot end while this thread has tasks to report. Only then may the header be read,
    unless the thread is ``awaited`` by the caller in any case.
    """
    header, done, flag, turn = words(team), 0, 0, 0
    queue = team + HEADER_BYTES + number * QUEUE_BYTES
    while True:
        left = atomic_add(queue, LEFT, -1) if atomic_load(queue, LEFT) > 0 else 0
        if left > 0:
            frame = words(header[FRAME])
            scratch = header[MEMORY] + number * header[PITCH]
            task = (header[FRAME], header[TABLE], words(queue)[END] - left, scratch)
            flag |= call_task(frame[FUNCTION], task)
            done += 1
            continue
        turn += 1
        if not (done or awaited) or turn >= header[WORKING]:
            break
        queue = team + HEADER_BYTES + (number + turn) % header[WORKING] * QUEUE_BYTES
    if flag:
        atomic_or(team, FLAG, flag)
    if done:
        atomic_add(team, DONE, done)


def _serve(queue: int) -> None:
    """The life of a worker: spin for a while, then sleep until woken."""
    own, spins = words(queue), 0
    while True:
        spins += 1
        if atomic_load(queue, LEFT) > 0:
            _work(own[TEAM], own[NUMBER], False)
            spins = 0
        elif spins % _PAUSES:
            pause()
        elif spins < _PAUSES * _OFFERS:
            give_way()
        else:
            atomic_swap(queue, ASLEEP, 1)
            # Whoever clears ASLEEP decides: the caller by waking, the worker by staying up.
            if atomic_load(queue, LEFT) <= 0 or not atomic_swap(queue, ASLEEP, 0):
                acquire(own[WAKE_LOCK], 1)
            spins = 0


@_inner
def _now(borrowed: int) -> int:
    return int(call_clock(words(borrowed)[CLOCK], ()) * 1e9)


def _visit(borrowed: int) -> None:
    """What each thread of an OpenMP team runs."""
    header = words(borrowed)
    number, began = call_count(header[THREAD_NUMBER], ()), _now(borrowed)
    if number < header[WORKING]:
        _work(borrowed, number, True)
    if number == 0:
        header[WORKED] = _now(borrowed) - began


@_inner
def _work_with_openmp(team: int, borrowed: int, limit: int) -> None:
    """OpenMP waits for all its threads, which on busy cores takes a time slice for each launch.

    Our own workers are never waited for, so after a few such stalls they take over for a while.
    """
    header, began = words(borrowed), _now(borrowed)
    # Asking for fewer threads than last time would make OpenMP end the others.
    call_parallel(header[PARALLEL], (header[VISIT], borrowed, types.int32(limit), types.int32(0)))
    ended = _now(borrowed)
    waited = ended - began - header[WORKED]
    if waited > max(_STALL, header[WORKED] // 2):
        owed = max(words(team)[OPENMP_RESUMES], ended - _FORGIVEN)
        words(team)[OPENMP_RESUMES] = owed + _STALL_PENALTY * waited


@_inner
def _deal(team: int, first: int, count: int, threads: int) -> None:
    """Fill the queues, and wake the workers that sleep."""
    for number in range(threads):
        queue = team + HEADER_BYTES + number * QUEUE_BYTES
        start, end = count * number // threads, count * (number + 1) // threads
        words(queue)[END] = first + end
        atomic_swap(queue, LEFT, end - start)
        if atomic_load(queue, ASLEEP) and atomic_swap(queue, ASLEEP, 0):
            release(words(queue)[WAKE_LOCK])


@_inner
def run_frame(
    address: int, team: int, limit: int, table: int, memory: int, pitch: int, threads: int
) -> int:
    """Run a frame's tasks, on ``threads`` threads if the team is free, and return the status."""
    frame, header = words(address), words(team)
    first, count = frame[FIRST], frame[LAST] - frame[FIRST]
    chosen = team
    if threads > 1 and header[OPENMP] and _now(header[OPENMP]) >= header[OPENMP_RESUMES]:
        chosen = header[OPENMP]
    elif threads > header[STARTED]:
        return NEEDS_WORKERS
    if threads < 2 or atomic_swap(team, BUSY, 1):
        flag = 0
        for task in range(first, first + count):
            flag |= call_task(frame[FUNCTION], (address, table, task, memory))
        return flag
    state = words(chosen)
    state[FRAME], state[TABLE], state[MEMORY], state[WORKING] = address, table, memory, threads
    state[PITCH], state[DONE], state[FLAG] = pitch, 0, 0
    _deal(chosen, first, count, threads)
    if chosen == team:
        _work(team, 0, True)
    else:
        _work_with_openmp(team, chosen, limit)
    spins = 0
    while atomic_load(chosen, DONE) < count:
        spins += 1
        if spins % _PAUSES:
            pause()
        else:
            give_way()
    flag = state[FLAG]
    atomic_swap(team, BUSY, 0)
    return flag


@_inner
def allowed_threads(team: int, wanted: int) -> int:
    header = words(team)
    threads = min(wanted, header[CORES])
    if threads > 1 and header[THREAD_COUNT]:
        threads = max(min(threads, call_count(header[THREAD_COUNT], ())), 1)
    return threads


@_inner
def given_address(team: int, given: int, slot: int) -> int:
    """Read an address from the table that Python gave."""
    entry, none = words(given)[slot], words(team)[NONE]
    if none:
        return ABSENT if entry == none else words(entry)[NDARRAY_DATA]
    return entry


def _launch(address: int, team: int, limit: int, given: int) -> int:
    """Run a frame on the operands in the table ``given``, with up to ``limit`` threads."""
    frame = words(address)
    threads = allowed_threads(team, min(frame[THREADS], limit))
    table = malloc(8 * frame[SLOTS] + 128 + threads * frame[SCRATCH])
    if not table:
        return OUT_OF_MEMORY
    status = 0
    for slot in range(frame[SLOTS]):
        entry = given_address(team, given, slot)
        if not entry:
            status = NULL_OPERAND
        words(table)[slot] = entry
    if not status:
        memory = (table + 8 * frame[SLOTS] + 127) & -128
        status = run_frame(address, team, limit, table, memory, frame[SCRATCH], threads)
    free(table)
    return status


@functools.cache
def launcher() -> Callable[[int, int, int, int], int]:
    """Return the compiled `_launch`. Skipping Numba's dispatcher halves the cost of a call."""
    signature = types.int64(*[types.int64] * 4)
    decorator = functools.partial(njit, nogil=True, no_cfunc_wrapper=True)
    _alive.append(compile_cached(decorator, signature, _launch, f"launch_{fingerprint()}"))
    return _alive[-1].get_overload(signature)


@functools.cache
def entry_point(*, openmp: bool) -> int:
    """Return the address of the C function that OpenMP's threads run, or that our own do."""
    function = _visit if openmp else _serve
    name = f"{function.__name__}_{fingerprint()}"
    _alive.append(compile_cached(cfunc, types.void(types.int64), function, name))
    return _alive[-1].address
