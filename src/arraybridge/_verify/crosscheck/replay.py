"""Judge a recording's results, and rerun its operations on this machine's targets."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial

from ..._backends.targets import Placement
from ..._base.tensor_files import PathLike, open_tensors
from ..._calls.observers import Call, observe
from ..._trace.call_site import describe
from ..recordings.capture import Capture, Capturer, Result, parts
from ..recordings.memory_layout import lay_out
from ..recordings.operators import OperatorCall, operators_of
from ..recordings.reader import FUNCTION, OPERATOR, Recording
from .findings import Row, judge, reference
from .functions import replay_function
from .native import OperatorLog
from .render import progress_bar
from .report import Report
from .target_selection import choose, effort, too_slow


def replay(path: PathLike, targets: str | Iterable[str] | None = None) -> Report:
    """A row for each target in the recording, then one for each target that reran it."""
    with open_tensors(path) as tensors, progress_bar() as bar:
        recording, (chosen, notes) = Recording(path, tensors), choose(targets)
        usable = [entry for entry, obstacle in recording.entries if not obstacle]
        held = [entry for entry, obstacle in recording.entries if obstacle in ("", FUNCTION)]
        values = max((math.prod(v.shape) for e in held for v in e.views.values()), default=0)
        work = sum(effort(recording.operations[entry.op], entry.outline) for entry in usable)
        empty = "" if recording.entries else "the recording holds no operation"
        for row, _ in chosen:
            row.not_checked = row.not_checked or empty or too_slow(row, values=values, work=work)
        able = [(row, place) for row, place in chosen if place and not row.not_checked]

        recorded: dict[str, Row] = {}
        reruns = _OperatorReruns(able)
        entries = bar.track(recording.entries, description="replay")
        for number, (entry, why) in enumerate(entries, 1):
            step, target = f"step {number}, {entry.op}", entry.texts["target"]
            row = recorded.setdefault(target, Row(target, named=True, recorded=True))
            if why in (OPERATOR, FUNCTION):
                again = reruns.replay if why == OPERATOR else partial(replay_function, able)
                if why := again(number, recording.load_operator(entry), row):
                    row.not_checked = row.not_checked or f"{step}: {why}"
                continue
            if not why:
                call = recording.load(entry)
                try:
                    expected = reference(call)
                except Exception as error:
                    why = f"its reference raised {describe(error)}"
            if why:
                for each in row, *(row for row, _ in able):
                    each.not_checked = each.not_checked or f"{step}: {why}"
                continue
            row.add(judge(number, call, expected), call)
            for row, place in able:
                try:
                    runs = [(judge(number, run, expected), run) for run in _rerun(call, place)]
                    row.add(*max(runs, key=lambda run: run[0].verdict.ratio))
                except Exception as error:
                    why = describe(error, located=False)
                    row.not_checked = row.not_checked or f"{step}, did not run: {why}"

    reruns.close()
    for row in *recorded.values(), *(row for row, _ in able):
        if not (row.steps or row.functions):
            row.not_checked = row.not_checked or "none of the recorded calls could be judged there"
    for row in list(recorded.values())[:1]:
        row.unjudged.update(recording.not_judged)
    facts = ", ".join(f"{name} {value}" for name, value in recording.environment.items())
    notes.append(f"Recorded with {facts}")
    if recording.error:
        notes.append(f"The recorded code ended with {recording.error}")
    if recording.omitted:
        notes.append(f"{recording.omitted:,} operations ran, but could not be recorded")
    return Report([*recorded.values(), *(row for row, _ in chosen)], notes, recording.environment)


class _OperatorReruns:
    """Judges the recorded calls of libraries' own operators, and reruns them on their targets."""

    def __init__(self, able: list[tuple[Row, Placement]]) -> None:
        self._able, self._operators = able, cache(operators_of)
        self._logs: dict[int, OperatorLog] = {}

    def replay(self, number: int, call: OperatorCall, recorded: Row) -> str:
        """Give the reason if the call is not checked at all."""
        backend = call.target.partition(":")[0]
        if (operators := self._operators(backend)) is None:
            return f"judging it needs {backend:.40}, installed and among the targets"
        if why := operators.obstacle(call):
            return why

        def log(row: Row) -> OperatorLog:
            return self._logs.setdefault(id(row), OperatorLog(operators, row))

        judged = len(recorded.steps)
        log(recorded).called(call, number)
        for row, place in self._able:
            if place.library.name != backend:
                row.unjudged[f"calls of {backend}'s own operators cannot run there"] += 1
            elif len(recorded.steps) == judged:  # the reference may have refused its values
                log(row).missed(call.op, "the recorded call was not")
            else:
                try:
                    log(row).called(operators.rerun(call, place.target), number)
                except Exception as error:
                    why = f"step {number}, {call.op}, did not run: {describe(error, located=False)}"
                    row.not_checked = row.not_checked or why
        return ""

    def close(self) -> None:
        for log in self._logs.values():
            log.close()


def _rerun(recorded: Capture, place: Placement) -> list[Capture]:
    """Run a call as this target would, and with the recorded kernel too if that is another."""
    captures: list[Capture | None] = []

    def watch(call: Call, proceed: Callable[[], Result]) -> Result:
        result, captured = Capturer()(call, proceed)
        captures.append(captured)
        # What steered the recorded call, such as the need for a gradient, may not be in the file.
        if recorded.target.partition(":")[0] == place.library.name:
            for kernel, run in call.candidates:
                if kernel == recorded.kernel != call.kernel and run() is not NotImplemented:
                    call.kernel = kernel
                    captures.append(Capturer()(call, run)[1])
        return result

    operation, laid_out = recorded.operation, {}
    roles = operation.roles(len(operation.operands) + len(recorded.arrays))
    for name, x in recorded.arrays.items():
        if name in roles and roles[name].promotes and x.dtype == parts(recorded.result)[0].dtype:
            place.dtype_name(x.dtype.name)  # it raises, as narrower integers give another result
        laid_out[name] = lay_out(x, recorded.layouts[name], place)
    args, kwargs = operation.from_names(recorded.settings | laid_out)
    with observe(watch):
        operation(*args, **kwargs)  # type: ignore[operator]
    as_recorded = {name: getattr(recorded, name) for name in ("layouts", "layer", "location")}
    return [replace(new, **as_recorded) for new in filter(None, captures)]
