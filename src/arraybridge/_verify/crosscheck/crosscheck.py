"""`crosscheck`: run a function on each target, and judge it."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from ..._backends.registry import LIST_BACKEND
from ..recordings.format import is_operator
from .compiled import check_compiled
from .drift import compare
from .judged_run import Run, run
from .native import native_code
from .render import progress_bar
from .report import Report
from .target_selection import choose, too_slow
from .user_function import UserFunction


def crosscheck(
    fn: Callable[..., object],
    /,
    *args: object,
    targets: str | Iterable[str] | None = None,
    **kwargs: object,
) -> Report:
    """Run ``fn(*args, **kwargs)`` on each target, by default on all that are present.

    Each target gets its own copy of the arguments, and of ``fn`` if that is a `Module`, a method
    of one or a ``functools.partial``. Every operation, standard function and operator is judged
    against a high-precision reference on the very inputs that it got, so an early error never
    blames a later call. The end results are compared too, and their drift fails where rounding
    cannot explain it. To find that out, ``fn`` may be called some twenty more times.

    Code that is written for one library, such as a module of its own, runs where its arrays lie or
    on the named targets. Each of the library's operators is judged, if its plugin shows them.

    >>> from arraybridge import softmax
    >>> crosscheck(softmax, [[1.0, 2.0]], targets=["python", "numpy"]).ok
    True
    """
    targets = targets if targets is None or isinstance(targets, str) else list(targets)
    if (code := native_code(fn, args, kwargs)) is None:
        return _portable(UserFunction(partial(fn, **kwargs) if kwargs else fn, args), targets)
    native = code.check(targets)
    steps = [step for row in native.rows for step in row.steps if is_operator(step.op)]
    telling = any(step.layer or step.kernel or not step.verdict.ok for step in steps)
    if code.claimed or telling or (steps and not (args or kwargs)):
        return native
    # Only trying tells whether a function of one library's arrays runs on the others.
    report = _portable(UserFunction(partial(fn, **kwargs), args), targets)
    ran = {row.target.partition(":")[0] for row in report.rows if not row.not_checked}
    return native if any(step.dtype for step in steps) and ran <= {code.backend} else report


def _portable(function: UserFunction, targets: str | Iterable[str] | None) -> Report:
    chosen, broken = choose(targets)
    runs: list[Run] = []
    with progress_bar() as bar:
        # The slow target goes last, when the others have shown how much work there is.
        for row, place in sorted(chosen, key=lambda pair: pair[0].target == LIST_BACKEND):
            known, work = (runs[0].row.steps, runs[0].work) if runs else ([], 0)
            row.not_checked = row.not_checked or too_slow(row, values=function.values, work=work)
            if place is not None and not row.not_checked:
                task = bar.add_task(row.target, total=len(known) or None)
                if finished := run(function, row, place, partial(bar.advance, task)):
                    runs.append(finished)
                    if finished.compiled:
                        check_compiled(function, finished)
                bar.update(task, total=len(row.steps), completed=len(row.steps))
        if len(runs) > 1 and any(finished.result for finished in runs):
            bar.add_task("end results", total=None)
            with np.errstate(all="ignore"):
                compare(function, runs)
    for row in (finished.row for finished in runs):
        if not (row.steps or row.functions or row.baseline):
            row.not_checked = "no operation was judged, and there are no two results to compare"
        elif not (row.steps or row.functions):
            row.notes.append("no operation was seen, so only the end result is compared")
    return Report([row for row, _ in chosen], broken)
