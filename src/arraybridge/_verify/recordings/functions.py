"""One call of a standard function or operator, copied to the host as a recording holds it."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._backends.registry import is_array, library_of
from ..._backends.targets import target_of
from ..._base.dtypes import HALVES, NAMES
from ..._calls.observers import unobserved
from ..._proofs.standard import RULES
from ..._proofs.standard_sums import RULES as SUMS
from ..._trace.graph import Node, leaves
from .capture import readable
from .format import STANDARD
from .memory_layout import layout_of
from .operators import OperatorCall

_PAIRS = """
    add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:remainder pow:pow
    matmul:matmul and:bitwise_and or:bitwise_or xor:bitwise_xor lshift:bitwise_left_shift
    rshift:bitwise_right_shift neg:negative pos:positive abs:abs invert:bitwise_invert lt:less
    le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal getitem:getitem"""
_OF_OPERATOR = dict(pair.split(":") for pair in _PAIRS.split())
OPERATORS = {f"__{short}__": name for short, name in _OF_OPERATOR.items()}
"""The function that each of Python's operators stands for."""
_ALIASES = {
    **OPERATORS,
    **{f"__i{x}__": name for x, name in _OF_OPERATOR.items() if hasattr(operator, f"i{x}")},
    # These come from an array that is no stand-in, with one as its other operand.
    **{f"array.{key}": name for x, name in _OF_OPERATOR.items() for key in (x, f"__{x}__")},
    **{f.__name__: name for name in RULES if isinstance(f := getattr(np, name, 0), np.ufunc)},
    "array.div": "divide",
    "__setitem__": "setitem",
    ".mT": "matrix_transpose",
}
_NO_VALUES = {"empty", "empty_like", ".to_device", ".item", ".tolist"}
_LARGE = 4096


class Functions:
    """Listens to a `Follower`, and passes on each call that a rule can judge."""

    def __init__(self, take: Callable[[OperatorCall], None], unseen: Callable[[str], None]) -> None:
        self.take, self.unseen = take, unseen

    def __call__(self, node: Node, run: Callable[[], Any]) -> Any:
        name = _ALIASES.get(node.name, node.name)
        if name == ".T" and len(node.args[0].shape) == 2:
            name = "matrix_transpose"
        if name not in RULES:
            if name not in _NO_VALUES:
                what = name.rpartition(".")[2] if name[0] == "." else name
                self.unseen(f"calls of {what:.60} at {node.location} had only the drift check")
            return run()
        with unobserved():  # a library's own operators are part of this call
            result, call = capture(name, node, run)
            if isinstance(call, str):
                self.unseen(f"calls of {name} at {node.location} had only the drift check: {call}")
            elif call:
                self.take(call)
        return result


def capture(name: str, node: Node, run: Callable[[], Any]) -> tuple[Any, OperatorCall | str | None]:
    """Run a call. Give its result, and its capture or the reason why there is none."""
    args, kwargs = node.args, {k: x for k, x in node.kwargs.items() if k not in ("device", "copy")}
    kwargs.pop("dtype", None)
    args = args[:1] if name in ("astype", "asarray") else args
    given = [x for x in leaves((args, kwargs)) if _is_array(x)]
    hosts = readable(given)
    if len(hosts) < len(given):
        return run(), "it was traced, so it had no values"
    written = name == "setitem" or (node.name.startswith("__i") and name != "bitwise_invert")
    if written:  # an operand may be, or overlap, what is written to
        hosts[name == "setitem" :] = map(np.array, hosts[name == "setitem" :])
    host = dict(zip(map(id, reversed(given)), reversed(hosts), strict=True))

    result = run()
    made = [args[0]] if name == "setitem" else list(leaves(result))
    if not made or not all(map(_is_array, made)):
        return result, None
    if is_array(result) and not written:  # a lazy one would be computed again for each later call
        made = [result := library_of(result).backend.finish(result)]
    if not (results := readable(made)):
        return result, "it was traced, so it had no values"

    in_blocks = any(getattr(x, "npartitions", 1) > 1 for x in given)
    if in_blocks and name in SUMS and results[0].dtype.name in HALVES:
        return result, "no bound holds for blocks that are summed in half precision"

    arrays: dict[str, np.ndarray] = {}
    try:
        args, kwargs = _on_host((args, kwargs), host)
        if name == "setitem":
            if any(np.ndim(x) and np.asarray(x).dtype != bool for x in _key(args[1])):
                return result, "its indices may repeat"
            results = [np.asarray(results[0][args[1]])]
            value = np.asarray(args[2])
            args = (
                value.reshape(value.shape[max(value.ndim - results[0].ndim, 0) :]),
                results[0].shape,
            )
        elif name == "getitem":
            args = _cropped(*args)
        settings = {"args": _encoded(args, arrays), "kwargs": _encoded(kwargs, arrays)}
    except (TypeError, ValueError, IndexError):
        return result, "its arguments are not the standard's"
    if any(x.dtype.name not in NAMES for x in (*arrays.values(), *results)):
        return result, "its dtype is not the standard's"
    if "dtype" in node.kwargs or name == "astype":
        settings["dtype"] = results[0].dtype.name
    strides = {key: layout_of(x).strides for key, x in arrays.items()}
    how = node.name if node.name in OPERATORS else ""
    first = next(filter(is_array, (*made, *given)), made[0])
    return result, OperatorCall(
        STANDARD + name, target_of(first), arrays, strides, settings, tuple(results),
        node.layer, node.location, how,
    )  # fmt: skip


