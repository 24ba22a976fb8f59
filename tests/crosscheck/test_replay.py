"""Replaying: on other targets, in the same layouts, and from files that cannot be trusted."""

import copy
import hashlib
import json
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import arraybridge as ab
from arraybridge._backends.targets import resolve
from arraybridge._verify.crosscheck.replay import replay
from arraybridge._verify.recordings.memory_layout import lay_out, layout_of

FIXTURE = Path(__file__).parents[1] / "fixtures" / "recording-v1.safetensors"
"""Written by release 0.1.0, with every operation. Never write it again."""
X = np.random.default_rng(0).standard_normal((4, 8)).astype(np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def test_a_recording_of_the_first_release_opens(command):
    status, out, _ = command("replay", FIXTURE, "--json", "--on", "numpy", "--on", "torch")
    report = json.loads(out)
    assert (status, report["ok"], report["environment"]["arraybridge"]) == (0, True, "0.1.0")
    assert [(row["target"], row["recorded"], row["operations"]) for row in report["targets"]] == [
        ("numpy", True, 12), ("numpy", False, 12), ("torch:cpu", False, 12),
    ]  # fmt: skip
    assert len({step.op for step in replay(FIXTURE, "numpy").rows[0].steps}) == 12


def test_a_fault_on_another_machine_is_found_and_cut_out(path, tmp_path, plant, command):
    with plant(gelu=lambda x, approximate: x * 1), ab.record(path):
        ab.softmax(ab.gelu(ab.Linear(8, 3000, 0)(X)[:, :8]))
    small = tmp_path / "small.safetensors"
    status, out, _ = command("replay", path, "--on", "numpy", "--save-failure", small)
    assert status == 1
    for fact in "First failure on numpy (recorded)", "gelu, step 2", "planted", Path(__file__).name:
        assert fact in out
    assert small.stat().st_size < 2000
    recorded, rerun = replay(small, "numpy").rows
    assert ([f.op for f in recorded.failures], rerun.status) == (["gelu"], "ok")


def test_a_fault_on_this_machine_is_found_in_a_sound_recording(path, tmp_path, plant):
    def wrong_when_transposed(x, weight, bias):
        return NotImplemented if weight.is_contiguous() else (x @ weight) * 1.001

    with ab.record(path):
        ab.linear(X, X.T.copy())
        ab.linear(X, X.T)
    with plant("torch", linear=wrong_when_transposed):
        report = replay(path, ["numpy", "torch:cpu"])
        assert [(f.target, f.op, f.step) for f in report.failures] == [("torch:cpu", "linear", 2)]
        report.save_failure(tmp_path / "small")
        assert [row.status for row in replay(tmp_path / "small", "torch").rows] == ["failed"] * 2
    with pytest.raises(ValueError, match="no operation failed"):
        replay(path, "numpy").save_failure(tmp_path / "none")


def test_wrong_shapes_and_changed_inputs_are_failures_not_damage(path, plant):
    def writes(x, approximate):
        x[...] = ab.portable("gelu", x, approximate=approximate)
        return x * 1

    with plant(silu=lambda x: x[0] * 1, gelu=writes), ab.record(path):
        ab.silu(X)
        ab.gelu(X.copy())
    first, second = replay(path, "numpy").failures
    assert (first.reason, second.reason) == (
        "the result has shape (8,), not (4, 8)",
        "the kernel changed its input x",
    )


def test_the_recorded_kernel_runs_even_if_another_now_goes_first(path, plant):
    sound = SimpleNamespace(
        arraybridge_kernels=ab.hookimpl(lambda backend: {"silu": lambda x: x * x.sigmoid()})
    )
    with plant("torch", silu=lambda x: x * 1):
        with ab.record(path):
            ab.silu(x := ab.to(X, "torch:cpu"))
        with ab.use_plugin(sound, "sound"):
            assert ab.explain(ab.silu, x).endswith("sound")
            assert replay(path, "torch:cpu").rows[1].failures[0].kernel == "planted"


def test_what_a_target_cannot_rerun_spoils_the_report_only_by_name(path, command):
    with ab.record(path):
        ab.silu(X.astype(np.float64))
        ab.matmul(np.array([2**20]), np.array([2**20]))
    report = replay(path)
    assert report.ok
    assert "no float64" in report.not_checked["jax:cpu"]
    assert command("replay", path, "--on", "jax:cpu")[0] == 1
    assert command("replay", path, "--on", "numpy:7")[0] == 1
    assert command("replay", path, "--on", "abacus")[0] == 2
    assert command("replay", path, "--save-failure", path)[0] == 2


@st.composite
def views(draw):
    shape = draw(st.lists(st.integers(1, 6), min_size=1, max_size=4))
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    x = x[tuple(slice(None, draw(st.sampled_from([None, None, 3]))) for _ in shape)]
    x = x[(*(slice(None, None, draw(st.sampled_from([1, 1, -1]))) for _ in shape[1:]), ...)]
    x = x[..., :: 2 if shape[-1] % 2 == 0 and draw(st.booleans()) else 1]
    x = x.transpose(draw(st.permutations(range(len(shape)))))
    return np.broadcast_to(x, (2, *x.shape)) if draw(st.booleans()) else x


@settings(derandomize=True, deadline=None, max_examples=150)
@given(views())
def test_a_view_is_laid_out_with_its_own_strides(x):
    copy = lay_out(x.copy(), layout_of(x), resolve("numpy"))
    assert np.array_equal(copy, x)
    assert all(a == b for a, b, n in zip(copy.strides, x.strides, x.shape, strict=True) if n > 1)
    assert np.array_equal(lay_out(x.copy(), layout_of(x), resolve("torch:cpu")), x)


def test_unaligned_and_read_only_arrays_stay_so():
    x = np.frombuffer(bytes(33), np.float32, offset=1)
    flags = lay_out(x, layout_of(x), resolve("numpy")).flags
    assert (flags.aligned, flags.writeable) == (False, False)


def parts():
    with safe_open(FIXTURE, "numpy") as file:
        metadata = file.metadata()
    ab.to([0.0], "numpy", dtype="bfloat16")  # teaches NumPy the dtype
    tensors = load_file(FIXTURE)
    return tensors, metadata, [json.loads(line) for line in bytes(tensors["calls"]).splitlines()]


def forge(path, tensors, metadata, calls):
    """Write a recording whose checksum is right, so that the parser has to face it."""
    lines = calls if isinstance(calls, bytes) else "\n".join(map(json.dumps, calls)).encode()
    metadata = metadata | {"calls_sha256": hashlib.sha256(lines).hexdigest()}
    save_file(tensors | {"calls": np.frombuffer(lines, np.uint8)}, path, metadata)


def test_unreadable_files_get_a_clear_error_and_status_2(path, command):
    tensors, metadata, calls = parts()
    whole = FIXTURE.read_bytes()
    first_value = 8 + int.from_bytes(whole[:8], "little")

    def flip(at):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])

    for make, message in [
        (lambda: None, "No such file"),
        (lambda: path.write_bytes(b""), "cut off"),
        (lambda: path.write_bytes(whole[:100]), "cut off"),
        (lambda: path.write_bytes(whole[:-1]), "cut off"),
        (lambda: path.write_bytes(b"\xff" * 7 + b"\x7f" + whole[8:]), "not a safetensors file"),
        (lambda: ab.save(path, {"weight": X}), "not a recording"),
        (lambda: forge(path, tensors, metadata | {"version": "2"}, calls), "upgrade arraybridge"),
        (lambda: flip(first_value), "checksum"),
        (lambda: flip(len(whole) - 20), "checksum"),
        (lambda: forge(path, tensors, metadata, b"[" * 60_000), "nested too deeply"),
        (lambda: forge(path, tensors, metadata, b"\n" * 200_000), "more than 100,000 calls"),
        (lambda: forge(path, {}, metadata, calls), "is missing"),
    ]:
        make()
        status, out, err = command("replay", path, "--on", "numpy")
        assert (status, out, message in err, str(path) in err) == (2, "", True, True), err


