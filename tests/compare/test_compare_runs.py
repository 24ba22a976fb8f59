"""``arraybridge compare`` names the first call at which two recordings part."""

import json
from pathlib import Path

import numpy as np
import pytest

import arraybridge as ab
from arraybridge._cli import main

X = np.random.default_rng(0).standard_normal((6, 32)).astype(np.float32)


class Block(ab.Module):
    def __init__(self, seed):
        self.norm, self.linear, self.act = ab.RMSNorm(32), ab.Linear(32, 32, seed), ab.silu

    def __call__(self, x):
        return x + ab.namespace(x).tanh(self.act(self.linear(self.norm(x)))) * 3


class Model(ab.Module):
    def __init__(self):
        self.blocks = [Block(seed) for seed in range(6)]

    def __call__(self, x):
        for block in self.blocks:
            x = block(x)
        return x


@pytest.fixture
def against(tmp_path, capsys):
    """Compare a run of a model with that of the right one on NumPy."""
    with ab.record(tmp_path / "a"):
        Model()(X)

    def against(model, x=X):
        with ab.record(tmp_path / "b"):
            model(x)
        status = main(["compare", str(tmp_path / "a"), str(tmp_path / "b"), "--json"])
        found = json.loads(capsys.readouterr().out)
        assert status == int(not found["ok"])
        return [(f["op"], f["layer"]) for f in found["failures"]], found

    return against


@pytest.mark.parametrize(("target", "dtype"), [("torch:cpu", "float32"), ("torch:cpu", "bfloat16")])
def test_rounding_does_not_part_two_runs(against, target, dtype):
    failures, found = against(*ab.to((Model(), X), target, dtype=dtype))
    assert found["ok"], failures
    assert len(found["rows"]) == 36
    assert found["rows"][-1]["drift"] > 0


def test_a_setting_a_weight_and_another_call_are_each_found(against):
    model = Model()
    model.blocks[4].act = ab.gelu
    assert against(model)[0] == [("silu", "blocks.4")]
    model.blocks[3].linear.weight = model.blocks[3].linear.weight.T
    assert against(model)[0][0] == ("linear", "blocks.3.linear")
    model.blocks[1].norm.eps = 1e-3
    failures, found = against(model)
    assert failures[0] == ("rms_norm", "blocks.1.norm")
    assert found["failures"][0]["reason"].startswith("eps is 1e-06 in the first run, and 0.001")


def test_a_wrong_function_is_blamed_on_its_run(against, monkeypatch, tmp_path):
    right = np.tanh
    monkeypatch.setattr(np, "tanh", lambda x: right(x) * np.float32(1.0005))
    failures, found = against(Model())
    assert failures == [("tanh", f"blocks.{i}") for i in range(6)]
    assert found["failures"][0]["reason"].startswith(f"in {tmp_path / 'b'}, element")


def test_a_run_that_ends_early_or_shares_nothing_is_not_ok(against):
    model = Model()
    del model.blocks[5]
    assert against(model)[0] == [("rms_norm", "blocks.5.norm")]
    assert not against(ab.softmax)[1]["ok"]


def test_a_file_of_the_first_release_opens_and_a_missing_one_is_wrong_use(tmp_path, capsys):
    old = str(Path(__file__).parents[1] / "fixtures" / "recording-v1.safetensors")
    assert main(["compare", old, old, "--plot", str(tmp_path / "plot.png")]) == 0
    assert "Comparison ok" in capsys.readouterr().out
    assert (tmp_path / "plot.png").exists()
    assert main(["compare", old, str(tmp_path / "none")]) == 2
