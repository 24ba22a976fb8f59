"""Every asv benchmark runs once, through asv's own runner. No time is judged."""

import itertools
import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from asv_runner.discovery import disc_benchmarks

import arraybridge as ab
from arraybridge.testing import Skip, cases
from arraybridge.testing.speed import BackendBenchmarks, ModelBenchmarks, prepared

ROOT = Path(__file__).parents[2]
SUITE = str(ROOT / "benchmarks" / "suite")
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "benchmarks")
    BENCHMARKS = {benchmark.name: benchmark for benchmark in disc_benchmarks(SUITE)}


def is_due(name, target="numpy", size="small", **_):
    present = any(f"{found}:".startswith(f"{target}:") for found in ab.targets())
    too_large = target == "python" and size == "large"
    return present and not too_large and not (".time_to_" in name and target == "numpy")


@pytest.mark.parametrize("name", BENCHMARKS)
def test_it_runs_wherever_it_can_and_is_skipped_elsewhere(name, capsys):
    benchmark = BENCHMARKS[name]
    assert benchmark.check(SUITE)
    assert not capsys.readouterr().out  # `asv check` would print it
    for index, values in enumerate(itertools.product(*benchmark._params)):
        benchmark.set_param_idx(index)
        skipped = benchmark.do_setup()
        assert skipped != is_due(name, **dict(zip(benchmark.param_names, values, strict=True)))
        if not skipped:
            vars(benchmark).update(repeat=1, warmup_time=0, min_run_count=1)
            benchmark._redo_setup_next = False
            result = benchmark.do_run()
            assert math.isfinite(result["samples"][0] if isinstance(result, dict) else result)


def test_each_timed_case_has_a_benchmark_of_its_own():
    own = ("to_target", "to_host", "prefill", "decode", "100_tiny_calls", ".time_call")
    from_cases = [b for n, b in BENCHMARKS.items() if ".time_" in n and not n.endswith(own)]
    assert sum(len(b.params[1]) for b in from_cases) == sum(bool(c.bench) for c in cases())
    assert len({name.lower() for name in BENCHMARKS}) == len(BENCHMARKS)


@pytest.mark.parametrize("name", ["time_silu", "time_prefill", "time_decode", "time_to_target"])
def test_lazy_work_is_finished_inside_the_call(name):
    result = prepared(name, "dask", "small")()
    assert all(isinstance(block, np.ndarray) for block in dict(result.dask).values())


def test_a_model_is_moved_warmed_and_all_its_results_are_finished():
    computed = []

    def model(x):
        def note(block):
            computed.append(block.shape)
            return block

        return 3, {"deep": [x.map_blocks(note, meta=np.empty(0))]}

    class Mine(ModelBenchmarks):
        targets = ("dask",)

        def build(self):
            return model, np.ones(5)

    Mine.time_call.setup("dask", "eager")
    computed.clear()
    Mine().time_call("dask", "eager")
    assert computed == [(5,)]


@pytest.mark.parametrize(("mode", "calls"), [("eager", 1), ("compiled", 0)])
def test_only_an_eager_model_runs_its_python_in_the_timed_call(mode, calls, capsys):
    def model(x):
        print("called")
        return ab.silu(x)

    body = {"targets": ["numpy"], "build": lambda self: (model, np.ones(4))}
    mine = type("Mine", (ModelBenchmarks,), body)()
    mine.time_call.setup("numpy", mode)
    capsys.readouterr()
    mine.time_call("numpy", mode)
    assert capsys.readouterr().out.count("called") == calls


def test_an_absent_target_is_skipped():
    with pytest.raises(Skip, match="nowhere"):
        prepared("time_silu", "nowhere", "small")


def test_a_broken_backend_is_not_skipped(python):
    done = python(
        """
        import types, arraybridge as ab
        from arraybridge.testing.speed import prepared
        spec = ab.BackendSpec(name="bad", package="math", load=lambda: 1 / 0)
        plugin = types.ModuleType("bad")
        plugin.arraybridge_backends = ab.hookimpl(lambda: [spec])
        with ab.use_plugin(plugin):
            prepared("time_silu", "bad", "small")
        """,
        status=1,
    )
    assert "TargetError" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("body", [{}, {"targets": "numpy"}, {"targets": []}])
def test_a_subclass_needs_a_list_of_targets(body):
    with pytest.raises(TypeError, match="list of targets"):
        type("Mine", (BackendBenchmarks,), body)


def test_a_plugin_gets_the_same_benchmarks_from_asv(tmp_path):
    plugin = ROOT / "examples" / "plugin"
    shutil.copytree(plugin / "benchmarks", tmp_path / "benchmarks")
    shutil.copy(plugin / "asv.conf.json", tmp_path)
    command = [sys.executable, "-m", "asv", "check", "--python=same"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    discover = [sys.executable, "-m", "asv.benchmark", "discover", "benchmarks", "found.json"]
    subprocess.run(discover, cwd=tmp_path, check=True)
    found = json.loads((tmp_path / "found.json").read_text())
    ours = {name.replace("backends.Bundled", "speed.Acme") for name in BENCHMARKS}
    assert {b["name"] for b in found} == {name for name in ours if name.startswith("speed")}
    assert all(b["params"][0] == ["'acme'"] for b in found)
