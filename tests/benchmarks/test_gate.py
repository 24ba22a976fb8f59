"""The gate's verdicts, on figures that are planted rather than timed."""

import json
import os
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arraybridge._cli import main
from arraybridge._measure.gate.judge import alternate, decided

SUITE = """
import os, time, toy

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

def track_dies(): return 1 if toy.COST == 100 else os._exit(3)
def track_hangs(): return 1 if toy.COST == 100 else time.sleep(600)
track_hangs.timeout = 3
def track_mended(): return 1 / (toy.COST - 100)

class Fixtures:
    params = [1, 2]
    def setup_cache(self): return int(os.environ["FROM_MATRIX"])
    def setup(self, cache, n): print("noise"); open("lock", "x").close()
    def teardown(self, cache, n): os.remove("lock")
    def track_cached(self, cache, n): return cache * n
"""
BUILD = """
import sys, zipfile
with zipfile.ZipFile(sys.argv[1] + "/toy-1-py3-none-any.whl", "w") as wheel:
    wheel.write("toy.py")
    wheel.writestr("toy-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: toy\\nVersion: 1")
    wheel.writestr("toy-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
    wheel.writestr("toy-1.dist-info/RECORD", "")
"""
COPY = "import shutil, site; shutil.copy('toy.py', site.getsitepackages()[0])"
ODD_REF = "$(touch${IFS}ran);'x"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder of a repository, whose last commit costs 30% more."""
    folder = tmp_path / "my repo" / "a plugin"
    write(folder, {"toys/__init__.py": "", "toys/all.py": SUITE, "make.py": BUILD})
    git = ["git", "-C", folder.parent, "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    subprocess.run([*git, "init", "-q"], check=True)
    for cost, tag in (100, ODD_REF), (130, "costly"):
        write(folder, {"toy.py": f"COST = {cost}"})
        for words in ["add", "."], ["commit", "-qm", "change"], ["tag", tag]:
            subprocess.run([*git, *words], check=True)
    write(folder, {"toy.py": "COST = 1  # not committed"})
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def gate(project, capsys):
    def run(*words, **settings):
        conf = {
            "version": 1,
            "project": "toy",
            "repo": "..",
            "repo_subdir": "a plugin",
            "benchmark_dir": "toys",
            "build_command": [],
            "install_command": f'python -c "{COPY}"',
            "matrix": {"env_nobuild": {"FROM_MATRIX": ["7"]}},
        }
        write(project, {"asv.conf.json": f"// a comment\n{json.dumps(conf | settings)}"})
        status, said = main(["gate", *words]), capsys.readouterr().out
        return status, json.loads(said) if "--json" in words else said

    return run


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The running environment has the project too, under the same version."""
    metadata = "Metadata-Version: 2.1\nName: toy\nVersion: 1"
    write(tmp_path / "site", {"toy.py": "COST = 5", "toy-1.dist-info/METADATA": metadata})
    monkeypatch.syspath_prepend(tmp_path / "site")


@pytest.mark.usefixtures("installed")
def test_what_got_worse_between_two_wheels_is_named(gate, project):
    commands = {"build_command": "python make.py {build_cache_dir}", "install_command": None}
    status, said = gate(ODD_REF, "--bench", "steady|worse|better", **commands)
    assert status == 1
    assert re.findall(r"SLOWER: (\S+x), .* all\.(\w+)$", said, re.M) == [("1.30x", "track_worse")]
    assert not list(project.parent.rglob("ran"))


def test_gains_skips_and_changed_work_raise_no_alarm(gate, project):
    write(project, {"toys/new.py": "import toy\nassert toy.COST > 100\ndef track_new(): return 1"})
    wanted = "steady|better|reworked|absent|mended|cached|new"
    status, report = gate("HEAD~1", "costly", "--json", "-b", wanted)
    assert (status, report["ok"], report["skipped"]) == (0, True, ["all.track_absent"])
    assert {name: figures["new"] for name, figures in report["compared"].items()} == {
        "all.track_steady": 100,
        "all.track_better": 1 / 130,
        "all.Fixtures.track_cached(1)": 7,
        "all.Fixtures.track_cached(2)": 14,
    }
    assert set(report["uncompared"]) == {"all.track_reworked", "all.track_mended", "new.track_new"}


def test_a_benchmark_that_raises_dies_hangs_or_stops_running_is_broken(gate):
    status, report = gate("HEAD~1", "--json", "-b", "steady|raises|vanishes|dies|hangs")
    causes = {"raises": "ZeroDivision", "vanishes": "skipped", "dies": "died", "hangs": "timeout"}
    assert (status, list(report["compared"])) == (2, ["all.track_steady"])
    assert all(cause in report["broken"][f"all.track_{name}"] for name, cause in causes.items())


def test_comparing_nothing_does_not_pass(gate):
    assert gate("HEAD~1", "-b", "absent")[0] == 2


def test_a_suite_that_imports_the_working_tree_does_not_pass(gate, project):
    write(project, {"toys/__init__.py": f"import sys; sys.path.insert(0, {os.getcwd()!r})"})
    status, said = gate("HEAD~1", "-b", "worse")
    assert status == 2
    assert "not from the commit" in said


@pytest.mark.parametrize(
    ("words", "settings", "cause"),
    [
        *((["--", ref], {}, "is not a commit") for ref in ("nowhere", "--output=x", "", "^HEAD")),
        (["HEAD", "-b", "("], {}, "regular expression"),
        (["HEAD", "--config", "none.json"], {}, "none.json"),
        (["HEAD"], {"benchmark_dir": "none"}, "benchmark_dir"),
        (["HEAD"], {"build_command": "python none.py"}, "does not build"),
    ],
)
def test_wrong_use_is_named(gate, words, settings, cause):
    status, report = gate("--json", *words, **settings)
    assert status == 2
    assert cause in report["error"]


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "asv.util", None)
    monkeypatch.delitem(sys.modules, "arraybridge._measure.gate.builds")
    assert main(["gate", "HEAD"]) == 2
    assert "[gate]" in capsys.readouterr().err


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
