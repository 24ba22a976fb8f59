"""Recordings of plain torch code replay, and a file can ask for nothing but arithmetic."""

import json
from contextlib import closing

import numpy as np
import pytest
import torch
from torch import nn

import arraybridge as ab
from arraybridge._cli import main
from arraybridge._verify.crosscheck.replay import replay
from arraybridge._verify.recordings.writer import Writer
from arraybridge.testing import OperatorCall
from plugins.torch.checking.planting import planted, scaled

ONE = np.ones(1, np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def record_a_step(path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout())
    with ab.record(path):
        ab.softmax(model(torch.randn(3, 2, 9)).bfloat16().mT)[..., 0].sum().backward()
        torch.optim.Adam(model.parameters(), foreach=True).step()


def test_a_recording_replays_and_names_what_it_left_out(path):
    record_a_step(path)
    report = replay(path, ["torch:cpu", "numpy"])
    recorded, rerun, numpy = report.rows
    assert report.ok, str(report)
    assert [step.op for step in recorded.steps] == [step.op for step in rerun.steps]
    assert "aten.convolution_backward.default" in {step.op for step in rerun.steps}
    assert [step.op for step in numpy.steps] == ["softmax"]
    assert "calls of aten.randn.default were not judged: it is random" in str(report)
    assert "calls of torch's own operators cannot run there" in str(report)


def test_a_fault_of_the_recording_machine_or_of_this_one_is_told_apart(path, tmp_path):
    with planted("tanh_backward", scaled(1.0005)):
        record_a_step(path)
    report = replay(path, "torch:cpu")
    (failure,) = report.failures
    assert [row.status for row in report.rows] == ["failed", "ok"]
    assert (failure.op, failure.layer) == ("aten.tanh_backward.default", "2")
    with planted("tanh_backward", scaled(1.0005)), pytest.raises(AssertionError):
        exec(failure.reproducer, {})
    report.save_failure(tmp_path / "bug")
    assert [f.op for f in replay(tmp_path / "bug", "torch:cpu").failures] == [failure.op]

    record_a_step(path)
    with planted("tanh", scaled(1.0005)):
        assert [row.status for row in replay(path, "torch:cpu").rows] == ["ok", "failed"]


def test_a_product_of_experts_replays_in_float32(path):
    with ab.record(path):
        ends = torch.tensor([1, 3], dtype=torch.int32)
        torch._grouped_mm(torch.ones(4, 8), torch.ones(2, 8, 8), ends)
    report = replay(path, "torch:cpu")
    assert report.ok, str(report)
    assert report.rows[1].steps[-1].unbounded == 8  # the row that no expert takes


def test_the_command_sees_a_script_that_imports_torch_itself(path, tmp_path, python, capsys):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\nassert 'torch' not in sys.modules\nimport torch\ntorch.ones(3).exp()"
    )
    program = "import sys; from arraybridge._cli import main; sys.exit(main())"
    python(program, "record", "-o", path, script)
    assert replay(path, "torch:cpu").rows[0].steps[-1].location == f"{script}:4"
    unjudged = (
        "import sys; from arraybridge._cli import main; main(); print('torch' in sys.modules)"
    )
    said = python(unjudged, "replay", path, "--on", "numpy").stdout
    assert ("judging it needs torch" in said, said.split()[-1]) == (True, "False")

    script.write_text("import torch")
    assert main(["record", "--json", "-o", str(path), str(script)]) == 1
    assert json.loads(capsys.readouterr().out)["ok"] is False


def forge(path, op, settings, fault="", **arrays):
    strides = {name: torch.from_numpy(x).stride() for name, x in arrays.items()}
    settings |= {name: {"tensor": name, "offset": 0} for name in arrays}
    with closing(Writer(path)) as writer:
        writer.add(OperatorCall(op, "torch:cpu", arrays, strides, settings, (ONE,), fault=fault))
        writer.commit()
    return replay(path, "torch:cpu")


@pytest.mark.parametrize(
    ("op", "settings", "why"),
    [
        ("aten.from_file.default", {"filename": "made", "shared": True, "size": 1}, "may ask for"),
        ("aten._print.default", {"s": "hello"}, "may ask for"),
        ("aten.load_library.default", {}, "no such operator"),
        ("aten.__class__.__init__", {}, "no such operator"),
        ("os.path.exists", {}, "no such operator"),
        ("aten.rand.default", {"size": [1]}, "random"),
        ("aten.full.default", {"size": [10**6] * 2, "fill_value": 1.0}, "far too small"),
        ("aten.exp.default", {"self": {"constant": "torch.load"}}, "refuses its arguments"),
    ],
)
def test_a_file_can_ask_only_for_modest_arithmetic(path, monkeypatch, op, settings, why):
    monkeypatch.chdir(path.parent)
    report = forge(path, op, settings)
    assert not report.ok
    assert why in report.rows[0].not_checked
    assert list(path.parent.iterdir()) == [path]


def test_operands_that_a_kernel_would_trust_must_agree(path):
    settings = dict.fromkeys(("bias", "running_mean", "running_var"))
    settings |= {"training": True, "momentum": 0.1, "eps": 0.1}
    x = np.ones((2, 64), np.float32)
    report = forge(path, "aten.native_batch_norm.default", settings, input=x, weight=ONE)
    assert "shapes do not agree" in report.rows[0].not_checked


@pytest.mark.parametrize("fault", ["", "it changed its input"])
def test_an_index_from_a_file_never_reaches_a_kernel_unchecked(path, fault):
    report = forge(
        path, "aten.gather.default", {"dim": 0}, fault, self=ONE, index=np.array([10**9])
    )
    assert not report.ok
    assert not any(row.steps for row in report.rows)


def test_text_from_a_file_stays_text_in_a_reproducer(path):
    text = "'); raise SystemExit #"
    (failure, *_) = forge(path, "aten.exp.default", {}, self=ONE).failures
    with closing(Writer(path)) as writer:
        settings = {"self": {"tensor": text, "offset": 0}}
        call = OperatorCall(
            "aten.exp.default", f"torch:{text}", {text: ONE}, {text: (1,)}, settings, (ONE,)
        )
        writer.add(call)
        writer.commit()
    forged = replay(path, "torch:cpu").failures[0].reproducer
    assert forged.replace(repr(text), "'cpu'").replace("x0 = x0.to(device)\n", "") == (
        failure.reproducer
    )
