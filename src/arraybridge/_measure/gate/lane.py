"""A commit's process, which runs only when it is called."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

from .builds import Build


class Broken(Exception):
    """A benchmark raised, hung, or ended its process. The message says which."""


class Lane:
    """Calls the methods of a `worker.Worker`, and suspends its process in between.

    Idle thread pools spin, so a process that merely waited would slow the one being timed.
    """

    def __init__(self, process: psutil.Popen, log: IO[bytes], reader: ThreadPoolExecutor) -> None:
        self.process, self.log, self.reader = process, log, reader

    def __call__(self, timeout: float, method: str, *arguments: object) -> Any:
        self.each(psutil.Process.resume)
        with suppress(OSError):  # a dead process shows in the missing answer
            self.process.stdin.write(f"{json.dumps([method, *arguments])}\n".encode())
            self.process.stdin.flush()
        try:
            line = self.reader.submit(self.process.stdout.readline).result(timeout)
        except TimeoutError:
            self.each(psutil.Process.kill)
            raise Broken(f"It ran past its timeout of {timeout:g} s.") from None
        self.each(psutil.Process.suspend)
        if not line:
            self.log.seek(0)
            last = self.log.read()[-2000:].decode(errors="replace")
            raise Broken(f"Its process died.\n{last}".rstrip())
        answer = json.loads(line)
        if "error" in answer:
            raise Broken(answer["error"].rstrip())
        return answer["result"]

    def each(self, action: Callable[[psutil.Process], None]) -> None:
        with suppress(psutil.NoSuchProcess):
            for process in (*self.process.children(recursive=True), self.process):
                with suppress(psutil.NoSuchProcess):
                    action(process)


@contextmanager
def start(build: Build, suite: Path) -> Iterator[Lane]:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryFile() as log,
        suppress(BrokenPipeError),
        psutil.Popen(
            [build.python, "-P", Path(__file__).with_name("worker.py"), suite],
            cwd=folder,
            env=build.environ,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            process_group=0,  # the system ends a suspended group whose parent was killed
        ) as process,
        ThreadPoolExecutor(1) as reader,
    ):
        lane = Lane(process, log, reader)
        try:
            yield lane
        finally:
            lane.each(psutil.Process.kill)
