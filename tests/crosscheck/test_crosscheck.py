"""Operations are judged one by one, and a failure says where it is."""

import inspect
import io
import json
import sys
from functools import partial

import numpy as np
import pytest

import arraybridge as ab
from crosscheck.models import random_model, toy_gpt2, toy_llama

PAIR = ["numpy", "torch:cpu"]
X = np.random.default_rng(0).standard_normal((3, 8)).astype(np.float32)
IDS = np.array([[5, 1, 1999, 7, 300, 2]])


class Block(ab.Module):
    def __init__(self, seed):
        self.parts = {"up": ab.Linear(8, 8, seed)}

    def __call__(self, x):
        return x + ab.silu(self.parts["up"](x))  # the silu line


class Net(ab.Module):
    def __init__(self):
        self.blocks = [Block(0), Block(1)]

    def __call__(self, x):
        for block in self.blocks:
            x = block(x)
        return ab.softmax(x)


def line_of(owner, marker):
    lines, first = inspect.getsourcelines(owner)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if marker in line)}"


def wrong_silu(x):
    result = ab.portable("silu", x) * 1
    result[1, 2] += 0.5
    return result


def test_every_present_target_is_checked():
    report = ab.crosscheck(Net(), X)
    assert report.ok, report
    assert [row.target for row in report.rows] == ab.targets()
    assert {(row.status, len(row.steps)) for row in report.rows} == {("ok", 5)}
    assert [step.layer for step in report.rows[0].steps] == [
        "blocks.0.parts.up", "blocks.0", "blocks.1.parts.up", "blocks.1", "Net",
    ]  # fmt: skip


@pytest.mark.parametrize("target", PAIR)
def test_a_failure_names_its_place_and_blames_nothing_else(plant, target):
    with plant(target.partition(":")[0], silu=wrong_silu):
        report = ab.crosscheck(Net(), X, targets=[*PAIR, "python"])
    assert not report.ok
    assert not report
    assert [(f.target, f.op, f.step, f.layer) for f in report.failures] == [
        (target, "silu", 2, "blocks.0"),
        (target, "silu", 4, "blocks.1"),
    ]
    first = report.failures[0]
    assert first.location == line_of(Block, "the silu line")
    assert (first.kernel, first.shapes, first.dtype) == ("planted", {"x": (3, 8)}, "float32")
    assert first.index == (1, 2)
    assert first.got - first.expected == pytest.approx(0.5, rel=1e-4)
    assert first.ratio == pytest.approx(0.5 / first.bound, rel=1e-4)
    for fact in first.location, "planted", "blocks.0", "(3, 8)", "float32", "[1, 2]", "bound":
        assert fact in str(report)
        assert fact in report._repr_html_()
    assert next(row for row in report.rows if row.target == target).drift > 1e-3


def test_failures_come_in_run_order_across_targets(plant):
    @ab.hookimpl
    def arraybridge_kernels(backend):
        return {"softmax": lambda x, axis, where: x * 1} if backend == "numpy" else {}

    late = type("late", (), {"arraybridge_kernels": staticmethod(arraybridge_kernels)})
    with ab.use_plugin(late), plant("torch", silu=wrong_silu):
        report = ab.crosscheck(Net(), X, targets=PAIR)
    assert [(f.step, f.target) for f in report.failures] == [
        (2, "torch:cpu"), (4, "torch:cpu"), (5, "numpy"),
    ]  # fmt: skip


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_random_models_raise_no_alarm(dtype):
    for seed in range(8):
        report = ab.crosscheck(*random_model(seed, dtype), targets=PAIR)
        assert report.ok, (seed, report)


@pytest.mark.parametrize("family", [toy_llama, toy_gpt2])
def test_a_transformer_and_its_caches_agree(family):
    def two_continuations(model, ids):
        _, caches = model.hidden(ids[:, :3], model.caches(6))
        # This writes behind the first caches' tokens, on the targets that can.
        return model.hidden(ids[:, 3:], caches), caches

    report = ab.crosscheck(two_continuations, family(), IDS, targets=["numpy", "jax:cpu"])
    assert report.ok, report
    assert 0 < report.rows[1].drift < 1e-4


