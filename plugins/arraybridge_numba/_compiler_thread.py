"""Importing Numba and compiling, in a way that neither Ctrl-C, a fork nor a failure can spoil.

An exception in the middle of Numba's import leaves it broken for good. Python runs signal handlers
on the main thread only, so this work is done on another, and Ctrl-C ends only the wait for it.
"""

import contextlib
import logging
import os
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_FORK_PATIENCE = 5.0
"""Seconds that a fork waits for the compiler, so that the child can go on using it.

The wait must end, because the forking thread may hold a lock that the compiler needs. Handlers that
were registered later run sooner, so ``logging``, whose handler takes one, is imported before ours.
"""

_lock = threading.RLock()
_failure = ""
_reported = False


class Unavailable(Exception):
    """Nothing more can be compiled in this process."""


def uninterrupted(work: Callable[[], T]) -> T:
    """Run ``work`` to its end, whatever happens to the caller, and one such job at a time."""
    results: list[T] = []
    errors: list[BaseException] = []
    done = threading.Event()

    def run() -> None:
        with _lock:
            try:
                results.append(work())
            except BaseException as error:
                errors.append(error)
        done.set()

    try:
        threading.Thread(target=run, name="arraybridge compiler", daemon=False).start()
    except RuntimeError:  # the system has no thread to spare, or Python is shutting down
        run()
    done.wait()
    if errors:
        raise errors.pop()
    return results[0]


def with_numba(work: Callable[[], T]) -> T:
    """Run work that needs Numba. After a failure, raise `Unavailable`, and log why once."""
    global _reported
    if not _failure:
        try:
            return uninterrupted(lambda: _noting_failure(work))
        except Unavailable:
            pass
    if not _reported:
        _reported = True
        logging.getLogger("arraybridge").warning(
            "arraybridge: going on without the CPU kernels, as Numba is unusable: %s", _failure
        )
    raise Unavailable(_failure)


def _noting_failure(work: Callable[[], T]) -> T:
    """Catch failures on the compiler's thread: what a signal raises in the caller is not one."""
    global _failure
    try:
        if not _failure:
            return work()
    except Exception as error:
        _failure = f"{type(error).__name__}: {error}"
    raise Unavailable(_failure)


def _before_fork() -> None:
    _lock.acquire(timeout=_FORK_PATIENCE)


def _after_fork_in_parent() -> None:
    with contextlib.suppress(RuntimeError):  # the wait ran out
        _lock.release()


def _after_fork_in_child() -> None:
    global _lock, _failure
    if not _lock.acquire(blocking=False):
        # Its holder does not exist here, and may hold Numba's and the import system's locks too.
        _failure = _failure or "this process was forked while another thread was compiling"
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
