"""The one list of cases."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from ..._base.dtypes import HALVES, INTEGERS
from ..._calls.operation import Operation, installed
from ..._proofs.expect import proof_of
from .case import Case, OperationCase
from .general import general_samples
from .layer_cases import layer_cases
from .rules import RULES, operation_rules
from .standard import standard_cases
from .variations import layouts, special_values


def _sampled(operation: Operation[..., Any]) -> Iterator[OperationCase]:
    samples = list(proof_of(operation).cases)
    if not any(sample.bench for sample in samples):
        named = {sample.name for sample in samples}
        samples += [sample for sample in general_samples(operation) if sample.name not in named]
    for sample in samples:
        for dtype in sample.dtypes:
            case = OperationCase(
                op=operation.name,
                name=sample.name,
                dtype=dtype,
                bench=sample.bench if dtype == "float32" else "",
                large=sample.large,
                build=sample.build,
                size=sample.size,
                operation=operation,
                both_sides="sizes" in sample.vary,
                # Several libraries have no integer product.
                may_need_kernel=sample.may_need_kernel or dtype in INTEGERS,
            )
            yield case
            yield from layouts(case) if "layouts" in sample.vary else ()
            yield from special_values(case) if "values" in sample.vary else ()


@cache
def cases_of(operation: Operation[..., Any]) -> tuple[Case, ...]:
    sampled = list(_sampled(operation))
    return (*sampled, *operation_rules(operation, usual_case(sampled)))


def usual_case(given: Iterable[Case]) -> OperationCase | None:
    """The small typical call in float32, among an operation's cases."""
    return next((c for c in given if isinstance(c, OperationCase) and c.bench == "small"), None)


@cache
def other_cases() -> tuple[Case, ...]:
    """The cases of the namespace, layers, transfers and files."""
    return (*standard_cases(), *layer_cases(), *RULES)


def cases() -> tuple[Case, ...]:
    """Every case of the installed operations and the layers. Inputs are the same everywhere."""
    return (*(case for op in installed().values() for case in cases_of(op)), *other_cases())


def benchmarks() -> tuple[Case, ...]:
    """A small and a large typical case of each operation and layer, to time with `Case.prepare`."""
    return tuple(case for case in cases() if case.bench)


def _signature(case: OperationCase) -> str:
    """What a compiler specialises on."""
    return repr(case.arguments().map(lambda _, x: (x.shape, x.dtype)))


@cache
def _usual_signatures(operation: Operation[..., Any], dtype: str) -> set[str]:
    found = (case for case in cases_of(operation) if isinstance(case, OperationCase))
    return {_signature(c) for c in found if c.dtype == dtype and c.name.endswith("typical")}


def needs_own_compile(case: Case) -> bool:
    """Whether a half-precision case has shapes or options that the typical ones lack."""
    if not isinstance(case, OperationCase) or case.dtype not in HALVES:
        return False
    return case.large or _signature(case) not in _usual_signatures(case.operation, case.dtype)
