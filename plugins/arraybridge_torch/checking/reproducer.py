"""Write a failed call as a short program in plain torch, on operands as small as still fail."""

import base64
import textwrap
import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from arraybridge.testing import OperatorCall

from . import calls
from .judge import examine
from .safety import obstacle
from .tensors import Host, host, in_memory, is_float, narrowed, undisturbed
from .watch import is_view, rerun

_TRIALS = 60
_FEW = 64
"""An operand of so many values is written out."""
_LARGEST = 1 << 20
"""The most bytes of operands that a program holds."""
_SIZES = ("size", "shape", "normalized_shape", "input_sizes", "bias_sizes", "num_weights", "N", "C")


class _Source(str):
    def __repr__(self) -> str:
        return str(self)


def reproducer(call: OperatorCall) -> str:
    with undisturbed():
        drawn: dict[str, float] = {}
        if again := _failing(call):
            call = _shrunk(again)
            call, drawn = _with_random_operands(call)
        if sum(x.nbytes for name, x in call.arrays.items() if name not in drawn) > _LARGEST:
            return "# The fault needs operands that are too large to print. Use save_failure."
        return _program(call, drawn)


def _failing(call: OperatorCall) -> OperatorCall | None:
    """The call made again, if it fails again. Its device may be in another machine."""
    try:
        new = rerun(call, call.target)
        return new if new.fault or (new.result and not examine(new).judgement.verdict.ok) else None
    except Exception:  # most ways to cut the operands do not give a valid call
        return None


def _shrunk(call: OperatorCall) -> OperatorCall:
    trials = 0
    while True:
        for trials, smaller in enumerate(_smaller(call), trials + 1):  # noqa: B020
            if trials > _TRIALS:
                return call
            # Some kernels trust their arguments, so a cut call is checked like one from a file.
            if not obstacle(smaller, values=True) and (failed := _failing(smaller)):
                call = failed
                break
        else:
            return call