def test_small_operands_cannot_ask_for_a_vast_result(path):
    with ab.record(path):
        ab.matmul(np.ones((1, 100_000), np.float32), np.ones((100_000, 1), np.float32))
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    tensors = load_file(path)
    call = json.loads(bytes(tensors["calls"]))
    call["arrays"] = {"a": call["arrays"]["b"], "b": call["arrays"]["a"]}
    forge(path, tensors, metadata, [call])
    with pytest.raises(ab.FileFormatError, match=r"\(100000, 100000\) is due"):
        replay(path, "numpy")


HOSTILE = [
    None, True, 0, 1, -1, 2, 2**31, 2**62, -(2**62), 10**400, 0.5, float("nan"), 1e308, "",
    "x" * 2000, "\x1b[2J", "\ud800", "calls", "object", "bool", "int64", "float64", "bfloat16",
    "attention", "matmul", [], [0], [1] * 40, [0, 2**60], [2**40, 2**40], [[]], {}, {"x": None},
]  # fmt: skip


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def mutate(rng, metadata, calls):
    """One call or the metadata, with a value or two dropped, swapped or made hostile."""
    metadata, call = dict(metadata), copy.deepcopy(calls[rng.integers(len(calls))])
    for _ in range(rng.integers(1, 3)):
        spots = list(places(metadata if rng.random() < 0.1 else call))
        (node, key), (other, other_key) = (spots[i] for i in rng.integers(len(spots), size=2))
        value = other[other_key] if rng.random() < 0.3 else HOSTILE[rng.integers(len(HOSTILE))]
        node[key] = json.dumps(value).strip('"') if node is metadata else copy.deepcopy(value)
        if rng.random() < 0.15:
            del node[key]
    return metadata, [call]


def test_fuzzed_calls_are_replayed_or_refused_in_little_memory(path):
    (tensors, *sound), rng, refused = parts(), np.random.default_rng(0), 0
    replay(FIXTURE, "numpy")
    tracemalloc.start()
    for _ in range(300):
        forge(path, tensors, *mutate(rng, *sound))
        try:
            text = str(replay(path, "numpy"))
        except ab.FileFormatError as error:
            text, refused = str(error), refused + 1
        assert text.replace("\n", "").isprintable()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 150 < refused < 300
    assert peak < 100e6
