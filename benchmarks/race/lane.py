"""A process that runs only when it is called."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from typing import Any, Self

import psutil


class Lane:
    """Runs functions in a process that is suspended between calls.

    Idle thread pools spin, so a process that merely waited would slow the one being timed.
    """

    def __init__(self) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pid = self._pool.submit(os.getpid)

    def __call__(self, function: Callable[..., Any], *args: Any) -> Any:
        self._each(psutil.Process.resume)
        try:
            return self._pool.submit(function, *args).result()
        finally:
            self._each(psutil.Process.suspend)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._each(psutil.Process.kill)
        self._pool.shutdown()

    def _each(self, action: Callable[[psutil.Process], None]) -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self._pid.result())
            for process in (*parent.children(recursive=True), parent):
                action(process)
