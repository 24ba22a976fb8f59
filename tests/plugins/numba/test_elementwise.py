"""The kernel for any expression, between guard pages, and the functions that it is built from."""

import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("numba")

from arraybridge_numba import _numpy
from arraybridge_numba._ops.elementwise import add_elementwise
from arraybridge_numba._ops.expressions import Term
from arraybridge_numba._plan import Plan
from arraybridge_numba._prepare import prepare, team_of
from arraybridge_numba._program import Program
from plugins.numba.guarded import Guarded, fenced, fenced_operand, laid_out


def run(expression, operands, out, at_end=True, start=None):
    """Write to a guarded copy of ``out``, and return that and the flag."""
    library, team = _numpy.library, team_of(_numpy.library)
    low, high = library.layout(0, out)[0].reach
    memory = fenced(np.full(high - low, 255, np.uint8), at_end)
    target = library.over(memory, library.layout(0, out)[0])
    target[...] = out
    arrays = [fenced_operand(x, at_end) for x in operands]
    arrays += [target] if start is None else [target, np.array(start)]
    layouts = [library.layout(slot, x)[0] for slot, x in enumerate(arrays)]
    plan, whole, place = Plan(team.machine, 2, len(arrays)), layouts[len(operands)], None
    if start is not None:
        place = layouts[-1], whole.strides[0], len(out) - len(operands[0])
        whole = whole._replace(shape=operands[0].shape)
    add_elementwise(plan, expression, layouts[: len(operands)], (), whole, place)
    return target, Program(plan, team, Guarded(at_end, team)).launch(tuple(arrays))


def applied(function, dtype, count=1):
    loads = [Term("load", dtype, (at,)) for at in range(count)]
    return (*loads, Term(function, dtype, tuple(range(count))))


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize(
    ("dtype", "layouts"),
    [
        (np.float32, ("plain", "sliced", "plain")),
        (np.float32, ("broadcast", "reversed", "sliced")),
        (ml_dtypes.bfloat16, ("transposed", "plain", "strided")),
        (np.uint8, ("strided", "broadcast", "reversed")),
    ],
)
def test_any_strides_stay_inside_their_arrays(dtype, layouts, at_end):
    rng = np.random.default_rng(0)
    for shape in [(1,), (17,), (3, 33), (2, 3, 5, 7), (300, 101)]:
        a, b, out = [laid_out(rng.uniform(0, 255, shape).astype(dtype), how) for how in layouts]
        result, _ = run(applied("multiply", np.dtype(dtype).name, 2), [a, b], out, at_end)
        np.testing.assert_array_equal(result, a * b)


@pytest.mark.parametrize("start", [-1, 0, 3, 4, 2**62])
def test_a_target_that_moves_is_written_only_inside_its_buffer(start):
    new, expected = np.ones((2, 19), np.float32), np.zeros((5, 19), np.float32)
    result, flag = run((Term("load", "float32", (0,)),), [new], expected, start > 0, start)
    assert flag == (start not in (0, 3))
    if not flag:
        expected[start : start + 2] = new
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("bad", [-1, 5, 2**40])
def test_a_bad_id_reads_nothing_and_declines(bad):
    ids, table = np.array([0, bad]), fenced_operand(np.ones((5, 3), np.float32), bad > 0)
    assert prepare(_numpy.library, "embedding", ids, table)(ids, table) is NotImplemented


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", ["exp", "expm1", "tanh", "log", "log1p"])
def test_elementary_functions_are_right_to_a_few_roundings_over_the_whole_range(function, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    top, bottom = np.log(info.max), np.log(info.smallest_subnormal)
    edges = [0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, top, 20, 40]
    with np.errstate(all="ignore"):
        parts = [np.exp(rng.uniform(bottom, top, 9999)), rng.uniform(0, -bottom + 2, 9999)]
        x = np.concatenate([*parts, rng.uniform(0, 3, 9999), edges]).astype(dtype)
        x = np.concatenate([x, -x])
        expected = getattr(np, function)(x.astype(np.longdouble)).astype(dtype)
    result, _ = run(applied(function, dtype), [x], np.empty_like(x))
    np.testing.assert_array_equal(np.isnan(result), np.isnan(expected))
    result, expected = result[~np.isnan(result)], expected[~np.isnan(result)]
    np.testing.assert_array_equal(np.signbit(result), np.signbit(expected))
    np.testing.assert_array_equal(np.isinf(result), np.isinf(expected))
    np.testing.assert_array_max_ulp(result, expected, 3)
