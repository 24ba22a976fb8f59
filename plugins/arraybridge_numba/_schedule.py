"""How threads share out a frame's tasks, all without the GIL.

A team has a board, and on it a seat for each thread. The caller deals each seat a run of tasks. A
thread takes its own one at a time and then those of the others, so a thread that is asleep or
descheduled holds up nothing that it has not begun.
"""

import functools
from typing import Any

from numba import cfunc, njit, types
from numba.extending import register_jitable

from ._compile import cached, fingerprint
from ._frame import FIRST, FUNCTION, INDIRECT, LAST, OPERANDS, OUT_OF_MEMORY, SCRATCH, SEATS
from ._native import (
    acquire,
    atomic_add,
    atomic_load,
    atomic_or,
    atomic_swap,
    call_count,
    call_parallel,
    call_task,
    free,
    give_way,
    malloc,
    pause,
    release,
    stack_words,
    words,
)

# Words of the board. Groups that different threads write lie 128 bytes apart.
BUSY = 0  # a caller holds the board; others work alone meanwhile
SIZE = 1  # how many seats have a thread
LIMIT = 2  # a C function that returns the present limit on threads, or 0
PARALLEL = 3  # for a team that is OpenMP's: GOMP_parallel, omp_get_thread_num and `_visit`
SEAT_NUMBER = 4
VISIT = 5
FRAME, MEMORY, TAKEN, ADDRESSES = 16, 17, 18, 19  # the job in hand
DONE, FLAGS = 32, 33
BOARD_BYTES = 48 * 8

# Words of a seat.
LEFT, END, ASLEEP, BELL, NUMBER, BOARD = range(6)
SEAT_BYTES = 128

_DATA = object.__basicsize__ // 8  # an ndarray's data pointer follows the object header
# A worker spins for about half a millisecond, which bridges the Python between two calls.
_PAUSES, _ROUNDS = 256, 100

_inner = register_jitable(_nrt=False, error_model="numpy", no_cfunc_wrapper=True)


@_inner
def _work(board: int, number: int, stays: bool) -> None:
    """Run the tasks of one seat, then help the others.

    The job cannot end while this thread has tasks to report, and only then may it be read, unless
    the thread ``stays``: the caller is known to wait for it.
    """
    job, done, flags, turn = words(board), 0, 0, 0
    seat = board + BOARD_BYTES + number * SEAT_BYTES
    while True:
        left = atomic_add(seat, LEFT, -1) if atomic_load(seat, LEFT) > 0 else 0
        if left > 0:
            frame = words(job[FRAME])
            scratch = job[MEMORY] + number * frame[SCRATCH]
            task = (job[FRAME], board + 8 * ADDRESSES, words(seat)[END] - left, scratch)
            flags |= call_task(frame[FUNCTION], task)
            done += 1
            continue
        turn += 1
        if not (done or stays) or turn >= job[TAKEN]:
            break
        seat = board + BOARD_BYTES + (number + turn) % job[TAKEN] * SEAT_BYTES
    if flags:
        atomic_or(board, FLAGS, flags)
    if done:
        atomic_add(board, DONE, done)


def _serve(seat: int) -> None:
    """The life of a worker: spin for a while, then sleep until the bell."""
    own, spins = words(seat), 0
    while True:
        spins += 1
        if atomic_load(seat, LEFT) > 0:
            _work(own[BOARD], own[NUMBER], False)
            spins = 0
        elif spins % _PAUSES:
            pause()
        elif spins < _PAUSES * _ROUNDS:
            give_way()
        else:
            atomic_swap(seat, ASLEEP, 1)
            # Whoever clears ASLEEP decides: the caller by ringing, the worker by staying up.
            if atomic_load(seat, LEFT) <= 0 or not atomic_swap(seat, ASLEEP, 0):
                acquire(own[BELL], 1)
            spins = 0


def _visit(board: int) -> None:
    """What each thread of an OpenMP team runs."""
    number = call_count(words(board)[SEAT_NUMBER], ())
    if number < words(board)[TAKEN]:
        _work(board, number, True)


def _launch(
    address: int, board: int, limit: int, out: int, a: int, b: int, c: int, d: int, shared: int
) -> int:
    """Run a frame's tasks on up to ``limit`` threads, and return their flags."""
    frame, job, operands = words(address), words(board), stack_words()
    given = (out, a, b, c, d, shared)
    for i in range(OPERANDS):
        words(operands)[i] = words(given[i])[_DATA] if frame[INDIRECT] >> i & 1 else given[i]
    first, count = frame[FIRST], frame[LAST] - frame[FIRST]
    seats = min(frame[SEATS], limit, job[SIZE])
    if seats > 1 and job[LIMIT]:
        seats = min(seats, call_count(job[LIMIT], ()))
    if seats < 2 or atomic_swap(board, BUSY, 1):
        seats = 1
    block = malloc(seats * frame[SCRATCH] + 128)
    memory, flags = (block + 127) & -128, 0
    if not block:
        flags = OUT_OF_MEMORY
    elif seats == 1:
        for task in range(first, first + count):
            flags |= call_task(frame[FUNCTION], (address, operands, task, memory))
    else:
        job[FRAME], job[MEMORY], job[TAKEN], job[DONE], job[FLAGS] = address, memory, seats, 0, 0
        for i in range(OPERANDS):
            job[ADDRESSES + i] = words(operands)[i]
        for number in range(seats):
            seat = board + BOARD_BYTES + number * SEAT_BYTES
            start, end = count * number // seats, count * (number + 1) // seats
            words(seat)[END] = first + end
            atomic_swap(seat, LEFT, end - start)
            if atomic_load(seat, ASLEEP) and atomic_swap(seat, ASLEEP, 0):
                release(words(seat)[BELL])
        if job[PARALLEL]:
            # Asking for fewer threads than last time would make OpenMP end the others.
            call_parallel(job[PARALLEL], (job[VISIT], board, types.int32(limit), types.int32(0)))
        else:
            _work(board, 0, True)
        spins = 0
        while atomic_load(board, DONE) < count:
            spins += 1
            if spins % _PAUSES:
                pause()
            else:
                give_way()
        flags = job[FLAGS]
    if seats > 1:
        atomic_swap(board, BUSY, 0)
    free(block)
    return flags


@functools.cache
def launcher() -> Any:
    """Return the compiled `_launch`. Skipping Numba's dispatcher halves the cost of a call."""
    signature = types.int64(*[types.int64] * 9)
    decorator = functools.partial(njit, nogil=True, no_cfunc_wrapper=True)
    compiled = cached(decorator, signature, _launch, f"launch_{fingerprint()}")
    _alive.append(compiled)
    return compiled.get_overload(signature)


@functools.cache
def entry_point(openmp: bool) -> int:
    """Return the address of the C function that a team's threads run."""
    function = _visit if openmp else _serve
    name = f"{function.__name__}_{fingerprint()}"
    _alive.append(cached(cfunc, types.void(types.int64), function, name))
    return _alive[-1].address


_alive: list[Any] = []
