"""What a recording holds, and that it is written whole or not at all."""

import json
import os
import signal
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import load_file

import arraybridge as ab
from arraybridge._base.tensor_files import open_tensors
from arraybridge._verify.crosscheck.replay import replay
from arraybridge._verify.recordings import format
from arraybridge._verify.recordings.reader import Recording
from crosscheck.models import toy_llama

X = np.random.default_rng(0).standard_normal((3, 8)).astype(np.float32)
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX processes")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def calls(path):
    with open_tensors(path) as tensors:
        recording = Recording(path, tensors)
        return [recording.load(entry) for entry, why in recording.entries if not why]


def test_calls_keep_their_values_names_and_lines(path):
    model, ids = toy_llama(), np.array([[3, 1, 4]])
    with ab.record(path):
        logits = model(ids)
    first, *_, last = found = calls(path)
    assert np.array_equal(logits, model(ids))
    assert np.array_equal(first.arrays["ids"], ids)
    assert np.array_equal(last.arrays["weight"], model.lm_head.weight)
    assert np.array_equal(last.result, logits)
    assert [c.layer for c in found[:3]] == [
        "embed_tokens", "layers.0.input_layernorm", "layers.0.self_attn.q_proj",
    ]  # fmt: skip
    assert next(c.layer for c in found if c.operation.name == "attention") == "layers.0.self_attn"
    assert "llama.py:" in last.location


@pytest.mark.parametrize("target", ["numpy", "jax:cpu"])
def test_each_weight_is_stored_once_even_if_tied(path, target):
    table = ab.Embedding(500, 64, 0)
    parts = table, ab.Linear.from_weights(table.weight, layout="out_in"), np.array([[1, 2]])
    embed, head, ids = ab.to(parts, target)
    with ab.record(path):
        for _ in range(3):
            head(embed(ids))
    assert sum(x.size == 500 * 64 for x in load_file(path).values()) == 1
    assert path.stat().st_size < 4 * (500 * 64 + 2 * 64 + 2 * 500) + 5000
    assert np.array_equal(calls(path)[1].arrays["weight"], table.weight.T)


def test_an_array_is_recorded_as_it_was(path):
    x = X.copy()
    with ab.record(path):
        y = ab.silu(x)
        x[1, 1], y[...] = 9, 0
        ab.silu(x)
    before, after = calls(path)
    assert np.array_equal(before.arrays["x"], X)
    assert np.array_equal(before.result, ab.silu(X))
    assert after.arrays["x"][1, 1] == 9


def test_memory_does_not_grow_with_the_run(path, plant):
    x = np.zeros(1 << 17, np.float32)
    tracemalloc.start()
    with plant(silu=np.negative), ab.record(path):  # a real kernel may load a compiler
        for i in range(40):
            ab.silu(x + i)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4


def test_lists_dask_empty_and_complex_arrays(path):
    with ab.record(path):
        assert ab.matmul([[1, 2]], [3, 4]) == [11]
        ab.gelu(1.0)
        assert ab.target_of(ab.softmax(ab.to(X, "dask"), (0, 1))) == "dask"
        ab.matmul(X[:2, :0], X[:0])
        ab.matmul(X.astype(complex) * 1j, X.T)
    report = replay(path, ["numpy", "python"])
    assert report.ok, report
    assert [(row.target, len(row.steps)) for row in report.rows] == [
        ("python", 2), ("dask", 1), ("numpy", 2), ("numpy", 5), ("python", 5),
    ]  # fmt: skip


def test_traced_calls_and_calls_past_the_limit_are_counted(path, monkeypatch):
    import jax

    monkeypatch.setattr(format, "MAX_CALLS", 2)
    with pytest.warns(UserWarning, match="2 operations are not in"), ab.record(path):  # noqa: PT031
        jax.jit(lambda x: ab.silu(x))(X)
        for _ in range(3):
            ab.silu(X)
    assert len(calls(path)) == 2
    assert "2 operations ran, but could not be recorded" in str(replay(path, "numpy"))


def test_gradients_pass_through(path):
    x = ab.to(X, "torch:cpu").requires_grad_()
    with ab.record(path):
        ab.silu(x).sum().backward()
    sigmoid = 1 / (1 + np.exp(-X))
    np.testing.assert_allclose(x.grad, sigmoid * (1 + X * (1 - sigmoid)), atol=1e-6)
    assert replay(path, "torch:cpu").ok


