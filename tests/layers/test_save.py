"""Saving in torch's layout, under other names, and one array at a time."""

import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors.numpy import load_file

import arraybridge as ab

FIXTURES = Path(__file__).parents[1] / "fixtures"


class Model(ab.Module):
    """Its matrices are square, so that no shape shows a wrong layout."""

    __computed__ = ("table",)

    def __init__(self, start=0):
        values = np.arange(start, start + 16, dtype=np.float32).reshape(4, 2, 2)
        self.embed = ab.Embedding.from_weights(values[0])
        self.inner = ab.Linear.from_weights(values[1], layout="in_out")
        self.experts = ab.ExpertLinear(2, 2, 2)
        self.experts.weight, self.table = values[2:], np.ones(1, np.float32)
        self.head = ab.Linear.from_weights(self.embed.weight, layout="out_in")


def assert_same(model, expected):
    got = ab.to(model, "numpy", dtype="float32").parameters()
    np.testing.assert_equal(got, expected.parameters())
    np.testing.assert_equal(ab.to(model.head.weight, "numpy"), expected.embed.weight.T)


@pytest.mark.parametrize("target", ["numpy", "torch:cpu", "jax:cpu", "python"])
def test_torchs_layout_is_written_and_read_back_unasked(tmp_path, target):
    model, path = Model(), tmp_path / "m.safetensors"
    ab.save(path, ab.to(model, target), layout="out_in")
    expected = {"embed.weight": model.embed.weight, "inner.weight": model.inner.weight.T}
    np.testing.assert_equal(load_file(path), expected | {"experts": model.experts.weight.mT})
    assert_same(ab.fill(Model(50), ab.load(path, target)), model)
    assert_same(ab.fill(Model(50), ab.to(ab.load(path), target)), model)
    assert_same(ab.fill(Model(50), ab.load(path, target), layout="out_in"), model)


def test_a_file_of_the_second_format_opens():
    assert_same(ab.fill(Model(50), ab.load(FIXTURES / "checkpoint-2.safetensors")), Model())


def test_a_layout_is_neither_contradicted_nor_forgotten(tmp_path):
    path = tmp_path / "m.safetensors"
    ab.save(path, Model(), layout="out_in")
    with pytest.raises(ab.ShapeError, match='saved as "out_in"'):
        ab.fill(Model(), ab.load(path), layout="in_out")
    ab.save(path, ab.load(path))
    assert_same(filled := ab.fill(Model(50), ab.load(path)), Model())
    ab.save(path, filled.parameters())
    assert_same(ab.fill(Model(50), ab.load(path)), Model())
    with pytest.raises(ValueError, match="save the model itself"):
        ab.save(path, Model().parameters(), layout="out_in")
    ab.save(path, (theirs := torch.nn.Linear(2, 2)).state_dict(), layout="out_in")
    np.testing.assert_equal(
        ab.fill(ab.Linear(2, 2), ab.load(path)).weight.T, theirs.weight.data.numpy()
    )


@pytest.mark.parametrize("layout", ["in_out", "out_in"])
def test_a_tied_array_is_stored_under_the_first_name_that_is_kept(tmp_path, layout):
    path = tmp_path / "m.safetensors"
    ab.save(path, Model(), layout=layout, rename={"embed": None, "head": "net.output"})
    assert "net.output.weight" in load_file(path)
    assert_same(ab.fill(Model(50), ab.load(path), rename={"net.output": "head"}), Model())


def test_an_adapter_is_saved_and_filled_alone(tmp_path):
    tuned, path = ab.LoRA(ab.Linear(3, 2, 0), 1, 1), tmp_path / "m.safetensors"
    tuned.up += 1
    ab.save(path, tuned, rename={"base": None})
    assert set(load_file(path)) == {"down", "up"}
    filled = ab.fill(ab.LoRA(ab.Linear(3, 2, 0), 1, 2), ab.load(path), partial=True)
    np.testing.assert_array_equal(filled(np.eye(3)), tuned(np.eye(3)))


def test_safetensors_reads_every_dtype_shape_and_order(tmp_path):
    arrays = {"é": torch.tensor(True), "empty": torch.zeros(0, 3)}
    for dtype in (torch.int8, torch.bfloat16, torch.float16, torch.int64, torch.complex64):
        arrays[str(dtype)[6:]] = torch.arange(15).reshape(3, 5).to(dtype).T[::2]
    ab.save(tmp_path / "m.safetensors", arrays | {"swapped": np.arange(3, dtype=">f4")[::-1]})
    expected = arrays | {"swapped": torch.tensor([2.0, 1.0, 0.0])}
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "m.safetensors"), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_saving_needs_memory_for_about_one_array(python, tmp_path):
    program = """
        import re, sys, numpy as np, arraybridge as ab
        field = lambda name: int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
        weight, save = np.ones((1024, 2048), "float32"), ab.save
        for target in "numpy", "torch:cpu", "jax:cpu":
            layers = {str(i): ab.Linear.from_weights(ab.to(weight + i, target), layout="in_out") for i in range(8)}
            ab.synchronize(target)
            open("/proc/self/clear_refs", "w").write("5")
            before = field("VmRSS")
            save(sys.argv[1], layers, layout="out_in")
            print((field("VmHWM") - before) * 1024 / weight.nbytes)
    """  # noqa: E501
    peaks = python(program, tmp_path / "m.safetensors").stdout.split()
    assert len(peaks) == 3
    assert max(map(float, peaks)) < 2.5
