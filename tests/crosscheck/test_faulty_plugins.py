"""One faulty plugin stops no command for the other targets."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import arraybridge as ab

X = np.ones((2, 3), np.float32)


def fail(*args, **kwargs):
    raise RuntimeError("no licence")


def faulty_plugin(part):
    class Own(np.ndarray):
        pass

    backend = type("Faulty", (ab.Backend,), {part: fail})

    @ab.hookimpl
    def arraybridge_backends():
        return [
            ab.BackendSpec("acme", "acme", fail if part == "load" else lambda: backend(np, [Own]))
        ]

    @ab.hookimpl
    def arraybridge_kernels(backend):
        return fail() if part == "kernels" else {}

    hooks = {hook.__name__: hook for hook in (arraybridge_backends, arraybridge_kernels)}
    return ab.use_plugin(SimpleNamespace(**hooks), "acme")


@pytest.mark.parametrize("part", ["dtypes", "devices", "load", "kernels"])
def test_it_is_listed_as_broken(part, command):
    with faulty_plugin(part):
        status, out, _ = command("targets", "--json")
        assert "no licence" in command("targets")[1]
    listing = json.loads(out)
    assert (status, listing["targets"][1]["target"]) == (0, "numpy")
    assert "broken" in listing["absent"]["acme"]
    assert "no licence" in listing["absent"]["acme"]


@pytest.mark.parametrize("part", ["dtypes", "devices", "load", "from_numpy"])
def test_the_other_targets_are_checked_and_the_report_names_it(part, command, tmp_path):
    with faulty_plugin(part):
        report = ab.crosscheck(ab.silu, X)
        with ab.record(tmp_path / "run"):
            ab.silu(X)
        status, out, _ = command("replay", tmp_path / "run")
        assert not ab.crosscheck(ab.silu, X, targets=["numpy", "acme"]).ok
    assert (report.ok, status) == (True, 0)
    assert "no licence" in str(report)
    assert "no licence" in out


def test_each_library_shows_its_own_version(command):
    import dask

    rows = json.loads(command("targets", "--json")[1])["targets"]
    versions = {row["target"]: row["version"] for row in rows}
    assert (versions["dask"], versions["numpy"]) == (dask.__version__, np.__version__)
    assert versions["python"].startswith("Python 3")