@pytest.mark.parametrize(("all_threads", "count"), [(False, 0), (True, 40)])
def test_threads(path, all_threads, count):
    threads = [threading.Thread(target=ab.silu, args=(X + i,)) for i in range(40)]
    with ab.record(path, all_threads=all_threads):
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert len(calls(path)) == count
    assert replay(path, "numpy").ok == all_threads


def test_an_exception_keeps_the_calls_so_far_and_ctrl_c_the_old_file(path):
    def run(ending):
        with ab.record(path):
            ab.silu(X)
            raise ending

    with pytest.raises(KeyError):
        run(KeyError("boom"))
    assert "ended with KeyError: 'boom'" in str(replay(path, "numpy"))
    assert len(calls(path)) == 1
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        run(KeyboardInterrupt)
    assert (path.read_text(), os.listdir(path.parent)) == ("old", [path.name])


def test_a_bad_path_is_refused_before_the_run(tmp_path):
    for bad, error in (tmp_path, IsADirectoryError), (tmp_path / "no" / "f", FileNotFoundError):
        with pytest.raises(error, match=tmp_path.name), ab.record(bad):
            pytest.fail("the block ran")


def run_python(code, path):
    start = "import os, resource, sys, numpy as np, arraybridge as ab; x = np.arange(1000.)\n"
    argv = [sys.executable, "-c", start + code, path]
    return subprocess.run(argv, capture_output=True, text=True, timeout=120)


FULL_DISK = """
# The arrays alone take 16,000 bytes, so the disk fills in mid-run or in the last write.
for room in 10_000, 16_100:
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        with ab.record(sys.argv[1]):
            try:
                ab.softmax(x)
            except OSError:
                print("swallowed")
    except OSError as error:
        print("unchanged" in str(error))
"""


@posix
def test_a_full_disk_leaves_the_old_file(path):
    path.write_text("old")
    done = run_python(FULL_DISK, path)
    assert done.stdout.split() == ["swallowed", "True", "True"], done.stderr
    assert (path.read_text(), os.listdir(path.parent)) == ("old", [path.name])


@posix
@pytest.mark.parametrize("moment", ["kill()", "os.fsync = kill"], ids=["mid-run", "last write"])
def test_a_kill_leaves_the_old_file(path, moment):
    path.write_text("old")
    code = "kill = lambda *_: os.kill(os.getpid(), 9)\n"
    code += f"with ab.record(sys.argv[1]): ab.silu(x); {moment}"
    assert run_python(code, path).returncode == -signal.SIGKILL
    assert path.read_text() == "old"


FORK = """
with ab.record(sys.argv[1]):
    ab.silu(x)
    if not os.fork():
        ab.gelu(x)
        sys.exit()
    os.wait()
    assert not os.path.exists(sys.argv[1])
    ab.softmax(x)
"""


@posix
def test_a_forked_child_leaves_the_recording_alone(path):
    assert run_python(FORK, path).stderr == ""
    assert [call.operation.name for call in calls(path)] == ["silu", "softmax"]


def test_the_command_runs_a_script_as_python_would(path, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "beside_the_script.py").write_text("import arraybridge as ab")
    script = tmp_path / "script.py"
    script.write_text(
        "import os, sys\nfrom beside_the_script import ab\nos.chdir('..')\n"
        "print(__name__, sys.argv[1:])\nab.silu([1.0])\nexec(sys.argv[1])"
    )
    status, out, err = command(
        "record", "--json", "-o", path.name, script, "exit(0)", "-o", "--json"
    )
    assert (status, json.loads(out)["operations"]) == (0, 1)
    assert "__main__ ['exit(0)', '-o', '--json']" in err
    assert calls(path)[0].location == f"{script}:5"

    for ending, message in ("open('/no/such')", "FileNotFoundError"), ("sys.exit(7)", "7"):
        status, _, err = command("record", "-o", path, script, ending)
        assert (status, message in err, len(calls(path))) == (1, True, 1)
    assert command("record", "-o", path, tmp_path / "absent.py")[0] == 2
    assert command("record", "-o", script, script)[0] == 2
    assert command("record", "-o", tmp_path / "no" / "folder", script)[0] == 2