def test_nothing_of_the_callers_changes(plant):
    def vandal(net, x, rng, log):
        x += ab.to(rng.random(8), ab.target_of(x), dtype="float32")
        net.blocks[0].parts["up"].weight[...] = 0
        log.append(1)
        return net.blocks.pop()(x)

    net, x, rng, log = Net(), X.copy(), np.random.default_rng(1), []
    assert ab.crosscheck(vandal, net, x, rng, log, targets=PAIR).ok
    assert np.array_equal(x, X)
    assert (log, rng.random()) == ([], np.random.default_rng(1).random())
    for name, weight in Net().parameters().items():
        assert np.array_equal(net.parameters()[name], weight)


def test_methods_partials_lists_and_other_homes_are_moved():
    net = Net()
    for fn, *args in [
        (net.__call__, X),
        (partial(Net.__call__, net, x=X),),
        (net, X.tolist()),
        (ab.to(net, "torch:cpu"), ab.to(X, "jax:cpu")),
        (ab.to(net, "dask"), ab.to(X, "dask")),
    ]:
        report = ab.crosscheck(fn, *args, targets=[*PAIR, "dask"])
        assert report.ok, report
        for row in report.rows:
            assert {(step.target, step.dtype) for step in row.steps} == {(row.target, "float32")}


def test_a_target_that_cannot_run_it_spoils_the_report_only_by_name():
    report = ab.crosscheck(ab.silu, X.astype(np.float64))
    assert report.ok
    assert "no float64" in report.not_checked["jax:cpu"]
    for absent in "jax:cpu", "numpy:3", "abacus":
        report = ab.crosscheck(ab.silu, X.astype(np.float64), targets=["numpy", absent])
        assert (report.ok, report.failures, list(report.not_checked)) == (False, [], [absent])


def test_a_closure_is_not_passed_off_as_checked():
    net = Net()
    report = ab.crosscheck(lambda: net(X), targets=PAIR)
    assert list(report.not_checked) == ["torch:cpu"]
    assert "ran on numpy" in report.not_checked["torch:cpu"]
    assert "arraybridge.to" in ab.crosscheck(lambda x: net(x), X).not_checked["torch:cpu"]


def test_nothing_compared_is_not_ok():
    assert not ab.crosscheck(lambda x: None, X, targets=PAIR).ok
    assert not ab.crosscheck(lambda x: x.clip(0), X, targets="numpy").ok
    report = ab.crosscheck(lambda x: 1 / 0, X)
    assert report.problem == "nothing was compared"
    assert f"ZeroDivisionError: division by zero (at {__file__}" in str(report)


def test_a_failure_before_a_crash_is_kept(plant):
    with plant(silu=lambda x: x[:, :5] * 1):
        report = ab.crosscheck(Net(), X, targets=PAIR)
    assert [(f.target, f.op) for f in report.failures] == [("numpy", "silu")]
    assert "shape (3, 5)" in report.failures[0].reason


def test_pure_python_is_spared_large_work(monkeypatch):
    monkeypatch.setattr(ab.backend_of("python"), "from_numpy", None)
    large = ab.crosscheck(ab.silu, np.ones(3_000_000, np.float32), targets=["python", "numpy"])
    assert "too slow" in large.not_checked["python"]
    monkeypatch.undo()
    square = np.ones((700, 700), np.float32)
    assert (
        "multiply-adds"
        in ab.crosscheck(ab.matmul, square, square, targets="python").rows[0].not_checked
    )


