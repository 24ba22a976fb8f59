"""The standard's functions and operators are judged, live and from a recording."""

import inspect
import json
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch
from array_api_compat import torch as torch_namespace

import arraybridge as ab
from arraybridge._verify.crosscheck.replay import replay
from arraybridge._verify.recordings.operators import OperatorCall
from arraybridge._verify.recordings.writer import Writer

PAIR = ["numpy", "torch:cpu"]
X = np.random.default_rng(0).standard_normal((6, 40)).astype(np.float32)


class Mixer(ab.Module):
    def __init__(self):
        self.scale = np.linspace(1, 2, 40, dtype=np.float32)

    def __call__(self, x):
        xp = ab.namespace(x)
        y = xp.tanh(x) * self.scale
        y = y + xp.exp(x[:, ::2] / 4) @ xp.ones((20, 40), dtype=x.dtype)
        y = y - xp.mean(y, axis=-1, keepdims=True) + xp.cumulative_sum(x, axis=0)
        y = xp.where(y > 0, y, xp.sin(y)) + xp.sum(x, axis=0) + xp.flip(x, axis=1)
        y = y + xp.astype(xp.argmax(y, axis=0), y.dtype)
        return xp.sqrt(y * y + 1)


class Model(ab.Module):
    def __init__(self):
        self.first, self.mixer, self.norm = ab.Linear(40, 40, 0), Mixer(), ab.RMSNorm(40)

    def __call__(self, x):
        return self.norm(self.mixer(self.first(x)))


def few_wrong(y):
    y = y.clone()
    y.view(-1)[7::101] += 0.01
    return y


def in_float32(y):
    return y * 1.0005 if y.dtype == torch.float32 else y


def unstrided(x):
    return x.as_strided(x.shape, x.contiguous().stride())


# The function, its dtype, where it lies, and a wrong one made of the right one.
FAULTS = [
    ("tanh", "float32", "tanh", lambda f: lambda x: in_float32(f(x))),
    ("mean", "float32", "mean", lambda f: lambda x, **k: in_float32(f(x, **k))),
    ("sum", "float32", "sum", lambda f: lambda x, **k: in_float32(f(x, **k))),
    ("sin", "float32", "sin", lambda f: lambda x: few_wrong(f(x))),
    ("cumulative_sum", "float32", "cumulative_sum", lambda f: lambda x, **k: few_wrong(f(x, **k))),
    ("flip", "float32", "flip", lambda f: lambda x, axis: f(x, axis=0)),
    ("argmax", "float32", "argmax", lambda f: lambda x, **k: f(x.abs(), **k)),
    ("where", "float32", "where", lambda f: lambda c, a, b: few_wrong(f(c, a, b))),
    ("sqrt", "bfloat16", "sqrt", lambda f: lambda x: f(x) * 1.05),
    ("mean", "bfloat16", "mean", lambda f: lambda x, **k: f(x, **k) * 1.05),
    ("divide", "float32", "__truediv__", lambda f: lambda a, b: f(unstrided(a), b)),
    ("matmul", "float32", "__matmul__", lambda f: lambda a, b: in_float32(f(a, b))),
]


def line_of(where):
    lines, first = inspect.getsourcelines(Mixer.__call__)
    mark = {"__truediv__": " / ", "__matmul__": " @ "}.get(where, f"xp.{where}(")
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if mark in line)}"


@pytest.mark.parametrize(("name", "dtype", "where", "spoil"), FAULTS)
def test_a_planted_fault_is_traced_to_its_call(monkeypatch, tmp_path, name, dtype, where, spoil):
    model, x = ab.to((Model(), X), "torch:cpu", dtype=dtype)
    home = torch.Tensor if where.startswith("__") else torch_namespace
    with monkeypatch.context() as patch:
        patch.setattr(home, where, spoil(getattr(home, where)))
        reports = [ab.crosscheck(model, x, targets=order) for order in (PAIR, PAIR[::-1])]
        with ab.record(tmp_path / "run"):
            model(x)
    for report in *reports, replay(tmp_path / "run", PAIR):
        found = {(f.op, f.target, f.layer, f.location) for f in report.failures}
        assert found == {(name, "torch:cpu", "mixer", line_of(where))}, report
    reports[0].save_failure(tmp_path / "one")
    assert [f.op for f in replay(tmp_path / "one", "numpy").failures] == [name]


