"""Transfers and files."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from ...._backends.targets import namespace, synchronize
from ...._base.dtypes import COMPLEXES, FLOATS, NAMES
from ...._calls.shapes import ShapeError
from ...._layers.checkpoint import load
from ...._layers.save import save
from ...._layers.to import to
from ...._ops.activations import silu
from ...._proofs.draw import Draw
from ...._proofs.verdict import Host
from ..case import Rule
from ..layouts import HOST_LAYOUTS, LAYOUTS, fitted, lay_out
from ..target import Skip, Target, raises, require
from .registry import RULES, rule


def _sample(dtype: str) -> Host:
    """Ordinary values, and the ones that a conversion is most likely to lose."""
    draw = Draw("transfers", "float32" if dtype == "bool" else dtype)
    if dtype == "bool":
        return draw.mask(3, 4)
    x = draw(3, 4)
    if dtype in FLOATS:
        info = ml_dtypes.finfo(x.dtype)
        x[0], x[1, 0] = [info.max, info.smallest_subnormal, -0.0, -np.inf], np.nan
    elif dtype not in COMPLEXES:
        x[0, :2] = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return x


def _same_bits(got: Host, x: Host) -> None:
    require((got.shape, got.dtype) == (x.shape, x.dtype), f"got {got.dtype} {got.shape} back")
    require(got.tobytes() == x.tobytes(), f"{x.tolist()} came back as {got.tolist()}")


@contextmanager
def scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder, "arrays.safetensors")


def _there_and_back(t: Target, dtype: str) -> None:
    x = _sample(dtype)
    for host in (x, x[2, 2, ...], x[:0]):
        there = to(host, t.name)
        _same_bits(t.get(there), host)
        _same_bits(to(there, "numpy"), host)


def _saved_and_loaded(t: Target, dtype: str) -> None:
    x = _sample(dtype)
    arrays = {"matrix": x, "no axes": x[2, 2, ...], "empty": x[:0]}
    with scratch_file() as path:
        save(path, {name: t.put(host) for name, host in arrays.items()})
        loaded = load(path, t.name)
        for name, host in arrays.items():
            _same_bits(t.get(loaded[name]), host)


def _layout_moves(t: Target, layout: str) -> None:
    x = fitted(_sample("float32")[::-1].copy(), layout)
    if layout in HOST_LAYOUTS:
        t.same(to(HOST_LAYOUTS[layout](x), t.name), x)
    else:
        t.same(to(lay_out(Target("numpy"), x, layout), t.name), x)
        _same_bits(np.asarray(to(lay_out(t, x, layout), "numpy")), x)


def _layout_saves(t: Target, layout: str) -> None:
    x = fitted(_sample("float32")[::-1].copy(), layout)
    with scratch_file() as path:
        save(path, {"x": lay_out(t, x, layout)})
        t.same(load(path, t.name)["x"], x)


for _dtype in NAMES:
    _check = partial(_there_and_back, dtype=_dtype)
    RULES.append(Rule(op="to", name="the same bits come back", dtype=_dtype, check=_check))
for _dtype in (name for name in NAMES if name not in COMPLEXES):
    _check = partial(_saved_and_loaded, dtype=_dtype)
    RULES.append(Rule(op="save", name="the same bits come back", dtype=_dtype, check=_check))
for _layout in LAYOUTS:
    RULES.append(Rule(op="to", name=_layout, check=partial(_layout_moves, layout=_layout)))
    RULES.append(Rule(op="save", name=_layout, check=partial(_layout_saves, layout=_layout)))


@rule("to")
def another_library_gets_its_own_memory(t: Target) -> None:
    if t.name == "numpy":
        raise Skip("NumPy is the other library of this rule")
    host = np.zeros(1024, np.float32)
    there = to(host, t.name)
    host += 1
    t.same(there, np.zeros(1024, np.float32))
    back = to(there, "numpy")
    back += 1
    t.same(there, np.zeros(1024, np.float32))


@rule("to")
def ids_keep_their_values(t: Target) -> None:
    there = to(np.array([[504, 3575]], np.int64), t.name)
    require(to(there, "python").tolist() == [[504, 3575]], f"the ids became {there}")


@rule("to")
def integers_narrow_only_if_they_fit(t: Target) -> None:
    big = np.array([2**40 + 1], np.int64)
    if "int64" in t.dtypes:
        t.same(to(big, t.name), big)
    else:
        with raises((OverflowError, ValueError, TypeError), "int32"):
            to(big, t.name)


@rule("to")
def a_missing_float_raises_with_the_way_out(t: Target) -> None:
    missing = [name for name in FLOATS if name not in t.dtypes]
    if not missing:
        raise Skip("the target has every floating dtype")
    for name in missing:
        with raises(TypeError, name, "float32"):
            to(np.ones(2, name), t.name)
        with raises(TypeError, name, "float32"):
            to([1.0], t.name, dtype=name)
        t.same(to(np.ones(2, name), t.name, dtype="float32"), [1, 1])


@rule("to")
def lists_keep_their_kind(t: Target) -> None:
    t.same(to([[0.5, 2]], t.name), [[0.5, 2]], t.widest)
    t.same(to([True], t.name), [True], "bool")
    t.same(to([1, 2], t.name), [1, 2], "int64" if "int64" in t.dtypes else "int32")
    with raises(ShapeError, "1"):
        to([[0.0, 0.0], [0.0]], t.name)


@rule("to")
def dtype_converts_floats_only_in_a_container(t: Target) -> None:
    given: Any = {"x": np.array([0.1]), "ids": (np.array([7], np.int32),)}
    moved = to(given, t.name, dtype="float32")
    t.same(moved["x"], [0.1])
    t.same(moved["ids"][0], [7], "int32")
    require(given["x"].dtype == np.float64, "the argument was changed")


@rule("to")
def synchronize_and_namespace_work(t: Target) -> None:
    x = silu(t.put([0, 0]))
    synchronize(t.name)
    t.same(t.backend.finish(x), [0, 0])
    t.same(namespace(x).reshape(x, (1, 2)), [[0, 0]])


@rule("save")
def a_failed_save_leaves_the_old_file(t: Target) -> None:
    with scratch_file() as path:
        save(path, {"x": t.put([1, 2])})
        with raises((TypeError, ValueError)):
            save(path, {"x": t.put([3, 4]), "y": np.array(["text"])})
        t.same(load(path, t.name)["x"], [1, 2])
