"""Run one row: a process for each contender, taking turns while the others are suspended."""

import multiprocessing
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import psutil

from .rules import Absent, Entry, Figures, Row, WrongAnswer

TOLERANCE = 1e-4
_SAMPLED = 50_000

_entry: Entry
"""In a contender's process: its entry for the current case."""


class Sample(NamedTuple):
    """An array's shape, and values from all over it. The whole would take long to send."""

    shape: tuple[int, ...]
    values: np.ndarray


def sample(answer: Any) -> dict[str, Sample]:
    parts = answer if isinstance(answer, dict) else {"result": answer}
    samples = {}
    for name, part in parts.items():
        x = np.asarray(part)
        places = np.random.default_rng(0).integers(0, x.size, _SAMPLED)
        samples[name] = Sample(x.shape, x.ravel()[places if x.size > _SAMPLED else ...])
    return samples


def compare(got: Mapping[str, Sample], right: Mapping[str, Sample], tolerance: float) -> None:
    """Integers must be equal. For floats, the error's norm is held against the answer's."""
    for name, (shape, values) in got.items():
        expected = right[name].values
        if shape != right[name].shape:
            raise WrongAnswer(f"its {name} has shape {shape}, not {right[name].shape}")
        if expected.dtype.kind != "f":
            if not np.array_equal(values, expected):
                raise WrongAnswer(f"its {name} is {values.tolist()}, not {expected.tolist()}")
        elif not (error := _error(values, expected)) <= tolerance:
            raise WrongAnswer(f"its {name} is off by {error:.1e}, where {tolerance:g} is allowed")


def _error(values: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(values.astype(np.float64) - expected) / np.linalg.norm(expected))


def _enter(build: Callable[[Any], Entry], case: Any) -> dict[str, Sample]:
    global _entry
    try:
        _entry = build(case)
    except ModuleNotFoundError as error:
        raise Absent(f"{error.name} is not installed") from None
    return sample(_entry.answer())


def _measure() -> float:
    return _entry.measure()


def _refer(reference: Callable[[Any], Any], case: Any) -> dict[str, Sample]:
    try:
        return sample(reference(case))
    except ModuleNotFoundError as error:
        raise Absent(f"{error.name} is not installed") from None


class Lane:
    """A process that runs only when called, since idle thread pools spin and slow their rivals."""

    def __init__(self) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process = psutil.Process(self._pool.submit(_pid).result())

    def __call__(self, function: Callable[..., Any], *args: Any) -> Any:
        with self._awake():
            return self._pool.submit(function, *args).result()

    @contextmanager
    def _awake(self) -> Iterator[None]:
        self._each(psutil.Process.resume)
        try:
            yield
        finally:
            self._each(psutil.Process.suspend)

    def _each(self, action: Callable[[psutil.Process], None]) -> None:
        with suppress(psutil.NoSuchProcess):
            for process in (*self._process.children(recursive=True), self._process):
                action(process)

    def close(self) -> None:
        self._each(psutil.Process.kill)
        self._pool.shutdown()


def _pid() -> int:
    return psutil.Process().pid


def run(
    row: Row, *, measure: bool = True, progress: Callable[[str], Any] = lambda case: None
) -> tuple[Figures, dict[str, str]]:
    """The row's figures, and the reason for each contender that did not run."""
    figures: Figures = {}
    absent: dict[str, str] = {}
    with ExitStack() as stack:
        lanes = {name: stack.enter_context(closing(Lane())) for name in row.contenders}
        referee = stack.enter_context(closing(Lane()))
        for label, case in row.cases.items():
            progress(label)
            answers = {}
            for name, lane in list(lanes.items()):
                try:
                    answers[name] = lane(_enter, row.contenders[name], case)
                except Absent as reason:
                    absent[name] = str(reason)
                    lanes.pop(name).close()
            try:
                right = referee(_refer, row.reference, case) if answers else {}
            except Absent as reason:
                return {}, dict.fromkeys(row.contenders, f"no reference: {reason}") | absent
            for name, answer in answers.items():
                try:
                    compare(answer, right, row.tolerances.get(name, TOLERANCE))
                except WrongAnswer as error:
                    raise WrongAnswer(f"{row.name}, {label}: {name} is wrong: {error}") from None
            if measure and lanes:
                turns = [[lane(_measure) for lane in lanes.values()] for _ in range(row.rounds)]
                figures[label] = dict(zip(lanes, np.median(turns, axis=0).tolist(), strict=True))
    return figures, absent
