"""Running the suite: from Python, from pytest and from the command line."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import arraybridge as ab
from arraybridge._calls.observers import watching
from arraybridge._calls.operation import installed
from arraybridge._cli import main
from arraybridge.testing import BackendSuite, Skip, benchmarks, cases, check, run_kernel
from faults import FAULTS

OFF = next(fault for fault in FAULTS if fault.name == "silu off by a ten thousandth")


def with_silu(function, **fields):
    kernel = ab.Kernel(function, **fields)
    hook = ab.hookimpl(lambda backend: {"silu": kernel} if backend == "python" else {})
    return ab.use_plugin(SimpleNamespace(arraybridge_kernels=hook), "mine")


def test_ids_are_unique_and_inputs_repeat():
    assert len({case.id for case in cases()}) == len(cases())
    first, again = (cases()[0].arguments().args[0] for _ in range(2))
    assert first.any()
    assert np.array_equal(first, again)


def test_each_operation_and_layer_has_both_benchmarks():
    layers = ("Linear", "Embedding", "LayerNorm", "RMSNorm", "LoRA", "quantize", "KVCache")
    layers += ("Conv", "BatchNorm", "GroupNorm")
    wanted = {(op, size) for op in (*installed(), *layers) for size in ("small", "large")}
    assert {(case.op, case.bench) for case in benchmarks()} == wanted
    for case in benchmarks():
        if case.bench == "small":
            assert ab.target_of(case.prepare("python")()) == "python"
        else:
            with pytest.raises(Skip, match="pure Python"):
                case.prepare("python")


def test_an_absent_target_fails():
    class Absent(BackendSuite):
        target = "acne"

    with pytest.raises(AssertionError, match="'acne' is not available"):
        Absent().test_conforms("silu")


def test_an_idle_kernel_fails_only_where_it_should_run():
    with with_silu(lambda x: NotImplemented, targets={"python"}):
        assert [failure.kernel for failure in check("python", ops=["silu"]).failures] == ["mine"]
    with with_silu(lambda x: NotImplemented, targets={"python:gpu"}):
        assert check("python", ops=["silu"]).ok


def test_thresholds_bring_every_kind_of_case_to_a_kernel():
    sizes, saw_nan = set(), []

    def silu(x):
        sizes.add(x.size)
        if not 1000 < x.size < 2000:
            return NotImplemented
        saw_nan.append(np.isnan(ab.to(x, "numpy")).any())
        return ab.portable("silu", x)

    with with_silu(silu, thresholds=(1000,)):
        assert check("python", ops=["silu"]).ok
    assert any(850 < size < 1000 for size in sizes)
    assert any(saw_nan)


def test_a_kernel_that_declines_when_prepared_hides_no_other():
    x = ab.to([1.0], "python")
    with with_silu(None, prepare=lambda x: NotImplemented):
        assert check("python", select="silu/typical/float32").accepted["silu", "portable"]
        assert [run_kernel("mine", ab.silu, x) for _ in range(2)] == [NotImplemented] * 2


def test_a_kernel_that_raises_is_blamed():
    with with_silu(lambda x: 1 / 0):
        (failure,) = check("python", select="silu/typical/float32").failures
    assert (failure.kernel, failure.reason) == ("mine", "ZeroDivisionError: division by zero")


def test_a_result_that_changes_under_an_observer_fails():
    def silu(x):
        return ab.portable("silu", x) * (1 + 2.0**-52 * bool(watching))

    with with_silu(silu):
        assert "when an observer is watching" in check("python", select="silu/typical/").details()


def test_a_broken_plugin_does_not_pass_unseen():
    broken = SimpleNamespace(arraybridge_kernels=ab.hookimpl(lambda backend: 1 / 0))
    with ab.use_plugin(broken, "mine"):
        assert "plugin mine" in check("python", ops=["shapes"]).details()


def test_a_result_on_another_target_fails():
    with with_silu(lambda x: ab.to(ab.portable("silu", x), "numpy")):
        assert "the result is on numpy" in check("python", select="silu/zeros").details()


def test_run_kernel_lists_the_kernels_that_there_are():
    with pytest.raises(ValueError, match=r"no kernel from 'mine'.*portable"):
        run_kernel("mine", ab.silu, np.ones(2))


def test_the_table_shows_ratios_and_skips(capsys):
    assert main(["check", "python", "--op", "silu"]) == 0
    lines = capsys.readouterr().out.splitlines()
    row = next(line.split() for line in lines if line.startswith("silu"))
    assert row[1:3] == ["skip", "skip"]
    assert 0 < float(row[3]) < 1
    assert any("skipped: the target has no bfloat16" in line for line in lines)


def test_a_failure_exits_with_1_and_shows_its_input(capsys):
    with ab.use_plugin(OFF.plugin()):
        assert main(["check", "numpy", "-k", "silu/typical/"]) == 1
        text = capsys.readouterr().out
        assert main(["check", "numpy", "acne", "--json", "-k", "silu/typical/"]) == 1
    assert "FAIL" in text
    assert "array([[" in text
    numpy, absent = json.loads(capsys.readouterr().out)["targets"]
    assert [row["dtype"] for row in numpy["results"] if row["worst"] > 1] == ["float32"]
    assert numpy["failures"][0]["kernel"] == "faulty"
    assert not absent["ok"]


def test_selecting_nothing_is_wrong_use(capsys):
    assert main(["check", "python", "-k", "no such case"]) == 2
    assert "no such case" in capsys.readouterr().err


def test_it_needs_neither_pytest_nor_another_array_library():
    program = """
import sys
sys.modules["pytest"] = None
from arraybridge._cli import main
assert main(["check", "python", "--op", "rope"]) == 0
assert not {"torch", "jax", "dask", "numba", "scipy"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_guide_shows_the_example_plugin_as_it_is(pytestconfig):
    root = pytestconfig.rootpath
    guide = (root / "docs/add-a-device.md").read_text(encoding="utf-8")
    plugin = (root / "examples/plugin/arraybridge_acme.py").read_text(encoding="utf-8")
    assert len(plugin.splitlines()) <= 40
    assert plugin[plugin.index("import arraybridge") :] in guide
    assert (root / "examples/plugin/test_acme.py").read_text(encoding="utf-8") in guide