def _is_array(x: object) -> bool:
    return isinstance(x, np.generic) or is_array(x)


def _on_host(node: Any, host: dict[int, np.ndarray]) -> Any:
    if type(node) is dict:
        return {key: _on_host(x, host) for key, x in node.items()}
    if isinstance(node, slice):
        return slice(
            *[x if x is None else operator.index(x) for x in (node.start, node.stop, node.step)]
        )
    if isinstance(node, np.integer):
        return int(node)
    if not isinstance(node, list | tuple | range):
        return host.get(id(node), node)
    items = [_on_host(x, host) for x in node]
    if isinstance(node, tuple):
        return tuple(items)
    long = sum(1 for _ in leaves(items)) > 32 and not any(map(is_array, leaves(items)))
    return np.array(items) if long else items


def _key(key: object) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _cropped(x: np.ndarray, key: Any) -> tuple[np.ndarray, object]:
    """The same look-up in just the part that it spans, so that a loop over rows stays linear."""
    items = _key(key)
    if x.size <= _LARGE or not all(i is None or i is ... or type(i) in (int, slice) for i in items):
        return x, key
    box: list[slice] = []
    within = []
    for item in items:
        if item is ...:
            box += [slice(None)] * (x.ndim - sum(i is not None for i in items) + 1)
        elif item is not None:
            chosen = range(x.shape[len(box)])[item]
            ends = (chosen,) if isinstance(chosen, int) else (*chosen[:1], *chosen[-1:])
            box.append(slice(min(ends, default=0), max(ends, default=-1) + 1))
            item = 0 if isinstance(chosen, int) else slice(None, None, item.step)
        within.append(item)
    return x[tuple(box)], tuple(within)


def _encoded(node: Any, arrays: dict[str, np.ndarray]) -> object:
    """Arguments in the types of a recording's settings. Arrays go into ``arrays``."""
    if isinstance(node, np.ndarray):
        arrays[name := f"x{len(arrays) + 1}"] = node
        return {"array": name}
    if type(node) is dict:
        return {"keywords": tuple((key, _encoded(x, arrays)) for key, x in node.items())}
    if type(node) in (list, tuple):
        return type(node)(_encoded(x, arrays) for x in node)
    if isinstance(node, slice):
        return {"slice": (node.start, node.stop, node.step)}
    if isinstance(node, complex):
        return {"complex": (node.real, node.imag)}
    if node is ...:
        return {"ellipsis": None}
    if node is None or type(node) in (bool, int, float, str):
        return node
    raise TypeError(type(node))


def arguments(call: OperatorCall, arrays: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A call's arguments, with these arrays. What no capture could have made raises."""

    def decoded(node: Any) -> Any:
        if isinstance(node, list | tuple):
            return type(node)(map(decoded, node))
        if not isinstance(node, dict):
            return node
        ((kind, x),) = node.items()
        makers: dict[str, Callable[[], object]] = {
            "array": lambda: arrays[x],
            "keywords": lambda: {key: decoded(item) for key, item in x},
            "slice": lambda: slice(*x),
            "complex": lambda: complex(*x),
            "ellipsis": lambda: ...,
        }
        return makers[kind]()

    return tuple(decoded(call.settings["args"])), dict(decoded(call.settings["kwargs"]))
