"""The threads that run the kernels, and how many there may be."""

import ctypes
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from . import _schedule as board

_MOST_THREADS = 64
_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
_BLAS_COUNTS = (
    "scipy_openblas_get_num_threads64_",
    "scipy_openblas_get_num_threads",
    "openblas_get_num_threads64_",
    "openblas_get_num_threads",
    "MKL_Get_Max_Threads",
    "flexiblas_get_num_threads",
)


def _c_function(name: str, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(ctypes.c_ssize_t, *arguments)((name, ctypes.pythonapi))


_new_lock = _c_function("PyThread_allocate_lock")
_acquire = _c_function("PyThread_acquire_lock", ctypes.c_ssize_t, ctypes.c_int)
_start_thread = _c_function("PyThread_start_new_thread", ctypes.c_ssize_t, ctypes.c_ssize_t)
_allocate = _c_function("PyMem_RawCalloc", ctypes.c_size_t, ctypes.c_size_t)


def usable_cores(quota: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    """Count the cores that affinity, a container's quota and the usual variables leave us."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [_MOST_THREADS, len(affinity(0)) if affinity else os.cpu_count() or 1]
    if os.access(quota, os.R_OK):
        allowed, period = quota.read_text().split()
        if allowed != "max":
            limits.append(math.ceil(int(allowed) / int(period)))
    for name in _VARIABLES:
        # OpenMP takes a list, with a number for each level of nesting.
        text = os.environ.get(name, "").split(",")[0].strip()
        if text.isdecimal() and int(text) > 0:
            limits.append(int(text))
    return min(limits)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _blas_limit() -> int:
    """Find BLAS's own thread count, so that whatever limits BLAS limits us at the same moment."""
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        for name in _BLAS_COUNTS:
            if hasattr(library.dynlib, name):
                return _address(getattr(library.dynlib, name))
    return 0


class Team:
    """Threads of our own, which start on first need and never enter Python.

    Having no interpreter state, they cannot delay or crash its exit. For the same reason their
    board is never freed.
    """

    def __init__(self) -> None:
        self.cores = usable_cores()
        size = board.BOARD_BYTES + _MOST_THREADS * board.SEAT_BYTES
        self.address = (_allocate(1, size + 128) + 127) & -128
        self._words = np.ctypeslib.as_array(
            (ctypes.c_int64 * (size // 8)).from_address(self.address)
        )
        self._words[board.SIZE] = 1

    def start(self, threads: int) -> None:
        """Make sure of ``threads`` threads, counting the caller."""
        for number in range(int(self._words[board.SIZE]), min(threads, self.cores)):
            if number == 1:
                self._words[board.LIMIT] = _blas_limit()
            offset = board.BOARD_BYTES + number * board.SEAT_BYTES
            seat, bell = self._words[offset // 8 :], _new_lock()
            _acquire(bell, 1)
            seat[board.BELL], seat[board.NUMBER], seat[board.BOARD] = bell, number, self.address
            # If the system refuses a thread, the others take its tasks.
            _start_thread(board.entry_point(False), self.address + offset)
            self._words[board.SIZE] = number + 1


class OpenMPTeam(Team):
    """The threads of another library's OpenMP runtime, which would fight a second team."""

    def __init__(self, runtime: ctypes.CDLL) -> None:
        super().__init__()
        self._runtime = runtime

    def start(self, threads: int) -> None:
        if threads > 1 and not self._words[board.PARALLEL]:
            self._words[board.VISIT] = board.entry_point(True)
            self._words[board.SEAT_NUMBER] = _address(self._runtime.omp_get_thread_num)
            self._words[board.PARALLEL] = _address(self._runtime.GOMP_parallel)
            self._words[board.SIZE] = self.cores
