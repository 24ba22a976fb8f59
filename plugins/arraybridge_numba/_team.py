"""The threads that run the kernels, as Python sets them up."""

import ctypes
import os
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from . import _schedule as at
from ._compiler_thread import uninterrupted
from ._cores import MOST_THREADS, c_address, usable_cores
from ._simd import host


def _c_function(name: str, *arguments: type) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(ctypes.c_ssize_t, *arguments)((name, ctypes.pythonapi))


_new_lock = _c_function("PyThread_allocate_lock")
_acquire = _c_function("PyThread_acquire_lock", ctypes.c_ssize_t, ctypes.c_int)
_start_thread = _c_function("PyThread_start_new_thread", ctypes.c_ssize_t, ctypes.c_ssize_t)
_allocate = _c_function("PyMem_RawCalloc", ctypes.c_size_t, ctypes.c_size_t)


def _new_state() -> NDArray[np.int64]:
    """Allocate a header and its task queues. Workers never end, so this is never freed."""
    size = at.HEADER_BYTES + MOST_THREADS * at.QUEUE_BYTES
    address = (_allocate(1, size + 128) + 127) & -128
    return np.ctypeslib.as_array((ctypes.c_int64 * (size // 8)).from_address(address))


class Team:
    """The caller and its workers, which start on first need.

    Workers never enter Python. Having no interpreter state, they cannot delay or crash its exit.

    ``ndarrays`` says that launches get a table of NumPy arrays in place of addresses.
    ``thread_count`` is the address of a C function that returns the present limit on threads.
    ``openmp`` is a runtime whose threads to use where possible, as they would fight our own.
    """

    def __init__(
        self, *, ndarrays: bool = False, thread_count: int = 0, openmp: ctypes.CDLL | None = None
    ) -> None:
        self.machine, self.cores = host(), usable_cores()
        self.launch, self._serve = at.launcher(), at.entry_point(openmp=False)
        self._state = state = _new_state()
        self.address = state.ctypes.data
        state[at.CORES], state[at.STARTED] = self.cores, 1
        state[at.NONE], state[at.THREAD_COUNT] = id(None) if ndarrays else 0, thread_count
        if openmp is not None:
            borrowed = _new_state()
            borrowed[at.VISIT] = at.entry_point(openmp=True)
            borrowed[at.PARALLEL] = c_address(openmp, "GOMP_parallel")
            borrowed[at.THREAD_NUMBER] = c_address(openmp, "omp_get_thread_num")
            borrowed[at.CLOCK] = c_address(openmp, "omp_get_wtime")
            state[at.OPENMP] = borrowed.ctypes.data
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)

    def start_workers(self, threads: int) -> None:
        """Make sure of ``threads`` threads, counting the caller, if the cores allow."""
        uninterrupted(lambda: self._start_workers(threads))

    def _start_workers(self, threads: int) -> None:
        state = self._state
        # A forked child may have been given fewer cores than its parent had.
        state[at.CORES] = self.cores = min(self.cores, usable_cores())
        for number in range(int(state[at.STARTED]), min(threads, self.cores)):
            queue = state[(at.HEADER_BYTES + number * at.QUEUE_BYTES) // 8 :]
            _acquire(lock := _new_lock(), 1)
            queue[at.WAKE_LOCK], queue[at.NUMBER], queue[at.TEAM] = lock, number, self.address
            # If the system refuses a thread, the others take its tasks.
            _start_thread(self._serve, queue.ctypes.data)
            state[at.STARTED] = number + 1

    def _forget_threads(self) -> None:
        """A forked child has no workers, and OpenMP would wait for ever for its own.

        The state is reset in place, because prepared calls hold its address.
        """
        state = self._state
        state[at.BUSY], state[at.STARTED], state[at.OPENMP] = 0, 1, 0
        state[at.HEADER_BYTES // 8 :] = 0
