"""Run one row: a process for each contender, taking turns while the others are suspended."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from .lane import Lane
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
    _entry = build(case)
    return sample(_entry.answer())


def _measure() -> float:
    return _entry.measure()


def _refer(reference: Callable[[Any], Any], case: Any) -> dict[str, Sample]:
    return sample(reference(case))


def _answer(lane: Lane, function: Callable[..., Any], *args: Any) -> Any:
    """The lane's answer, or the `Absent` that says why it has none."""
    try:
        return lane(function, *args)
    except ModuleNotFoundError as error:
        return Absent(f"{error.name} is not installed")
    except Absent as reason:
        return reason


def run(
    row: Row, *, measure: bool = True, progress: Callable[[str], Any] = lambda case: None
) -> tuple[Figures, dict[str, str]]:
    """The row's figures, and the reason for each contender that did not run."""
    figures: Figures = {}
    absent: dict[str, str] = {}
    with ExitStack() as stack:
        together = stack.enter_context(ThreadPoolExecutor(os.cpu_count()))
        lanes = {name: stack.enter_context(Lane()) for name in row.contenders}
        referee = stack.enter_context(Lane())
        for label, case in row.cases.items():
            progress(label)
            answers = {
                name: together.submit(_answer, lane, _enter, row.contenders[name], case)
                for name, lane in lanes.items()
            }
            right = together.submit(_answer, referee, _refer, row.reference, case).result()
            if isinstance(right, Absent):
                return {}, dict.fromkeys(row.contenders, f"no reference: {right}")
            for name, future in answers.items():
                if isinstance(answer := future.result(), Absent):
                    absent[name] = str(answer)
                    del lanes[name]
                    continue
                try:
                    compare(answer, right, row.tolerances.get(name, TOLERANCE))
                except WrongAnswer as error:
                    raise WrongAnswer(f"{row.name}, {label}: {name} is wrong: {error}") from None
            if not lanes:
                break
            if measure:
                turns = [[lane(_measure) for lane in lanes.values()] for _ in range(row.rounds)]
                figures[label] = dict(zip(lanes, np.min(turns, axis=0).tolist(), strict=True))
    return figures, absent