def _smaller(call: OperatorCall) -> Iterator[OperatorCall]:
    """The call with all axes of one length cut, the longest first; and with dense operands."""
    dense = {k: torch.empty(x.shape, device="meta").stride() for k, x in call.arrays.items()}
    settings = {name: calls.map_leaves(_at_the_start, x, name) for name, x in call.settings.items()}
    if (dense, settings) != (call.strides, call.settings):
        yield replace(call, strides=dense, settings=settings)
    lengths = {n for x in call.arrays.values() for n in x.shape if n > 2}
    for old in sorted(lengths, reverse=True):
        for new in dict.fromkeys((2, max(old // 8, 2), (old + 1) // 2)):
            yield _cut(call, old, new, 0)
        yield _cut(call, old, (old + 1) // 2, old // 2)


def _at_the_start(x: object, path: str) -> object:
    return x | {"offset": 0} if isinstance(x, dict) and "offset" in x else x


def _cut(call: OperatorCall, old: int, new: int, start: int) -> OperatorCall:
    def cut(x: Host) -> Host:
        x = x[(..., *(slice(start, start + new) if n == old else slice(None) for n in x.shape))]
        # Some kernels trust their indices, so none may point past the cut.
        return np.where(x >= new, x % new, x) if x.dtype.kind == "i" and x.itemsize > 2 else x

    def resized(x: object) -> object:
        return [resized(n) for n in x] if isinstance(x, list) else new if x == old else x

    arrays = {name: cut(x) for name, x in call.arrays.items()}
    strides = {
        k: narrowed(x.shape, call.strides[k], call.arrays[k].shape) for k, x in arrays.items()
    }
    settings = {k: resized(x) if k in _SIZES else x for k, x in call.settings.items()}
    return replace(call, arrays=arrays, strides=strides, settings=settings)


def _with_random_operands(call: OperatorCall) -> tuple[OperatorCall, dict[str, float]]:
    """Draw the large operands from a seed, if it fails with those too. Also give their scales."""
    generator, scales, arrays = torch.Generator().manual_seed(0), {}, dict(call.arrays)
    for name, x in call.arrays.items():
        if is_float(x) and x.size > _FEW:
            scales[name] = float(f"{np.nan_to_num(np.abs(x).astype(float), posinf=0).mean():.1g}")
            draw = torch.empty(x.shape, dtype=torch.float64).normal_(
                0, scales[name] or 1, generator=generator
            )
            arrays[name] = host(draw).astype(np.float32).astype(x.dtype)
    failed = _failing(replace(call, arrays=arrays)) if scales else None
    return (failed, scales) if failed else (call, {})


def _literal(value: object) -> str:
    return repr(value).replace("nanj", "nan*1j").replace("infj", "inf*1j")


def _operand(variable: str, x: Host, scale: float | None) -> str:
    dtype = f"torch.{x.dtype.name}"
    if scale is not None:
        draw = (
            f"torch.empty({x.shape}, dtype=torch.float64).normal_(0, {scale or 1}, generator=seed)"
        )
        return f"{variable} = {draw}.float().to({dtype})"
    if x.size <= _FEW:
        # The shortest digits that give the same float32 again.
        short = is_float(x) and x.itemsize <= 4
        values = x.astype(np.float32).astype(str).astype(float) if short else x
        shape = "" if x.size else f".reshape({x.shape})"
        return f"{variable} = torch.tensor({_literal(values.tolist())}, dtype={dtype}){shape}"
    packed = base64.b64encode(zlib.compress(np.ascontiguousarray(x).tobytes())).decode()
    text = "\n".join(textwrap.wrap(packed, 100))
    data = f'bytearray(zlib.decompress(base64.b64decode("""\n{text}""")))'
    return f"{variable} = torch.frombuffer({data}, dtype={dtype}).reshape({x.shape})"


def _program(call: OperatorCall, drawn: dict[str, float]) -> str:
    func = calls.lookup(call.op)
    assert func is not None
    lines = [f"device = {call.target.partition(':')[2]!r}"]
    lines += ["seed = torch.Generator().manual_seed(0)"] if drawn else []
    variables: dict[str, str] = {}

    def make(name: str, offset: int, place: object) -> _Source:
        # Names are our own, since a call may come from a file.
        x, variable = call.arrays[name], variables.setdefault(name, f"x{len(variables)}")
        lines.append(_operand(variable, x, drawn.get(name)))
        place, (memory, strides) = _shown(place), in_memory(x, call.strides[name], offset)
        dense = torch.empty(x.shape, device="meta").stride()
        if x.size and (
            offset or any(n > 1 and a != b for n, a, b in zip(x.shape, strides, dense, strict=True))
        ):
            layout = f"as_strided({x.shape}, {strides}, {offset})"
            core = ", ".join(":" if stride else ":1" for stride in strides) or "..."
            lines.append(f"memory = torch.zeros({memory.size}, dtype={variable}.dtype)")
            lines.append(f"memory.{layout}[{core}] = {variable}[{core}]")
            lines.append(f"{variable} = memory.to({place}).{layout}")
        elif call.target != "torch:cpu" and place == "device":
            lines.append(f"{variable} = {variable}.to(device)")
        return _Source(variable)

    named = calls.decode(call, make, _Source("device"))
    args, kwargs = calls.arguments(func, named)
    known = {name: x for name, x in kwargs.items() if name in calls.parameters(func)}
    listed = [*map(_shown, args), *(f"{name}={_shown(x)}" for name, x in known.items())]
    lines += _check(func, call, named, f"torch.ops.{func}({', '.join(listed)})", variables)
    body = "\n".join(lines)
    imports = ["import base64, zlib"] * ("zlib" in body)
    imports += ["from math import inf, nan"] * ("inf" in body or "nan" in body)
    return "\n".join([*imports, "import torch", "", body, ""])


def _shown(x: object) -> str:
    return repr(str(x)) if isinstance(x, torch.device) else repr(x)


def _check(
    func: torch._ops.OpOverload, call: OperatorCall, named: calls.Named, made: str,
    variables: dict[str, str],
) -> list[str]:  # fmt: skip
    """Lines that make the call, and an assertion that its fault breaks."""
    if call.fault and is_view(func):
        where = "lambda x: (x.shape, x.stride(), x.storage_offset())"
        return [
            f"views = lambda x0: torch.utils._pytree.tree_leaves({made})",
            f"where = {where}",
            "hollow = torch.empty(2**40, dtype=x0.dtype, device='meta').as_strided(*where(x0))",
            "for got, due in zip(views(x0), views(hollow)):",
            "    assert where(got) == where(due), f'got {where(got)}, expected {where(due)}'",
            "    assert got.untyped_storage().data_ptr() == x0.untyped_storage().data_ptr()",
        ]
    if call.fault:
        x = variables.get(call.fault.rpartition(" ")[2], "x0")
        return [f"before = {x}.clone()", made, f"assert torch.equal({x}, before), 'it changed {x}'"]
    (verdict, _, _), position = examine(call)
    returned = len(call.result) - sum(
        len([x for x in calls.flat(named.get(name)) if x is not None])
        for name in calls.written_names(func)
        if not func._schema.returns or not any(r.alias_info for r in func._schema.returns)
    )
    if position >= returned:
        written = [
            x for name in calls.written_names(func) for x in calls.flat(named.get(name)) if x
        ]
        lines = [made, f"result = {written[position - returned]}"]
    else:
        several = len(func._schema.returns) > 1 or "List" in str(func._schema.returns[0].type)
        lines = [f"result = {made}{f'[{position}]' * several}"]
    if verdict.index is None:
        wrong = call.result[position]
        test = f"(result.shape, result.dtype) != ({wrong.shape}, torch.{wrong.dtype.name})"
        return [*lines, f"assert {test}, {verdict.reason!r}"]
    at = f"[{', '.join(map(str, verdict.index))}]" * bool(verdict.index)
    got = (
        f"result{at}.item()"
        if "Tensor" in str(func._schema).rpartition("->")[2] or position >= returned
        else "result"
    )
    close = (
        f"abs(got - expected) <= {verdict.bound * 1.01:.3g}" if verdict.bound else "got == expected"
    )
    close = "got != got" if verdict.expected != verdict.expected else close
    return [
        *lines,
        f"got, expected = {got}, {_literal(verdict.expected)}  # computed in float64",
        f"assert {close}, f'got {{got}}, expected {{expected}}'",
    ]
