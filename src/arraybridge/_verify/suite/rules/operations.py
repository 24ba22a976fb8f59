"""The rules of any operation. They follow from its operands' roles and from its proof."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...._backends.transfer import dtype_of
from ...._base.dtypes import FLOATS
from ...._calls.operation import Operation
from ...._calls.shapes import ShapeError
from ...._layers.to import to
from ...._proofs.arguments import Arguments
from ...._proofs.expect import proof_of
from ...._proofs.proof import SMALL, Example
from ...._proofs.verdict import parts
from ..case import OperationCase, Rule, answer
from ..gradients import check_gradients
from ..target import Skip, Target, raises, require
from .registry import spaced


class Usual:
    """An operation's typical float32 call, for the rules to change one thing in."""

    def __init__(self, case: OperationCase) -> None:
        self.case, self.operation = case, case.operation
        self.host = case.arguments()
        positions = self.host.map(lambda i, _: i)
        operands, _, _ = self.operation.split(*positions.args, **positions.kwargs)
        roles = zip(operands, self.operation.roles(len(operands)).values(), strict=True)
        self.roles = {i: role.name for i, role in roles if isinstance(i, int)}
        """By the position of each array."""
        self.floats = [i for i, role in self.roles.items() if role in ("float", "weight")]
        self.masks = [name for name, role in case.operation.operands.items() if role.name == "mask"]
        self.numbers = {
            name: self.operation.defaults.get(name) or 0.25
            for name, p in self.operation.signature.parameters.items()
            if name in self.operation.settings
            and (type(p.default) is float or "float" in str(p.annotation))
        }

    def run(self, given: Arguments, **changed: object) -> Any:
        call = self.operation.signature.bind(*given.args, **given.kwargs)
        call.arguments.update(changed)
        return self.operation(*call.args, **call.kwargs)

    def judge(self, result: object, host: Arguments, dtype: str = "float32") -> None:
        verdict = answer(self.operation, dtype, host).judge(result)
        require(verdict.ok, verdict.reason)


Check = Callable[[Usual, Target], None]
_FOR_ALL: list[tuple[Check, Callable[[Usual], object], bool]] = []


def _where(applies: Callable[[Usual], object], large: bool = False) -> Callable[[Check], None]:
    """Make the function a rule of each operation to which it applies."""
    return lambda check: _FOR_ALL.append((check, applies, large))


def _elsewhere(t: Target) -> str:
    return "python" if t.name == "numpy" else "numpy"


@_where(lambda usual: len(usual.roles) > 1)
def two_libraries_raise(usual: Usual, t: Target) -> None:
    for moved in usual.roles:
        mixed = t.put_all(usual.host).replaced(moved, to(usual.host.values()[moved], _elsewhere(t)))
        with raises(TypeError, t.name, _elsewhere(t)):
            usual.run(mixed)


@_where(lambda usual: len(usual.roles) > 1)
def two_devices_raise(usual: Usual, t: Target) -> None:
    # Only the default device is borrowed, so that checking a CPU starts no GPU.
    default = t.library.target(next(iter(t.backend.devices())))
    if default == t.name:
        raise Skip("mixed devices are checked from the backend's other devices")
    with raises(TypeError, t.name, default):
        usual.run(usual.host.map(lambda i, x: to(x, t.name if i else default)))


@_where(lambda usual: usual.masks)
def a_mask_from_another_library_raises(usual: Usual, t: Target) -> None:
    with raises(TypeError, t.name, _elsewhere(t)):
        usual.run(t.put_all(usual.host), **{usual.masks[0]: to([True], _elsewhere(t))})


@_where(lambda usual: usual.masks)
def a_mask_must_be_boolean(usual: Usual, t: Target) -> None:
    for mask in (t.put([1.0]), t.put([1], "int32"), t.put([1], "uint8"), [1], [0.0]):
        with raises(TypeError, "bool"):
            usual.run(t.put_all(usual.host), **{usual.masks[0]: mask})


@_where(lambda usual: len(usual.roles) > 1)
def lists_adopt_the_target_and_dtype(usual: Usual, t: Target) -> None:
    first = min(usual.floats or usual.roles)
    mixed = usual.host.map(
        lambda i, x: t.put(x) if i == first or usual.roles[i] == "codes" else x.tolist()
    )
    usual.judge(t.get_all(usual.run(mixed)), usual.host)


@_where(lambda usual: "codes" not in usual.roles.values())
def lists_in_give_lists_out(usual: Usual, t: Target) -> None:
    if not t.slow:
        raise Skip("lists alone run on the python target")
    result = usual.run(usual.host.map(lambda _, x: x.tolist()))
    for part in parts(result):
        require(isinstance(part, list | int | float), f"the result is a {type(part).__name__}")
    wide = usual.host.map(lambda _, x: x.astype(np.float64) if x.dtype.kind == "f" else x)
    got = tuple(map(np.array, result)) if isinstance(result, tuple) else np.array(result)
    usual.judge(got, wide, "float64")


@_where(lambda usual: usual.floats)
def integers_become_the_widest_float(usual: Usual, t: Target) -> None:
    host = usual.host.map(lambda i, x: (3 * x).astype(np.int8) if i in usual.floats else x)
    usual.judge(t.get_all(usual.run(t.put_all(host))), host, t.widest)