def many(x, ids):
    xp = ab.namespace(x)
    size, y = xp.abs(x) + 0.5, xp.asarray(x, copy=True)
    if ab.backend_of(x).writable(x):
        y[1:3, ...] = x[:2, ...] * 2
    y *= 0.1
    same = xp.full((3000, 2), 0.1, dtype=x.dtype)
    curves = [
        "tanh",
        "exp",
        "expm1",
        "sin",
        "cos",
        "tan",
        "atan",
        "asinh",
        "sinh",
        "cosh",
        "floor",
        "round",
        "sign",
        "square",
    ]
    return (
        [getattr(xp, name)(x * 5) for name in curves],
        [getattr(xp, name)(size) for name in ("log", "log1p", "log2", "sqrt", "reciprocal")],
        [size**x, x**2, x % 0.3, x // size, xp.logaddexp(x, y), xp.hypot(x, y), 1 / size, x > 0.1],
        [xp.clip(x, -0.3, 0.7), xp.maximum(x, y), xp.where(x > 0, x, -1e4), x * 1e-20 * 1e-20],
        [f(x + 9, axis=a) for f in (xp.sum, xp.mean, xp.var, xp.std, xp.max) for a in (0, 1, None)],
        [
            xp.sum(same, axis=0),
            xp.mean(same),
            xp.cumulative_sum(same, axis=0),
            xp.prod(size, axis=0),
        ],
        [x @ x.T, xp.vecdot(x, y), xp.tensordot(x, y.T, axes=1), xp.argmax(x, axis=1)],
        [xp.take(x, ids, axis=0), xp.concat([x, y]), xp.stack([x, y])[1, ::2]],
        [ids * 3 - 1, ids // 2, ids % 2 == 0, xp.astype(x * 9, xp.int32), xp.astype(ids, x.dtype)],
        [
            xp.arange(0.5, 9, 0.7, dtype=xp.float32),
            xp.linspace(-1, 2, 7),
            xp.tril(x),
            xp.roll(x, 1),
        ],
    )


STOCK = [(target, dtype) for target in PAIR for dtype in ("float32", "float16", "bfloat16")]


@pytest.mark.filterwarnings("ignore:.*encountered in")
@pytest.mark.parametrize(
    ("target", "dtype"), [*STOCK, ("jax:cpu", "bfloat16"), ("dask", "float16")]
)
def test_stock_libraries_raise_no_alarm(target, dtype):
    report = ab.crosscheck(
        many, X.astype(ab.to(X, "numpy", dtype=dtype).dtype), np.array([4, 0, 4]), targets=target
    )
    assert report.ok, report
    assert report.rows[0].functions.total() > 90
    assert "drift check" not in str(report)


def rarer(x):
    xp, square = ab.namespace(x), x[:, :6] + 0
    spectrum = xp.fft.rfft(x)
    return (
        [
            spectrum * spectrum,
            xp.abs(spectrum),
            xp.exp(spectrum),
            xp.fft.irfft(spectrum),
            xp.diff(x),
        ],
        [xp.linalg.inv(square), xp.linalg.solve(square, x), xp.linalg.slogdet(square)],
        [xp.linalg.vector_norm(x, axis=1), xp.linalg.svdvals(x), xp.linalg.outer(x[0], x[1])],
        [xp.sort(x), xp.argsort(xp.round(x)), xp.unique_values(xp.round(x)), xp.nonzero(x > 1)],
        [xp.unstack(x), xp.tile(x, (2, 1)), xp.repeat(x, 2, axis=0), xp.eye(3), x[x > 0]],
    )


def test_the_rarer_functions_are_judged_and_replay(tmp_path):
    report = ab.crosscheck(rarer, X, targets=PAIR)
    assert not [f for f in report.failures if f.op != "drift"], report
    assert "drift check" not in str(report)
    with ab.record(tmp_path / "run"):
        rarer(X), Model()(X), many(X, np.array([1]))
    report = replay(tmp_path / "run", PAIR)
    assert report.ok, report


class Mixed(ab.Module):
    """Its own arrays are no stand-ins, and meet those that are."""

    def __init__(self):
        self.table, self.cache, self.kept = X.copy(), ab.KVCache(8), []

    def __call__(self, x, ids):
        y = self.table * x + self.table[ids[0]] - (1 + self.table)
        q = ab.split_heads(y[None, :2, :], 10)
        y, self.cache = self.cache.attend(q, q, q)
        self.kept.append(y * 2)
        return y


@pytest.mark.parametrize("target", [*PAIR, "jax:cpu", "python"])
def test_results_stay_the_same_and_no_stand_in_is_left_behind(tmp_path, target):
    plain, watched = (ab.to(Mixed(), target) for _ in range(2))
    given = ab.to((X, np.array([2])), target)
    expected = [plain(*given) for _ in range(2)]
    with ab.record(tmp_path / "run"):
        got = [watched(*given) for _ in range(2)]
    for a, b in zip(got, expected, strict=True):
        assert ab.to(a, "numpy").tobytes() == ab.to(b, "numpy").tobytes()
    assert {type(x) for x in (*got, *watched.kept, watched.cache.keys)} == {type(given[0])}
    assert replay(tmp_path / "run", "numpy").rows[0].functions["multiply"] >= 4
    assert "interception" not in Mixed.__call__.__code__.co_filename


class Jitted(ab.Module):
    def __call__(self, x):
        return jax.jit(jax.numpy.sin)(x) if isinstance(x, jax.Array) else np.sin(x)


def test_what_cannot_be_followed_runs_once_is_named_and_costs_only_its_own_spot():
    calls = []

    def fn(layer, x):
        calls.append(x)
        x = x * float(x[0, 0]) if x[0, 0] > 0 else x
        return ab.namespace(x).tanh(layer(x.clip(-1, 1))) + 1

    report = ab.crosscheck(fn, Jitted(), X, targets=["numpy", "jax:cpu"])
    assert report.ok, report
    assert [type(x).__module__.partition(".")[0] for x in calls] == ["numpy", "jaxlib"]
    assert all({"multiply", "tanh", "add"} <= row.functions.keys() for row in report.rows)
    first = inspect.getsourcelines(fn)[1]
    assert f"reads of values at {__file__}:{first + 2}" in str(report)
    assert f"calls of clip at {__file__}:{first + 3} had only the drift check" in str(report)
    assert "calls of Jitted.__call__ had only the drift check" in str(report)


def test_a_wrong_function_of_numpy_in_a_script_does_not_replay_as_ok(
    tmp_path, command, monkeypatch
):
    script = tmp_path / "script.py"
    script.write_text(
        "import numpy as np, arraybridge as ab\n"
        "x = np.linspace(-1, 1, 9)\n"
        "ab.silu(ab.namespace(x).tanh(x))\n"
    )
    with monkeypatch.context() as patch:
        patch.setattr(np, "tanh", lambda x: x)
        assert command("record", "-o", tmp_path / "run", script)[0] == 0
        status, output, _ = command("replay", tmp_path / "run", "--on", "python", "--json")
    (failure,) = json.loads(output)["failures"]
    assert (status, failure["op"], failure["location"]) == (1, "tanh", f"{script}:3")


def test_a_compiled_function_is_judged_by_what_really_runs():
    @ab.hookimpl(tryfirst=True)
    def arraybridge_runner(graph):
        return lambda inputs: tuple(y * np.float32(1.001) for y in graph.run(inputs))

    assert ab.crosscheck(ab.compile(Model()), X, targets="numpy").ok
    with ab.use_plugin(SimpleNamespace(arraybridge_runner=arraybridge_runner), "planted"):
        report = ab.crosscheck(ab.compile(Model()), X, targets="numpy")
    assert [(f.op, f.kernel) for f in report.failures] == [("drift", "compile")]
    assert report.rows[0].functions["tanh"] == 1


def test_a_loop_over_rows_records_each_row_and_not_the_whole_array(tmp_path):
    class Rows(ab.Module):
        def __call__(self, x):
            for i in range(1, len(x)):
                x[i] = x[i - 1, ::-1] + 1

    with ab.record(tmp_path / "run"):
        Rows()(x := np.zeros((100, 1000)))
    assert x[-1, 0] == 99
    assert (tmp_path / "run").stat().st_size < 2 * x.nbytes
    assert replay(tmp_path / "run", "numpy").ok


@pytest.mark.parametrize(
    ("name", "args", "why"),
    [
        ("save", ("stray", {"array": "x1"}), "not a function of the standard"),
        ("broadcast_to", ({"array": "x1"}, (10**6, 10**6, 1)), "far too small"),
        ("tile", ({"array": "x1"}, (10**12,)), "far too small"),
        ("sum", ({"call": "x1"},), "do not fit"),
    ],
)
def test_a_file_chooses_only_among_pure_functions_of_modest_size(tmp_path, name, args, why):
    one, writer = np.ones(1), Writer(tmp_path / "run")
    settings = {"args": args, "kwargs": {"keywords": ()}}
    writer.add(OperatorCall(f"xp:{name}", "numpy", {"x1": one}, {"x1": (1,)}, settings, (one,)))
    writer.commit()
    writer.close()
    report = replay(tmp_path / "run", "numpy")
    assert not report.ok
    assert why in report.rows[0].not_checked


def test_code_that_refuses_a_stand_in_unforeseen_is_still_checked():
    report = ab.crosscheck(lambda x: ab.silu(np.ndarray.copy(x)), X, targets="numpy")
    assert report.ok
    assert [step.op for step in report.rows[0].steps] == ["silu"]
    assert "refused a stand-in" in str(report)
