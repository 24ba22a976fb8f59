"""``arraybridge bench``. Where a time matters, the clock is a fake."""

import json

import pytest

import arraybridge as ab
from arraybridge._calls.operation import installed
from arraybridge._cli import main
from arraybridge._measure import calls, ladder
from arraybridge._measure.ladder import Climb, Ladder, Rung


def bench(capsys, line, status=0):
    assert main(["bench", *line.split()]) == status
    return capsys.readouterr()


@pytest.mark.parametrize("op", installed())
def test_each_operation_has_a_call_that_grows_as_stated(op):
    assert ab.explain(calls.prepare(op, 3, "python", "float32")).startswith(f"{op} on python")
    small, large = (ab.profile(calls.prepare(op, n, "numpy", "float32")).total for n in (64, 128))
    growth = large.flops / small.flops if small.flops else large.bytes / small.bytes
    assert growth == pytest.approx(2 ** calls.scaling(op).power, rel=0.02)


def test_every_target_is_timed_and_drawn(capsys, tmp_path):
    chart = tmp_path / "ladder.png"
    rungs = json.loads(bench(capsys, f"--sizes 3 --limit inf --json --plot {chart}").out)["rungs"]
    assert sorted(rung["target"] for rung in rungs) == sorted(ab.targets())
    assert all(rung["gflops"] * rung["seconds"] == pytest.approx(54e-9) for rung in rungs)
    assert chart.read_bytes().startswith(b"\x89PNG")


def test_a_slow_rung_is_never_started_even_when_it_is_the_only_size(monkeypatch):
    started = []
    monkeypatch.setattr(ladder, "seconds", lambda run, budget: started[-1] ** 3 * 1e-5)
    climb = ladder.climb("matmul", "numpy", [4096], "float32", 1.0, started.append)
    assert started == [8, 16, 32]
    assert (climb.rungs, climb.stopped) == ([], "n = 64 would take about 2.62 s a call")


def test_ratios_are_to_pure_python_and_marked_where_estimated():
    fast = Climb("fast", [Rung(10, 0.002, 2000), Rung(20, 0.004, 16000)])
    result = Ladder("matmul", "float32", [fast, Climb("python", [Rung(10, 1.0, 2000)], "too slow")])
    lines = [line.split() for line in str(result).splitlines()]
    assert lines[3:6] == [
        ["10", "python", "1", "s", "2e-06", "1"],
        ["10", "fast", "2", "ms", "0.001", "500"],
        ["20", "fast", "4", "ms", "0.004", "~2,000"],
    ]
    assert "python stopped: too slow" in str(result)


def test_a_target_that_raises_is_reported_and_the_others_still_run(capsys, monkeypatch):
    def prepare(op, n, target, dtype):
        return calls.prepare(op, n, target, dtype) if target == "numpy" else 1 / 0

    monkeypatch.setattr(ladder, "prepare", prepare)
    said = bench(capsys, "--on python --on numpy --sizes 2", status=1).out
    assert "python stopped: n = 2: ZeroDivisionError" in said
    assert "2  numpy" in said


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--sizes 0", "from 1 to"),
        ("--sizes 99999999999", "from 1 to"),
        ("--limit nan", "positive"),
        ("--on nowhere", "nowhere"),
        ("--on python --dtype bfloat16", "it has no bfloat16"),
        ("--plot chart.exe", "png"),
        ("--plot no/such/chart.png", "no folder"),
    ],
)
def test_wrong_use_is_explained(capsys, line, words):
    assert words in bench(capsys, line, status=2).err
