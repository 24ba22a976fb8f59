"""`record`: store a run's operations, to be judged on another machine."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..._base.tensor_files import PathLike
from ..._base.types import Array
from ..._calls.observers import Call, observe
from .call_site import describe
from .capture import Capturer
from .writer import Writer


class Recorder:
    """The observer behind `record`."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.broken: BaseException | None = None
        """What stopped a write. The recorded code may have swallowed it."""
        self._capture = Capturer()
        self._lock = threading.Lock()
        self._process: int | None = os.getpid()

    def __call__(self, call: Call, proceed: Callable[[], Array]) -> Array:
        if self._process != os.getpid() or self.broken:
            return proceed()
        with self._lock:
            full = self._process is None or self.writer.full
        result, captured = (proceed(), None) if full else self._capture(call, proceed)
        with self._lock:
            try:
                if self._process is not None:  # another thread may have ended the block
                    self.writer.add(captured)
            except BaseException as error:
                self.broken = error
                raise
        return result

    def finish(self, error: str = "") -> None:
        if self._process != os.getpid():  # a forked child is leaving the block
            return
        with self._lock:
            self._process = None
        if self.broken:
            raise self.broken
        self.writer.commit(error=error)
        if self.writer.omitted:
            warnings.warn(
                f"record: {self.writer.omitted:,} operations are not in {self.writer.path}: "
                "they were traced by a compiler, or past the limits of a recording",
                stacklevel=4,
            )


@contextmanager
def record(path: PathLike, *, all_threads: bool = False) -> Iterator[Recorder]:
    """Store each operation of a ``with`` block in a file, for ``arraybridge replay``.

    The file appears whole when the block ends. If the block raises, the file holds the operations
    up to there and names the exception; after Ctrl-C or a failed write, the path stays as it was.
    Only this thread's operations are stored, unless ``all_threads`` is set.
    """
    with Writer(path) as writer:
        recorder = Recorder(writer)
        try:
            with observe(recorder, all_threads=all_threads):
                yield recorder
        except (Exception, SystemExit) as error:
            clean = isinstance(error, SystemExit) and not error.code
            recorder.finish("" if clean else describe(error))
            raise
        recorder.finish()
