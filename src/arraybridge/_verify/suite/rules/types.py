"""Which dtype and which place a result has, and which arguments are refused."""

from typing import Any

import numpy as np

import arraybridge as ab

from ..case import answer
from ..site import Site, Skip, raises, require
from .book import each, on, rule, run, usual

ONE_ARRAY = ("softmax", "log_softmax", "gelu", "silu")


def _judge(t: Site, op: str, result: Any, host: Any, dtype: str) -> None:
    verdict = answer(op, dtype, host).judge(t.get(result))
    require(verdict.ok, verdict.reason)


def _elsewhere(t: Site) -> str:
    return "python" if t.target == "numpy" else "numpy"


@each(but=ONE_ARRAY)
def two_libraries_raise(t: Site, op: str) -> None:
    host = usual(op)
    for moved in range(len(host.arrays())):
        mixed = host.map(lambda i, x, m=moved: ab.to(x, _elsewhere(t) if i == m else t.target))
        with raises(TypeError, t.target, _elsewhere(t)):
            run(op, mixed)


@each(but=ONE_ARRAY)
def two_devices_raise(t: Site, op: str) -> None:
    # Only the default device is borrowed, so that checking a CPU starts no GPU.
    default = t.library.target(next(iter(t.backend.devices())))
    if default == t.target:
        raise Skip("mixed devices are checked from the backend's other devices")
    with raises(TypeError, t.target, default):
        run(op, usual(op).map(lambda i, x: ab.to(x, t.target if i else default)))


@each("softmax", "log_softmax")
def a_mask_from_another_library_raises(t: Site, op: str) -> None:
    with raises(TypeError, t.target, _elsewhere(t)):
        getattr(ab, op)(t.put([1, 2]), where=ab.to([True, True], _elsewhere(t)))


@each(but=ONE_ARRAY)
def lists_adopt_the_target_and_dtype(t: Site, op: str) -> None:
    host, kept = usual(op), {"embedding": (1,), "quantized_linear": (0, 1)}.get(op, (0,))
    mixed = host.map(lambda i, x: t.put(x) if i in kept else x.tolist())
    _judge(t, op, run(op, mixed), host, "float32")


@each(but=("quantized_linear",))
def lists_in_give_lists_out(t: Site, op: str) -> None:
    if not t.slow:
        raise Skip("lists alone run on the python target")
    host = usual(op)
    result = run(op, host.map(lambda _, x: x.tolist()))
    require(type(result) is list, f"the result is a {type(result).__name__}")
    wide = host.map(lambda _, x: x.astype(np.float64) if x.dtype.kind == "f" else x)
    verdict = answer(op, "float64", wide).judge(np.array(result))
    require(verdict.ok, verdict.reason)


@each(but=("matmul",))
def integers_become_the_widest_float(t: Site, op: str) -> None:
    kept = {"quantized_linear": (1, 2), "rope": (1,), "embedding": (0,)}.get(op, ())
    host = usual(op).map(lambda i, x: x if i in kept else (3 * x).astype(np.int8))
    floats = host.map(lambda i, x: x if i in kept else x.astype(t.widest))
    _judge(t, op, run(op, on(t, host)), floats, t.widest)


@each("linear", "layer_norm", "rms_norm", "attention")
def floats_promote(t: Site, op: str) -> None:
    pairs = [
        ("float16", "float32", "float32"),
        ("bfloat16", "float16", "float32"),
        ("float32", "float64", "float64"),
        ("int8", "float16", "float16"),
        ("int32", "float32", "float32"),
    ]
    for first, rest, dtype in pairs:
        if {first, rest} <= set(t.dtypes):
            host = usual(op).map(lambda i, x, a=first, b=rest: (2 * x).astype(b if i else a))
            _judge(t, op, run(op, on(t, host)), host, dtype)


@each("layer_norm", "rms_norm", "rope", "attention")
def a_numpy_scalar_does_not_widen(t: Site, op: str) -> None:
    name, value = {"rope": ("base", 500), "attention": ("scale", 0.25)}.get(op, ("eps", 1e-5))
    host = usual(op)
    host.kwargs[name] = np.float64(value)
    _judge(t, op, run(op, on(t, host)), host, "float32")


@each("softmax", "log_softmax", "attention")
def a_mask_must_be_boolean(t: Site, op: str) -> None:
    for mask in (t.put([1.0]), t.put([1], "int32"), t.put([1], "uint8"), [1], [0.0]):
        arguments = on(t, usual(op))
        arguments.kwargs["mask" if op == "attention" else "where"] = mask
        with raises(TypeError, "bool"):
            run(op, arguments)


@each()
def masked_arrays_and_matrices_raise(t: Site, op: str) -> None:
    if np.ndarray not in t.backend.array_types:
        raise Skip("only NumPy has masked arrays and matrices")
    for kind in (np.ma.MaskedArray, np.matrix):
        with raises(TypeError, kind.__name__):
            run(op, usual(op).map(lambda _, x, k=kind: x.reshape(len(x), -1).view(k)))


@rule("softmax")
def a_list_mask_stays_boolean(t: Site) -> None:
    t.same(ab.softmax(t.put([3, 4]), where=[False, True]), [0, 1])


@rule("softmax")
def int8_does_not_wrap(t: Site) -> None:
    t.close(ab.softmax(t.put([-100, 100], "int8")), [0, 1], t.widest)


@rule("matmul")
def int64_is_exact(t: Site) -> None:
    big = [[2**53 + 1]]
    t.same(ab.matmul(t.put(big, "int64"), t.put([[1]], "int64")), big, "int64")


@rule("matmul")
def int32_is_exact(t: Site) -> None:
    big = [[2**24 + 1]]
    t.same(ab.matmul(t.put(big, "int32"), t.put([[1]], "int32")), big, "int32")


@rule("rope")
def list_positions_are_not_rounded_to_half(t: Site) -> None:
    x = t.put([[[1, 0]]], "float16")
    t.close(ab.rope(x, [2049]), [[[np.cos(2049), np.sin(2049)]]], "float16")


@rule("embedding")
def ids_must_be_integers(t: Site) -> None:
    for ids in (t.put([0.0]), t.put([True], "bool"), [0.5]):
        with raises(TypeError, "ids"):
            ab.embedding(ids, t.put([[1, 2]]))
