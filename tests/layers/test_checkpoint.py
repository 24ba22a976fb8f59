import contextlib
import json
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import arraybridge as ab

FIXTURES = Path(__file__).parents[1] / "fixtures"
INDEX = "model.safetensors.index.json"
posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX limits and modes")

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.just("a"),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["a", "b", "source", "transposed"]), inner, max_size=3)
    ),
    max_leaves=8,
)


@pytest.fixture
def sharded(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    save_file({"a": np.float16([[1, 2]])}, folder / "1.safetensors")
    save_file({"b": np.int64([3])}, folder / "2.safetensors")
    write_index(folder, {"a": "1.safetensors", "b": "2.safetensors"})
    return folder


def write_index(folder, weight_map, encoding="utf-8"):
    (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}, indent=1), encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_load_from_their_folder_or_index(sharded, encoding):
    write_index(sharded, {"a": "1.safetensors", "b": "./2.safetensors"}, encoding)
    for path in (sharded, str(sharded / INDEX)):
        arrays = ab.load(path, dtype="float32")
        assert {n: (x.tolist(), x.dtype) for n, x in arrays.items()} == {
            "a": ([[1, 2]], "float32"),
            "b": ([3], "int64"),
        }


@pytest.mark.parametrize("shard", ["../x.safetensors", "a/../../x", "..\\x", "/x", "C:x", "a\0"])
def test_a_shard_outside_the_folder_is_refused(sharded, shard):
    save_file({"a": np.ones(1)}, sharded.parent / "x.safetensors")
    write_index(sharded, {"a": shard})
    with pytest.raises(ab.FileFormatError, match="not a file inside its folder"):
        ab.load(sharded)


def test_missing_parts_are_named(sharded):
    write_index(sharded, {"c": "1.safetensors"})
    with pytest.raises(ab.FileFormatError, match=r"'c' in 1\.safetensors"):
        ab.load(sharded)
    write_index(sharded, {"a": "3.safetensors"})
    with pytest.raises(FileNotFoundError, match=r"3\.safetensors"):
        ab.load(sharded)
    (sharded / INDEX).unlink()
    with pytest.raises(ab.FileFormatError, match="name one"):
        ab.load(sharded)


def test_every_cut_of_a_file_is_refused(sharded):
    path = sharded / "1.safetensors"
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ab.FileFormatError, match=r"1\.safetensors is cut off"):
            ab.load(path)


def test_huge_claims_and_deep_nesting_are_refused(sharded):
    header = b'{"a":{"dtype":"F32","shape":[1099511627776],"data_offsets":[0,4398046511104]}}'
    for content in (b"\xff" * 64, len(header).to_bytes(8, "little") + header):
        (sharded / "1.safetensors").write_bytes(content)
        with pytest.raises(ab.FileFormatError):
            ab.load(sharded)
    (sharded / INDEX).write_text("[" * 10**6)
    with pytest.raises(ab.FileFormatError, match="valid JSON"):
        ab.load(sharded)


@given(json_values)
def test_any_index_loads_or_gets_a_clear_error(sharded, weight_map):
    write_index(sharded, weight_map)
    with pytest.raises((ab.FileFormatError, FileNotFoundError), match="model"):
        ab.load(sharded)


@given(json_values)
def test_any_list_of_ties_loads_or_gets_a_clear_error(tmp_path, ties):
    note = {"arraybridge.checkpoint": json.dumps({"format": 1, "ties": ties})}
    save_file({"a": np.ones(2)}, tmp_path / "m.safetensors", note)
    with contextlib.suppress(ab.FileFormatError):
        assert all(x.tolist() == [1, 1] for x in ab.load(tmp_path).values())


def test_a_later_format_is_refused(tmp_path):
    save_file({}, tmp_path / "m.safetensors", {"arraybridge.checkpoint": '{"format": 3}'})
    with pytest.raises(ab.FileFormatError, match="upgrade"):
        ab.load(tmp_path)