def test_where_nan_and_infinity_first_appear():
    def blows_up(x):
        x = ab.silu(x)
        x = ab.linear(x, x.T)  # overflows
        return ab.softmax(x)

    big = np.full((2, 2), 300, np.float16)
    report = ab.crosscheck(blows_up, big, targets=PAIR)
    assert report.ok, report
    found = report.rows[0].nonfinite
    assert found["infinity"] == f"at step 2, linear ({line_of(blows_up, 'overflows')})"
    assert found["NaN"].startswith("at step 3, softmax")
    assert "numpy, torch:cpu: NaN first appears at step 3" in str(report)

    report = ab.crosscheck(lambda x: ab.silu(ab.silu(x) * np.nan), X, targets="numpy")
    assert report.rows[0].nonfinite["NaN"].startswith("before step 2, silu, whose x holds it")
    report = ab.crosscheck(lambda x: ab.silu(x) * np.nan, X, targets="numpy")
    assert report.rows[0].nonfinite["NaN"].startswith("in result")


def test_traced_operations_are_counted_and_the_result_is_compared():
    import jax

    def step(net, x):
        return (jax.jit(Net.__call__) if ab.target_of(x) == "jax:cpu" else Net.__call__)(net, x)

    report = ab.crosscheck(step, Net(), X, targets=["numpy", "jax:cpu"])
    assert report.ok, report
    assert (report.rows[1].steps, report.rows[1].drift < 1e-5) == ([], True)
    assert "5 operations were traced" in str(report)
    report = ab.crosscheck(jax.jit(Net.__call__), Net(), X, targets=["numpy", "jax:cpu"])
    assert "ran on jax:cpu" in report.not_checked["numpy"]


def test_compiled_code_runs_as_compiled():
    import torch

    compiled = torch.compile(Net.__call__, fullgraph=True, backend="eager")

    def step(net, x):
        return (compiled if ab.target_of(x) == "torch:cpu" else Net.__call__)(net, x)

    report = ab.crosscheck(step, Net(), X, targets=PAIR)
    assert report.ok, report
    assert "torch:cpu: no operation was seen" in str(report)


def test_a_kernel_that_raises_is_named(plant):
    with plant(silu=lambda x: [][0]):
        report = ab.crosscheck(Net(), X, targets=PAIR)
    assert report.not_checked["numpy"].startswith("step 2, silu, raised IndexError")


def test_wrong_use():
    with pytest.raises(TypeError, match="function or a layer"):
        ab.crosscheck(X)
    with pytest.raises(ValueError, match="targets is empty"):
        ab.crosscheck(ab.silu, X, targets=[])
    with ab.blank():
        layer = ab.Linear(8, 2)
    with pytest.raises(TypeError, match="blank"):
        ab.crosscheck(layer, X)


def test_users_text_stays_text(plant):
    from rich.console import Console

    name = "<script>[red]\x1b[2J"
    net = Net()
    net.blocks = {name: Block(0)}
    with plant(silu=lambda x: x * np.nan):
        report = ab.crosscheck(lambda net, x: net.blocks[name](x), net, X, targets=PAIR)
    assert "<script>" not in report._repr_html_()
    assert "&lt;script&gt;[red]" in report._repr_html_()
    console = Console(file=io.StringIO(), width=300)
    console.print(report)
    for text in str(report), console.file.getvalue():
        assert r"<script>[red]\x1b[2J" in text
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["failures"][0]["got"] == "nan"


def test_the_plot_has_a_point_for_each_step(plant, tmp_path, monkeypatch):
    with plant(silu=wrong_silu):
        report = ab.crosscheck(Net(), X, targets=PAIR)
    faulty, sound, _ = report.plot(tmp_path / "error.png").axes[0].lines
    assert list(faulty.get_ydata() > 1) == [False, True, False, True, False]
    assert (sound.get_label(), max(sound.get_ydata()) < 1) == ("torch:cpu", True)
    assert (tmp_path / "error.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        report.plot()


def test_progress_shows_on_a_terminal_only(monkeypatch, capsys):
    ab.crosscheck(Net(), X, targets="numpy")
    assert capsys.readouterr() == ("", "")
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    ab.crosscheck(Net(), X, targets="numpy")
    assert "5/5" in terminal.getvalue()
