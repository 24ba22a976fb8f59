"""Judge a recording's results, and rerun its operations on this machine's targets."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..._backends.targets import Placement
from ..._backends.transfer import to_host
from ..._base.tensor_files import PathLike
from ..._calls.operation import operations
from ..._proofs import Expected
from ..recordings.call_site import describe
from ..recordings.capture import Capture, misconduct
from ..recordings.memory_layout import lay_out
from ..recordings.reader import Recording, intercept, open_recording
from .findings import Row, judge, reference
from .progress import progress_bar
from .report import Report
from .target_selection import choose, effort, too_slow


def replay(path: PathLike, targets: str | Iterable[str] | None = None) -> Report:
    """A row for each target in the recording, then one for each target that reran it."""
    with open_recording(path) as recording, progress_bar() as bar:
        chosen, broken = choose(targets)
        shapes = [(entry.op, entry.shapes) for entry in recording.entries]
        values = max((math.prod(s) for _, each in shapes for s in each.values()), default=0)
        work = sum(effort(*call) for call in shapes)
        for row, _ in chosen:
            row.not_checked = row.not_checked or too_slow(row, values=values, work=work)
        able = [(row, place) for row, place in chosen if place and not row.not_checked]

        recorded: dict[str, Row] = {}
        for number, entry in enumerate(bar.track(recording.entries, description="replay"), 1):
            call = recording.load(entry)
            row = recorded.setdefault(call.target, Row(call.target, named=True, recorded=True))
            try:
                expected = reference(call)
            except MemoryError:
                for each in row, *(row for row, _ in able):
                    each.not_checked = f"step {number}, {call.op}, is too large for the reference"
                continue
            row.add(judge(number, call, expected), call)
            for row, place in able:
                _rerun(number, call, expected, row, place)
        if not recording.entries:
            for row, _ in able:
                row.not_checked = "the recording holds no operation"
        rows = [*recorded.values(), *(row for row, _ in chosen)]
        return Report(rows, _notes(recording) + broken, recording.environment)


def _rerun(number: int, recorded: Capture, expected: Expected, row: Row, place: Placement) -> None:
    try:
        runs = [(judge(number, call, expected), call) for call in _calls(recorded, place)]
    except Exception as error:
        why = describe(error, located=False)
        row.not_checked = row.not_checked or f"step {number}, {recorded.op}, did not run: {why}"
    else:
        row.add(*max(runs, key=lambda run: run[0].verdict.ratio))


def _calls(recorded: Capture, place: Placement) -> Iterator[Capture]:
    """Run a call as this target would, and with the recorded kernel too if that is another."""
    roles = operations[recorded.op].operands
    arguments = dict(recorded.arguments)
    for name, layout in recorded.layouts.items():
        if roles[name].promotes:  # narrower integers would give another result
            place.dtype_name(arguments[name].dtype.name)
        arguments[name] = lay_out(arguments[name], layout, place)
    call = intercept(recorded.op, arguments)

    def captured(kernel: str, result: object) -> Capture:
        host = np.array(to_host(result))
        fault = misconduct(call, recorded.arguments, result)
        return replace(recorded, result=host, target=place.target, kernel=kernel, fault=fault)

    result = call.run()
    yield captured(call.kernel, result)
    # What steered the recorded call, such as the need for a gradient, may not be in the file.
    if recorded.target.partition(":")[0] == place.library.name and call.kernel != recorded.kernel:
        for kernel, function in call.candidates:
            if kernel == recorded.kernel:
                result = function()
                if result is not NotImplemented:
                    yield captured(kernel, result)


def _notes(recording: Recording) -> list[str]:
    facts = ", ".join(f"{name} {value}" for name, value in recording.environment.items())
    notes = [f"Recorded with {facts}"]
    if recording.error:
        notes.append(f"The recorded code ended with {recording.error}")
    if recording.omitted:
        notes.append(f"{recording.omitted:,} operations ran, but could not be recorded")
    return notes
