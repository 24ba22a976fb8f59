"""The gate's verdicts, on figures that are planted rather than timed."""

import re
import subprocess

import pytest
from benchmarks.gate import builds
from benchmarks.gate.__main__ import compare
from benchmarks.gate.judge import alternate, decided
from hypothesis import given
from hypothesis import strategies as st

SUITE = """
import toy

def track_steady(): return 100
def track_worse(): return toy.COST
def track_better(): return 1 / toy.COST
def track_reworked(): return toy.COST
track_reworked.version = toy.COST
def track_raises(): return 1 / (130 - toy.COST)

def skip_when(skipped):
    def setup():
        if skipped: raise NotImplementedError
    return setup

def track_absent(): return 0
track_absent.setup = skip_when(True)
def track_vanishes(): return 1
track_vanishes.setup = skip_when(toy.COST > 100)
"""


@pytest.fixture
def gate(tmp_path, capsys):
    files = {"base/toy.py": "COST = 100", "new/toy.py": "COST = 130", "toys/__init__.py": ""}
    for name, text in (files | {"toys/all.py": SUITE}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def run(pattern):
        folders = (tmp_path / name for name in ("base", "new", "toys"))
        return compare(*folders, re.compile(pattern)), capsys.readouterr().out

    return run


def test_what_got_worse_is_named(gate):
    status, said = gate("steady|worse|better")
    assert status == 1
    assert re.findall(r"^(\S+x) .* all\.(\w+)$", said, re.M) == [("1.30x", "track_worse")]


def test_gains_skips_and_changed_work_raise_no_alarm(gate):
    status, said = gate("steady|better|reworked|absent")
    assert status == 0
    assert "2 compared, 0 worse by more than 15%, 0 broken, 1 skipped" in said
    assert "its work changed: all.track_reworked" in said


def test_a_benchmark_that_raises_or_stops_running_is_broken(gate):
    status, said = gate("steady|raises|vanishes")
    assert status == 2
    assert re.findall(r"BROKEN: all\.(\w+)", said) == ["track_raises", "track_vanishes"]
    assert "ZeroDivisionError" in said


def test_comparing_nothing_does_not_pass(gate):
    assert gate("absent")[0] == 2


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [
        ([1.05], False),
        ([3.0], None),
        ([3.0, 1.0], None),
        ([3.0, 1.0, 1.1], False),
        ([1.3] * 5, None),
        ([1.3] * 6, True),
        ([1.12, 1.3, 1.0, 1.0, *[1.3] * 6], True),
        ([1.3, 1.3, 1.3, 1.3, 1.0, 1.0], None),
        ([1.3, 1.0] * 8, False),
    ],
)
def test_an_alarm_takes_a_lead_of_five_retrials(ratios, verdict):
    assert decided(ratios) is verdict


@given(st.floats(0.5, 2), st.floats(1, 10), st.integers(0, 24), st.integers(0, 24))
def test_a_spell_of_noise_does_not_move_the_ratio(truth, noise, start, stop):
    machine = iter([noise if start <= tick < stop else 1 for tick in range(24)])
    trial = alternate(lambda: next(machine), lambda: truth * next(machine), 12)
    assert trial.ratio == pytest.approx(truth)


@pytest.mark.parametrize("ref", ["no-such-branch", "--output=x", ""])
def test_a_wrong_ref_is_named(tmp_path, ref):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    with pytest.raises(builds.BuildError, match="is not a commit"):
        builds.commit_of(tmp_path, ref)