@_where(lambda usual: len(usual.floats) > 1)
def floats_promote(usual: Usual, t: Target) -> None:
    for first, rest, dtype in (
        ("float16", "float32", "float32"),
        ("bfloat16", "float16", "float32"),
        ("float32", "float64", "float64"),
        ("int8", "float16", "float16"),
        ("int32", "float32", "float32"),
    ):
        if {first, rest} <= set(t.dtypes):
            host = usual.host
            for i in usual.floats:
                x = 2 * host.values()[i]
                with np.errstate(under="ignore"):
                    host = host.replaced(i, x.astype(first if i == usual.floats[0] else rest))
            usual.judge(t.get_all(usual.run(t.put_all(host))), host, dtype)


@_where(lambda usual: usual.numbers)
def a_numpy_scalar_does_not_widen(usual: Usual, t: Target) -> None:
    call = usual.operation.signature.bind(*usual.host.args, **usual.host.kwargs)
    for name, default in usual.numbers.items():
        call.arguments[name] = np.float64(call.arguments.get(name, default))
    host = Arguments(call.args, call.kwargs)
    usual.judge(t.get_all(usual.run(t.put_all(host))), host)


@_where(lambda usual: True)
def masked_arrays_and_matrices_raise(usual: Usual, t: Target) -> None:
    if np.ndarray not in t.backend.array_types:
        raise Skip("only NumPy has masked arrays and matrices")
    for kind in (np.ma.MaskedArray, np.matrix):
        with raises(TypeError, kind.__name__):
            usual.run(usual.host.replaced(min(usual.roles), np.ones((2, 2)).view(kind)))


@_where(lambda usual: True, large=True)
def threads_may_call_at_once(usual: Usual, t: Target) -> None:
    if not t.kernels(usual.case.op):
        raise Skip("threads are checked where there is a kernel; portable bodies keep no state")
    # Each thread has its own values, so that a buffer which they share shows.
    hosts = [usual.case.resized(96, 256).renamed(f"thread {i}").arguments() for i in range(4)]
    with ThreadPoolExecutor(len(hosts)) as pool:
        # A lazy array may belong to the thread that made it.
        calls = [t.waiting(partial(usual.run, t.put_all(host))) for host in hosts] * 2
        results = [done.result() for done in [*map(pool.submit, calls)]]
    for result, host in zip(results, hosts * 2, strict=True):
        usual.judge(t.get_all(result), host)


def _call_of(case: OperationCase) -> list[Arguments]:
    return [case.arguments()]


def _gradients(case: OperationCase, t: Target, **options: Any) -> None:
    reference = partial(answer, case.operation, "float64")
    check_gradients(t, case.operation, reference, case.arguments(), **options)


@_where(lambda usual: True)
def gradients(usual: Usual, t: Target) -> None:
    _gradients(usual.case, t)


@_where(lambda usual: True)
def second_derivatives(usual: Usual, t: Target) -> None:
    _gradients(usual.case, t, operands=1, order=2)


def _shape_faults(operation: Operation[..., Any], t: Target) -> None:
    for host in proof_of(operation).bad_inputs:
        args, kwargs = t.put_all(host)
        try:
            with raises(ShapeError, operation.__name__):
                operation(*args, **kwargs)
        except AssertionError as error:
            shapes = [x.shape for x in host.arrays()]
            raise AssertionError(f"for shapes {shapes}: {error}") from None


def _empty_axes(operation: Operation[..., Any], t: Target) -> None:
    for host in proof_of(operation).empty_inputs:
        args, kwargs = t.put_all(host)
        verdict = answer(operation, "float32", host).judge(t.get_all(operation(*args, **kwargs)))
        require(verdict.ok, f"for shapes {[x.shape for x in host.arrays()]}: {verdict.reason}")


def _examples(operation: Operation[..., Any], examples: Sequence[Example], t: Target) -> None:
    held = [e for e in examples if all(x.dtype.name in t.dtypes for x in e.arguments.arrays())]
    for example in held or examples:  # with none left, the first one's dtype gives the skip
        args, kwargs = placed = t.put_all(example.arguments)
        if example.raises and (example.result is None or t.backend.readable(args[0])):
            with raises(example.raises, example.mentions):
                operation(*args, **kwargs)
            continue
        result = operation(*args, **kwargs)
        floats = [dtype_of(x) for x in placed.arrays() if dtype_of(x) in FLOATS]
        for got, due in zip(parts(result), parts(example.result), strict=True):
            dtype = dtype_of(due) if isinstance(due, np.ndarray) else [*floats, t.widest][0]
            (t.same if example.exact else t.close)(got, due, dtype)


def operation_rules(operation: Operation[..., Any], case: OperationCase | None) -> Iterator[Rule]:
    """``case`` is the typical call. Without one, only the proof's own rules apply."""
    proof, make = proof_of(operation), partial(Rule, op=operation.name)
    if proof.bad_inputs:
        yield make(name="shape faults raise at the call", check=partial(_shape_faults, operation))
    if proof.empty_inputs:
        yield make(name="empty axes work", check=partial(_empty_axes, operation))
    for name in dict.fromkeys(example.name for example in proof.examples):
        alike = [example for example in proof.examples if example.name == name]
        calls = [example.arguments for example in alike].copy
        yield make(name=name, check=partial(_examples, operation, alike), calls=calls)
    if case is None:
        return
    for name, build in proof.gradients.items():
        own = replace(case, name=name, build=build, size=SMALL)
        yield make(name=name, check=partial(_gradients, own), calls=partial(_call_of, own))
    usual = Usual(case)
    for check, applies, large in _FOR_ALL:
        if applies(usual):
            yield make(name=spaced(check), check=partial(check, usual), large=large)
