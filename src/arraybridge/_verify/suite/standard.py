"""Whether a namespace has the standard's main functions, and whether they are right."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._layers.to import to
from ..._proofs.arguments import Arguments, call
from ..._proofs.draw import WIDE, Draw
from ..._proofs.standard import expect_standard
from ..._proofs.verdict import Verdict, parts
from .case import Case, Rule
from .target import Skip, Target, require

NAMESPACE = "namespace"
NEEDED = frozenset(
    """abs add all any arange argsort asarray astype broadcast_to ceil clip concat cos
    cumulative_sum equal exp flip floor full full_like isfinite isinf isnan log log2 matmul
    matrix_transpose max maximum mean not_equal ones ones_like permute_dims repeat reshape
    searchsorted sin sort sqrt stack sum take take_along_axis tanh where zeros zeros_like""".split()  # noqa: SIM905
)
"""What arraybridge's own code calls. Models call the others, which are judged if they are there."""
_HERE = object()
"""Stands for the target's device."""


def _calls(dtype: str) -> dict[str, list[Arguments]]:
    """Most have one shape, since a library may compile for each."""
    d = Draw(NAMESPACE, dtype)
    x, y, mask, ids = d(3, 8, scale=2), d(3, 8), d.mask(3, 8), d.ids(8, 3, 8)
    x[0, :2], x[1, 2:5], mask[0], mask[1] = y[0, :2], 1, True, False
    special, positive = x.copy(), np.abs(x)
    special[2, :3] = np.nan, np.inf, -np.inf
    new = {"dtype": d.dtype, "device": _HERE}
    table = {
        "abs ceil cos exp expm1 floor negative round sign sin square tanh trunc": [call(x)],
        "log log1p log2 log10 reciprocal sqrt": [call(positive)],
        "isfinite isinf isnan": [call(special)],
        "add divide logaddexp multiply subtract": [call(x, y)],
        "equal greater greater_equal less less_equal maximum minimum not_equal": [call(special, y)],
        "pow": [call(positive, y)],
        "logical_and logical_or": [call(mask, y > 0)],
        "logical_not": [call(mask)],
        "clip": [call(x, -1.0, None), call(x, min=-1.0, max=1.0)],
        "where": [call(mask, special, y), call(mask, x, 0.0)],
        "all any": [call(mask, axis=-1, keepdims=True)],
        "max min": [call(special, axis=-1, keepdims=True)],
        "mean prod std var": [call(x, axis=-1, keepdims=True)],
        "sum": [call(x), call(x, axis=0, keepdims=True), call(ids, axis=-1, dtype=ids.dtype)],
        "cumulative_sum": [call(x, axis=-1), call(ids, axis=0, dtype=ids.dtype)],
        "argmax argmin": [call(x, axis=-1)],
        "sort": [call(x, axis=-1)],
        "argsort": [call(x, axis=-1, stable=True)],
        "searchsorted": [call(np.sort(x[1]), x[1], side="right")],
        "matmul": [call(x, y.T.copy())],
        "take": [call(x, ids[0], axis=1)],
        "take_along_axis": [call(x, ids.astype(np.int64), axis=-1)],
        "concat stack": [call([x, y], axis=1)],
        "reshape": [call(x, (4, -1))],
        "broadcast_to": [call(x, (2, 3, 8))],
        "permute_dims": [call(x, (1, 0))],
        "matrix_transpose tril triu": [call(x)],
        "expand_dims flip": [call(x, axis=1)],
        "repeat roll": [call(x, 2, axis=0)],
        "astype": [call(ids, d.dtype)],
        "asarray": [call([0.5, 2.0], **new), call(x, copy=True)],
        "arange": [call(5, device=_HERE)],
        "ones zeros": [call((3, 8), **new)],
        "full": [call((3, 8), 0.5, **new)],
        "ones_like zeros_like": [call(x)],
        "full_like": [call(x, 0.5)],
    }
    return {name: calls for names, calls in table.items() for name in names.split()}


def _placed(t: Target, host: Arguments) -> Arguments:
    def placed(x: object) -> object:
        if isinstance(x, list):
            return [*map(placed, x)]
        if isinstance(x, np.dtype):
            return t.dtypes[x.name]
        if x is _HERE:
            return t.backend.device_like(placed(np.zeros(1, np.float32)))
        if not isinstance(x, np.ndarray):
            return x
        try:
            return to(x, t.name)
        except TypeError:  # `asarray` takes no device, which must not hide what else is lacking
            return t.xp.asarray(x)

    kwargs = {key: placed(x) for key, x in host.kwargs.items()}
    return Arguments(tuple(map(placed, host.args)), kwargs)


def _lacks(t: Target, name: str, calls: list[Arguments]) -> str:
    """The function, or those of its keywords that it refuses. Empty if it takes the calls."""

    def refuses(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        try:
            getattr(t.xp, name)(*args, **kwargs)
        except Exception as error:  # any other fault shows when the values are judged
            return isinstance(error, TypeError)
        return False

    if not hasattr(t.xp, name):
        return name
    refused: list[str] = []
    for args, kwargs in (_placed(t, host) for host in calls):
        if refuses(args, kwargs):
            alone = [f"{key}=" for key, x in kwargs.items() if refuses(args, {key: x})]
            refused += alone or ["the standard's arguments"]
    return f"{name}({', '.join(dict.fromkeys(refused))})" if refused else ""


def _complete(t: Target) -> None:
    calls = _calls("float32")
    lacking = [name for name in ("bool", "int32", "float32", "finfo") if not hasattr(t.xp, name)]
    lacking += filter(None, (_lacks(t, name, calls[name]) for name in sorted(NEEDED)))
    require(
        not lacking,
        f"the namespace lacks {', '.join(lacking)}. `arraybridge.adapt_namespace` adds keywords, "
        "and takes functions of your own",
    )


COMPLETE = Rule(op=NAMESPACE, name="it has what arraybridge calls", check=_complete)


@dataclass(frozen=True, kw_only=True)
class StandardCase(Case):
    """Calls of one of the standard's functions."""

    calls: list[Arguments]

    def judge(self, t: Target) -> Verdict:
        if self.name not in NEEDED and (lacking := _lacks(t, self.name, self.calls)):
            raise Skip(f"the namespace lacks {lacking}")
        return max((self._judge(t, host) for host in self.calls), key=lambda v: v.ratio)

    def _judge(self, t: Target, host: Arguments) -> Verdict:
        given = _placed(t, host)
        got = t.get(t.xp.asarray(getattr(t.xp, self.name)(*given.args, **given.kwargs)))
        asked = [x.name for x in host.values() if isinstance(x, np.dtype)]
        if asked or got.dtype.kind == "f":
            due = [*asked, self.dtype][0]
            require(got.dtype.name == due, f"the result has dtype {got.dtype.name}, not {due}")
        args = tuple(x for x in host.args if not isinstance(x, np.dtype))
        kwargs = {k: x for k, x in host.kwargs.items() if k not in ("dtype", "device", "copy")}
        return expect_standard(self.name, args, kwargs, parts(got)).judge(got)


def standard_cases() -> Iterator[Case]:
    yield COMPLETE
    for dtype in WIDE:
        for name, calls in _calls(dtype).items():
            yield StandardCase(op=NAMESPACE, name=name, dtype=dtype, calls=calls)
