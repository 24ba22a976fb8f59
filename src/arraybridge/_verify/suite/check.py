"""Run the cases on a target."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from ..._backends.loading import TargetError, plugins
from ..._calls.operation import Operation, installed, operations
from ..._proofs import Verdict
from .case import Case, LayerCase, OperationCase, Rule
from .cases import cases, cases_of, needs_own_compile, other_cases
from .causes import WRONG_VALUES, cause_of, convention_in
from .report import Cell, Failure, Report
from .reproduce import program, shrink
from .standard import COMPLETE, NAMESPACE, StandardCase
from .target import Gradient, Skip, Target, silence
from .trial import Trial, failed, trials
from .variations import around

_REPRODUCERS = 2  # for each kernel of an operation; more would repeat them, and shrinking is slow


class NoSuchCase(ValueError):
    """A selection leaves nothing to check."""


def groups() -> list[str]:
    """The operations, layers and other public names that have cases."""
    return [*dict.fromkeys([NAMESPACE, *installed(), *(case.op for case in other_cases())])]


def check(
    target: str,
    *,
    ops: Iterable[str | Operation[..., Any]] | None = None,
    select: str = "",
    strict: bool = False,
    large: bool = True,
    gradient: Gradient | None = None,
    progress: Callable[[list[Case]], Iterable[Case]] = iter,
) -> Report:
    """Run the conformance suite on a target. An absent target gives a report that has failed.

    ``ops`` keeps the cases of those operations or layers; an operation that no plugin publishes
    may be given itself. ``select`` keeps the cases whose id holds that text. ``strict`` holds
    kernels to the portable bodies' standard: all finite input, and `layer_norm` whatever the mean.
    ``large=False`` skips the cases of a model's size. ``gradient(function, x)`` is judged in
    place of the backend's own `value_and_grad`.
    """
    ops = groups() if ops is None else [ops] if isinstance(ops, str | Operation) else list(ops)
    names = [op if isinstance(op, str) else op.name for op in ops]
    known = operations | installed() | {op.name: op for op in ops if not isinstance(op, str)}
    if unknown := [name for name in names if name not in (*known, *groups())]:
        raise NoSuchCase(f"{unknown[0]!r} has no cases; there are {', '.join(groups())}")
    start = time.perf_counter()
    try:
        t = Target(target, gradient)
    except TargetError as error:
        return Report(target, failures=[Failure("target", "target", "", str(error))])

    listed = {name: _cases_of(name, known.get(name), t) for name in names}
    chosen = [case for each in listed.values() for case in each if select in case.id]
    if select and not chosen:
        raise NoSuchCase(f"no case's id holds {select!r}; one id is {cases()[0].id!r}")
    report = Report(t.name)
    excuses = _known_failures(t)
    for case in progress(chosen):
        why = next((why for key, why in excuses.items() if fnmatchcase(case.id, key)), None)
        _run(case, t, report, strict, large, why)
        if case is COMPLETE and report.cells[NAMESPACE, ""].failed:
            report.skips["the namespace must be complete first"] += (
                len(chosen) - chosen.index(case) - 1
            )
            return report
    _tell_conventions(report, {case.id: case for case in chosen})
    if not select:
        _blame_stale_excuses(excuses, names, chosen, report)
        _blame_idle_kernels([name for name in names if listed[name]], t, report, large)
        _blame_misspelt_kernels(names, t, report)
        for name in (name for name in names if not listed[name]):
            reason = "no call could be made up from its signature; give its Proof some cases"
            report.failures.append(Failure(name, name, "", reason))
    for name, why in plugins().broken.items():
        reason = f"it is broken, so its kernels went unchecked: {why}"
        report.failures.append(Failure(f"plugin {name}", "plugins", "", reason))
    report.seconds = time.perf_counter() - start
    return report


def _cases_of(name: str, operation: Operation[..., Any] | None, t: Target) -> list[Case]:
    listed = cases_of(operation) if operation else [c for c in other_cases() if c.op == name]
    return [*listed, *around([n for kernel in t.kernels(name) for n in kernel.thresholds], listed)]


def _known_failures(t: Target) -> dict[str, str]:
    answers = plugins().ask("arraybridge_known_failures", target=t.name)
    return {key: why for answer in answers for key, why in dict(answer).items()}


def _run(
    case: Case, t: Target, report: Report, strict: bool, large: bool, excuse: str | None
) -> None:
    cell = report.cells.setdefault((case.op, case.dtype), Cell())
    try:
        case.admit(t)
        if case.large and not large:
            raise Skip("large cases were turned off")
        if t.library.compiles and not t.kernels(case.op) and needs_own_compile(case):
            raise Skip("each new shape is compiled, and half precision runs float32's body")
        done = _trials(case, t, strict)
    except Skip as skip:
        cell.skipped += 1
        report.skips[str(skip)] += 1
        return
    except Exception as error:
        done = [Trial("", failed(error))]

    report.skips.update(f"portable body only: {trial.excused}" for trial in done if trial.excused)
    report.accepted.update((case.op, trial.path) for trial in done if trial.path)
    wrong = [trial for trial in done if not trial.verdict.ok]
    if excuse is not None and wrong:
        cell.known += 1
        report.known[excuse] += 1
        return
    if excuse is not None:
        wrong = [Trial("", Verdict(False, reason=f"it passes, but is known to fail: {excuse}"))]
    cell.worst = max(cell.worst, *(trial.verdict.ratio for trial in done))
    cell.failed += bool(wrong)
    cell.passed += not wrong
    for trial in wrong:
        earlier = sum((f.op, f.kernel) == (case.op, trial.path) for f in report.failures)
        text = ""
        if earlier < _REPRODUCERS:
            small = case
            if isinstance(case, OperationCase) and trial.path:
                small, trial = shrink(case, trial, t, strict)
            text = program(small, trial.path, t.name, strict)
        report.failures.append(Failure(case.id, case.op, trial.path, trial.verdict.reason, text))


def _trials(case: Case, t: Target, strict: bool) -> list[Trial]:
    if isinstance(case, OperationCase):
        return trials(case, t, strict)
    if isinstance(case, LayerCase):
        host = case.arguments()
        x, *arrays = t.put_all(host).args
        with silence():
            got = t.get((layer := case.make(*arrays))(x))
        return [Trial("", case.expected(layer, case.dtype, *host.args).judge(got))]
    if isinstance(case, StandardCase):
        return [Trial("", case.judge(t))]
    if isinstance(case, Rule):
        with silence():
            case.check(t)
        return [Trial("", Verdict(True))]
    raise TypeError(f"{case.id} is of no known kind")


def _tell_conventions(report: Report, cases: dict[str, Case]) -> None:
    """Mark the wrong values for special input, unless a typical call goes wrong as well."""

    def special(failure: Failure) -> str:
        case = cases[failure.case]
        if isinstance(case, OperationCase):
            numeric = cause_of(failure.reason) == WRONG_VALUES
            return convention_in([case.arguments()]) if numeric else ""
        return convention_in(case.calls()) if isinstance(case, Rule) else ""

    found = [(failure, special(failure), cases[failure.case].dtype) for failure in report.failures]
    wrong = {
        (failure.op, dtype)
        for failure, kind, dtype in found
        if not kind and "typical" in failure.case
    }
    report.failures = [
        failure if (failure.op, dtype or "float32") in wrong else replace(failure, convention=kind)
        for failure, kind, dtype in found
    ]


def _blame_stale_excuses(
    excuses: dict[str, str], ops: list[str], chosen: list[Case], report: Report
) -> None:
    for key in excuses:
        op = key.partition("/")[0]
        covered = op in ops or set(groups()) <= set(ops)
        if covered and not any(fnmatchcase(case.id, key) for case in chosen):
            report.failures.append(Failure(key, op, "", "this known failure names no case"))


def _blame_idle_kernels(ops: list[str], t: Target, report: Report, large: bool) -> None:
    for op in ops:
        for plugin in (kernel.plugin for kernel in t.kernels(op)):
            if report.accepted[op, plugin]:
                continue
            if not large:
                report.skips[f"{plugin}'s {op} kernel took none of the small cases"] += 1
                continue
            reason = (
                "the kernel declined every case, so nothing is known of it. If it wants larger "
                "input, give it `thresholds`; if it serves other devices, give it `targets`"
            )
            report.failures.append(Failure(op, op, plugin, reason))


def _blame_misspelt_kernels(ops: list[str], t: Target, report: Report) -> None:
    """A name that is far from all others may be that of an operation which is not installed."""
    for name in t.library.kernels.keys() - operations.keys():
        for meant in get_close_matches(name.lower(), operations, 1, cutoff=0.8):
            for kernel in t.kernels(name) if meant in ops else ():
                reason = f"it offers a kernel for {name!r}, which never runs; is {meant!r} meant?"
                report.failures.append(Failure(name, meant, kernel.plugin, reason))
