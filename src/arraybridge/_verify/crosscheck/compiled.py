"""Hold a compiled function to the same code uncompiled, on the same target."""

import copy
from dataclasses import replace

import numpy as np

from .drift import ask
from .findings import Row
from .judged_run import Run, run
from .reruns import Witness
from .user_function import UserFunction


def check_compiled(function: UserFunction, compiled: Run) -> None:
    """A compiler fuses calls, so they are judged in another run, whose result it must match."""
    row, written = compiled.row, copy.copy(function)
    written.compiled = False
    twin = Row(row.target, named=row.named)
    if (eager := run(written, twin, compiled.place, lambda: None)) is None:
        row.notes.append(f"the compiled code was not held to its source: {twin.not_checked}")
        return
    row.notes.append("compiled code was held to an uncompiled run, whose calls were judged")
    row.functions |= twin.functions
    row.unjudged |= twin.unjudged
    row.steps = max(row.steps, twin.steps, key=len)
    if twin.failures and not row.failures:
        row.failures, row.evidence = twin.failures, twin.evidence
    if not row.failures:
        twin.target += " uncompiled"
        with np.errstate(all="ignore"):
            failure = ask(Witness(written, eager, compiled), eager, compiled)
        if failure:
            reason = failure.reason.partition(". The runs")[0]
            here = replace(failure, location=function.location, layer="")
            row.failures.append(replace(here, kernel="compile", reason=reason))