@pytest.mark.parametrize("arrays", [{"step": 3}, {"x": {"note": "a"}}, {"x": np.ones(1, complex)}])
def test_what_cannot_be_stored_is_refused_and_not_dropped(tmp_path, arrays):
    with pytest.raises(TypeError, match=r"step|x"):
        ab.save(tmp_path / "m.safetensors", arrays)
    assert not os.listdir(tmp_path)


def test_two_arrays_cannot_share_a_name(tmp_path):
    with pytest.raises(ValueError, match=r"a\.b"):
        ab.save(tmp_path / "m.safetensors", {"a.b": np.ones(1), "a": {"b": np.zeros(1)}})


@posix
def test_a_save_keeps_the_mode_and_the_link(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    ab.save(link, {"a": [1.5]})
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    assert ab.load(real)["a"].tolist() == [1.5]


@posix
@pytest.mark.parametrize("killed", [False, True], ids=["full disk", "killed"])
def test_a_save_that_stops_halfway_leaves_the_old_file(python, tmp_path, killed):
    path = tmp_path / "m.safetensors"
    ab.save(path, {"a": [1.0]})
    program = f"""
        import resource, signal, sys, numpy as np, arraybridge as ab
        save = ab.save
        signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        save(sys.argv[1], {{"a": np.ones(1 << 20)}})
    """
    done = python(program, path, status=-signal.SIGXFSZ if killed else 1)
    assert ab.load(tmp_path)["a"].tolist() == [1.0]
    if not killed:
        assert "OSError: could not write" in done.stderr
        assert os.listdir(tmp_path) == [path.name]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_loading_peaks_near_the_size_of_the_model(python, tmp_path, dtype):
    ab.save(tmp_path / "m.safetensors", {f"w{i}": np.ones(1 << 22, "float16") for i in range(8)})
    program = """
        import re, sys, arraybridge as ab
        status = lambda: open("/proc/self/status").read()
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", status())[1]) << 10
        load = ab.load
        ab.to([1], "numpy")
        before = peak()
        arrays = load(sys.argv[1], dtype=sys.argv[2])
        print((peak() - before) / sum(x.nbytes for x in arrays.values()))
    """
    assert 0.9 < float(python(program, tmp_path, dtype).stdout) < 1.3


@pytest.mark.parametrize("name", ["checkpoint-1", "checkpoint-1-int8", "checkpoint-1-int4"])
def test_files_of_the_first_format_open(name):
    """Each holds a tied table whose entries are whole steps, so that quantizing is exact."""
    with ab.blank():
        table = ab.Embedding(2, 64)
        model = {"embed": table, "head": ab.Linear.from_weights(table.weight, layout="out_in")}
    model = ab.fill(model, ab.load(FIXTURES / f"{name}.safetensors"))
    row = np.arange(64) * 4 % 255 - 127 if name.endswith("int8") else np.arange(64) % 15 - 8
    expected = np.stack([row, row / 2])
    np.testing.assert_array_equal(model["embed"]([0, 1]).astype(float), expected)
    np.testing.assert_array_equal(model["head"](np.eye(64)), expected.T)


def test_a_load_during_saves_gets_one_whole_version(tmp_path):
    path, one, stop = tmp_path / "m.safetensors", np.ones(2), threading.Event()
    versions = [{"a": one, "b": one}, {"a": one * 2, "b": one * 3}]
    ab.save(path, versions[0])

    def keep_saving():
        while not stop.is_set():
            for version in versions:
                with contextlib.suppress(PermissionError):  # Windows replaces no open file
                    ab.save(path, version)

    (saver := threading.Thread(target=keep_saving)).start()
    try:
        seen = {tuple(x[0] for x in ab.load(path).values()) for _ in range(500)}
    finally:
        stop.set()
        saver.join()
    assert seen <= {(1, 1), (2, 3)}


def test_a_folder_with_a_single_file_and_shards_is_refused(sharded):
    save_file({"a": np.ones(1)}, sharded / "model.safetensors")
    with pytest.raises(ab.FileFormatError, match=r"index\.json, model\.safetensors"):
        ab.load(sharded)
    write_index(sharded, {"a": "model.safetensors"})
    assert list(ab.load(sharded)) == ["a"]
    (sharded / INDEX).unlink()
    (sharded / "1.safetensors").rename(sharded / "model-00001-of-00002.safetensors")
    with pytest.raises(ab.FileFormatError, match=r"model\.safetensors, model-00001"):
        ab.load(sharded)


@posix
def test_permissions_are_heeded(python):
    program = """
        import os, pathlib, tempfile, pytest, arraybridge as ab
        with tempfile.TemporaryDirectory() as folder:
            path = pathlib.Path(folder, "m.safetensors")
            ab.save(path, {"a": [1.0]})
            ab.load(path)  # all is imported before the rights to read it may go
            if os.getuid() == 0:
                os.chown(folder, 65534, -1)
                os.chown(path, 65534, -1)
                os.setuid(65534)
            path.chmod(0o444)
            with pytest.raises(PermissionError, match="m.safetensors"):
                ab.save(path, {"a": [2.0]})
            assert ab.load(path)["a"] == 1
            path.chmod(0o200)
            with pytest.raises(PermissionError, match="m.safetensors"):
                ab.load(folder)
    """
    python(program)


def test_square_weights_from_elsewhere_need_a_layout(tmp_path):
    theirs, path = torch.nn.Linear(3, 3), tmp_path / "m.safetensors"
    safetensors.torch.save_model(theirs, path)
    for weights in (ab.load(path), theirs.state_dict()):
        with pytest.raises(ab.ShapeError, match=r'weight is square.*layout="out_in"'):
            ab.fill(ab.Linear(3, 3), weights)
    ours = ab.fill(ab.Linear(3, 3), ab.load(path), layout="out_in")
    ab.save(path, {"old": ours})
    renamed = {name.removeprefix("old."): x for name, x in ab.load(path).items()}
    for weights in (renamed, ab.to(renamed, "torch:cpu"), ours.parameters()):
        assert ab.fill(ab.Linear(3, 3), weights).weight.tolist() == theirs.weight.T.tolist()


@pytest.mark.parametrize("kind", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
def test_every_float8_value_loads_exactly(tmp_path, kind):
    values = torch.arange(256).byte().reshape(16, 16).view(getattr(torch, f"float8_{kind}"))
    safetensors.torch.save_file({"a": torch.ones(3), "w": values}, tmp_path / "m.safetensors")
    for dtype in (None, "auto"):
        loaded = ab.load(tmp_path, dtype=dtype)["w"]
        np.testing.assert_array_equal(loaded.astype("float32"), values.float())
    assert ab.summary(tmp_path).bytes == 12 + 256


def test_a_shared_tensor_that_was_stored_once_has_all_its_names(tmp_path):
    theirs = torch.nn.Sequential(torch.nn.Embedding(5, 2), torch.nn.Linear(2, 5, bias=False))
    theirs[1].weight = theirs[0].weight
    safetensors.torch.save_model(theirs, tmp_path / "m.safetensors", {"format": "pt"})
    model = ab.Module()
    vars(model).update({"0": ab.Embedding(5, 2), "1": ab.Linear(2, 5, bias=False)})
    model = ab.fill(model, ab.load(tmp_path), layout="out_in")
    assert list(model.parameters()) == ["0.weight"]
    assert vars(model)["1"].weight.tolist() == theirs[1].weight.T.tolist()


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("pytorch_model.bin", lambda path: torch.save({"a": torch.ones(1)}, path), "torch.load"),
        ("w.npz", lambda path: np.savez(path, a=[1]), "numpy.load"),
        ("w.gguf", lambda path: path.write_bytes(b"GGUF\3" + bytes(19)), "gguf package"),
    ],
)
def test_another_format_gets_advice(tmp_path, name, write, words):
    write(tmp_path / name)
    for path in (tmp_path / name, tmp_path):
        with pytest.raises((ab.FileFormatError, OSError), match=f"{words}.*arraybridge.fill"):
            ab.load(path)
