"""`record`: store a run's operations, to be judged on another machine."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from ..._backends.loading import specs
from ..._base.tensor_files import PathLike
from ..._calls.observers import Call, hidden, observe
from ..._trace.call_site import describe
from ..._trace.following import Follower
from .capture import Capture, Capturer, Result
from .functions import Functions
from .on_import import on_import
from .operators import OperatorCall, operators_of
from .writer import Writer


class Recorder:
    """The observer behind `record`."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self._broken: BaseException | None = None
        """What stopped a write. The recorded code may have swallowed it."""
        self._error: BaseException | None = None
        self._capture = Capturer()
        self._lock = threading.Lock()
        self._process: int | None = os.getpid()

    def __call__(self, call: Call, proceed: Callable[[], Result]) -> Result:
        if self._process != os.getpid() or self._broken:
            return proceed()
        with self._lock:
            full = self._process is None or self.writer.full
        result, captured = (proceed(), None) if full else self._capture(call, proceed)
        self._add(captured)
        return result

    def wants(self) -> bool:
        return self._process == os.getpid() and not self._broken and not hidden()

    def called(self, call: OperatorCall) -> None:
        if call.result:
            self._add(call)

    def followed(self, call: OperatorCall) -> None:
        if self._process == os.getpid() and not self._broken:
            self._add(call)

    def missed(self, op: str, why: str) -> None:
        with self._lock:
            self.writer.not_judged[f"calls of {op:.100} were not judged: {why:.150}"] += 1

    def unseen(self, what: str) -> None:
        with self._lock:
            self.writer.not_judged[
                what.replace("had only the drift check", "went unjudged")[-400:]
            ] += 1

    def _add(self, captured: Capture | OperatorCall | None) -> None:
        with self._lock:
            try:
                if self._process is not None:  # another thread may have ended the block
                    self.writer.add(captured)
            except BaseException as error:
                self._broken = error
                raise

    def note_ending(self, error: BaseException) -> BaseException | None:
        """Keep the exception that ended the code, and give it back unless it is a clean exit."""
        self._error = None if isinstance(error, SystemExit) and not error.code else error
        return self._error

    def finish(self) -> None:
        if self._process != os.getpid():  # a forked child is leaving the block
            return
        with self._lock:
            self._process = None
        if self._broken:
            raise self._broken
        self.writer.commit(error="" if self._error is None else describe(self._error))
        if self.writer.omitted:
            why = "they were traced by a compiler, or are past the limits of a recording"
            lost = f"{self.writer.omitted:,} operations are not in {self.writer.path}"
            warnings.warn(f"record: {lost}: {why}", stacklevel=4)


@contextmanager
def _watching_operators(recorder: Recorder) -> Iterator[None]:
    """Watch each library whose plugin shows its operators, from the moment that it is imported."""

    def watch(package: str) -> None:
        for name, spec in specs().items():
            if spec.package == package and (operators := operators_of(name)):
                watches.enter_context(operators.watch(recorder))

    with ExitStack() as watches, on_import({spec.package for spec in specs().values()}, watch):
        yield


@contextmanager
def record(path: PathLike, *, all_threads: bool = False) -> Iterator[Recorder]:
    """Store each operation of a ``with`` block in a file, for ``arraybridge replay``.

    The functions of `namespace` are stored too, and so are the operators inside a layer's call.
    The file appears whole when the block ends. If the block raises, the file holds the operations
    up to there and names the exception; after Ctrl-C or a failed write, the path stays as it was.
    Only this thread's operations are stored, unless ``all_threads`` is set. So are this thread's
    calls of a library's own operators, if its plugin shows them.
    """
    with closing(Writer(path)) as writer:
        recorder = Recorder(writer)
        follower = Follower(Functions(recorder.followed, recorder.unseen))
        try:
            with (
                observe(recorder, all_threads=all_threads),
                _watching_operators(recorder),
                follower.running(all_threads=all_threads),
            ):
                yield recorder
        except (Exception, SystemExit) as error:
            recorder.note_ending(error)
            recorder.finish()
            raise
        recorder.finish()
