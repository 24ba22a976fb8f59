"""Run the cases on a target."""

import time
from collections.abc import Callable, Iterable

import arraybridge as ab

from ..._backends.kernel import Kernel
from ..._backends.loading import plugins
from ..._proofs import Verdict
from .case import Case, Layer, Numeric, Rule
from .cases import around, cases, needs_own_compile
from .report import Cell, Failure, Report
from .reproduce import program, shrink
from .site import Gradient, Site, Skip, silence
from .trial import Trial, failed, trials

_REPRODUCERS = 2  # for each kernel of an operation; more would repeat them, and shrinking is slow


class NoSuchCase(ValueError):
    """A selection leaves nothing to check."""


def groups() -> list[str]:
    """The operations, layers and other public names that have cases."""
    return list(dict.fromkeys(case.op for case in cases()))


def check(
    target: str,
    *,
    ops: Iterable[str] | None = None,
    select: str = "",
    strict: bool = False,
    large: bool = True,
    gradient: Gradient | None = None,
    progress: Callable[[list[Case]], Iterable[Case]] = iter,
) -> Report:
    """Run the conformance suite on a target. An absent target gives a report that has failed.

    ``ops`` keeps the cases of those operations or layers, and ``select`` those whose id holds that
    text. ``strict`` holds kernels to the portable bodies' standard: all finite input, and
    `layer_norm` whatever the mean. ``large=False`` skips the cases of a model's size.
    ``gradient(function, x)`` lets the rules about gradients run.
    """
    ops = groups() if ops is None else [ops] if isinstance(ops, str) else list(ops)
    if unknown := [op for op in ops if op not in groups()]:
        raise NoSuchCase(f"{unknown[0]!r} has no cases; there are {', '.join(groups())}")
    start = time.perf_counter()
    try:
        site = Site(target, gradient)
    except ab.TargetError as error:
        return Report(target, failures=[Failure("target", "target", "", str(error))])

    chosen = [case for op in ops for case in _cases_of(op, site) if select in case.id]
    if not chosen:
        raise NoSuchCase(f"no case's id holds {select!r}; one id is {cases()[0].id!r}")
    report = Report(site.target)
    for case in progress(chosen):
        _run(case, site, report, strict, large)
    if not select:
        _blame_idle_kernels(ops, site, report, large)
    for name, why in plugins().broken.items():
        reason = f"it is broken, so its kernels went unchecked: {why}"
        report.failures.append(Failure(f"plugin {name}", "plugins", "", reason))
    report.seconds = time.perf_counter() - start
    return report


def _kernels(op: str, site: Site) -> list[Kernel]:
    """The kernels that are meant to run on this target."""
    return [kernel for kernel in site.library.kernels.get(op, ()) if kernel.serves(site.target)]


def _cases_of(op: str, site: Site) -> list[Case]:
    listed = [case for case in cases() if case.op == op]
    limits = [n for kernel in _kernels(op, site) for n in kernel.thresholds]
    return [*listed, *around(limits, listed)]


def _run(case: Case, site: Site, report: Report, strict: bool, large: bool) -> None:
    cell = report.cells.setdefault((case.op, case.dtype), Cell())
    try:
        case.admit(site)
        if case.large and not large:
            raise Skip("large cases were turned off")
        if site.library.compiles and not _kernels(case.op, site) and needs_own_compile(case):
            raise Skip("each new shape is compiled, and half precision runs float32's body")
        done = _trials(case, site, strict)
    except Skip as skip:
        cell.skipped += 1
        report.skips[str(skip)] += 1
        return
    except Exception as error:
        done = [Trial("", failed(error))]

    report.skips.update(f"portable body only: {trial.excused}" for trial in done if trial.excused)
    cell.worst = max(cell.worst, *(trial.verdict.ratio for trial in done))
    report.accepted.update((case.op, trial.path) for trial in done if trial.path)
    wrong = [trial for trial in done if not trial.verdict.ok]
    cell.failed += bool(wrong)
    cell.passed += not wrong
    for trial in wrong:
        earlier = sum((f.op, f.kernel) == (case.op, trial.path) for f in report.failures)
        text = ""
        if earlier < _REPRODUCERS:
            small = case
            if isinstance(case, Numeric) and trial.path:
                small, trial = shrink(case, trial, site, strict)
            text = program(small, trial.path, site.target, strict)
        report.failures.append(Failure(case.id, case.op, trial.path, trial.verdict.reason, text))


def _trials(case: Case, site: Site, strict: bool) -> list[Trial]:
    if isinstance(case, Numeric):
        return trials(case, site, strict)
    if isinstance(case, Layer):
        run, expected = case.make(site)
        with silence():
            got = site.get(run())
        return [Trial("", expected().judge(got))]
    if isinstance(case, Rule):
        with silence():
            case.check(site)
        return [Trial("", Verdict(True))]
    raise TypeError(f"{case.id} is of no known kind")


def _blame_idle_kernels(ops: list[str], site: Site, report: Report, large: bool) -> None:
    for op in ops:
        for plugin in [kernel.plugin for kernel in _kernels(op, site)]:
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
