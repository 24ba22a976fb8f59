"""CuPy with no GPU: the real one with no driver, NVRTC, and a stand-in that has two devices."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from arraybridge_cupy.source import OPERATIONS, Shape, source

DTYPES = ["float16", "bfloat16", "float32", "float64"]
FAKE = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).with_name("fake")), *sys.path])}


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_without_a_gpu_the_reason_is_given_and_the_rest_works():
    pytest.importorskip("cupy")
    script = """
import cupy, numpy, arraybridge as ab
print(ab.softmax(ab.Linear(2, 1)(numpy.ones(2))), "cupy:0" in ab.targets())
from arraybridge._cli import main
main(["targets", "--json"])
"""
    hidden = {"CUDA_VISIBLE_DEVICES": "", "ARRAYBRIDGE_DISABLE": "torch,jax,mlx,dask,numba"}
    first, rest = python("-c", script, **hidden).split("\n", 1)
    assert first == "[1.] False"
    assert "cupy has no usable device: cudaError" in json.dumps(json.loads(rest))


def test_conformance_on_a_device_that_is_not_current():
    report = python("-m", "arraybridge", "check", "cupy:1", "--quick", "--strict", **FAKE)
    assert " 0 failed" in report


def test_the_namespace_follows_its_arguments():
    script = """
import cupy, arraybridge as ab
x = ab.to(ab.to([[-2.0, 3.0]], "cupy:0"), "cupy:1")
xp = ab.namespace(x)
made = [xp.concat([x, x]), xp.zeros(2, device=x.device), xp.ones(2, device=1), xp.clip(x, 0.0, 1.0)]
print({ab.target_of(y) for y in made}, ab.target_of(xp.zeros(2)), ab.to(made[-1], "numpy"))
print(ab.explain(ab.softmax, x))
"""
    lines = python("-c", script, **FAKE, ARRAYBRIDGE_CUPY_FUSED="").splitlines()
    assert lines == ["{'cupy:1'} cupy:0 [[0. 1.]]", "softmax on cupy:1: portable"]


def test_the_bare_name_means_the_current_device():
    script = """
import cupy, arraybridge as ab
with cupy.cuda.Device(1):
    x = ab.to([1.0], "cupy")
    print(ab.target_of(x), *[t for t in ab.targets() if t.startswith("cupy")])
y = ab.to([1.0], "cupy")
print(ab.target_of(y), ab.target_of(ab.matmul(y, y)), ab.target_of(ab.matmul(x, x)))
try:
    ab.matmul(x, y)
except TypeError as error:
    print("cupy:1 and b is on cupy:0" in str(error))
"""
    output = python("-c", script, **FAKE, ARRAYBRIDGE_DISABLE="torch,jax,mlx,dask,numba")
    assert output.splitlines() == ["cupy:1 cupy:0 cupy:1", "cupy:0 cupy:0 cupy:1", "True"]


def compile_for_sm_90(code):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"rows.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 2, [b"-arch=sm_90", b"-ftz=true"])
    # NVRTC writes into this. Bytes would not do: Python shares those of length one.
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    size = nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcDestroyProgram(program)
    return status == nvrtc.nvrtcResult.NVRTC_SUCCESS and size > 0, log.decode().strip("\0 ")


# Each operation meets each dtype, and each of them meets a part of a warp, a warp, a block, and a
# row that is too long for registers.
VARIANTS = [
    (op, dtype, [5, 200, 3000, 20_000][(i + j) % 4])
    for i, op in enumerate(OPERATIONS)
    for j, dtype in enumerate(DTYPES)
]


@pytest.mark.parametrize(("op", "dtype", "width"), VARIANTS)
def test_nvrtc_compiles_the_kernel_with_no_warning(op, dtype, width):
    assert compile_for_sm_90(source(op, dtype, Shape.for_width(width))) == (True, "")


def test_nvrtc_reports_a_fault():
    compiled, log = compile_for_sm_90(source("softmax", "float8", Shape.for_width(5)))
    assert not compiled
    assert "float8" in log


def test_a_team_covers_its_row_and_fills_its_block():
    for width in [*range(1, 20_000), 1 << 20]:
        team, held, block = Shape.for_width(width)
        assert held == 0 or team * held >= width
        assert block % team == block % 32 == 0
        assert block <= 1024
        assert team <= 32 or team == block  # a barrier covers the whole block


EMULATED = """
import json, sys, ml_dtypes, numpy as np, arraybridge as ab
from arraybridge._proofs import judge

for op, dtype, width in json.loads(sys.argv[1]):
    draw, info = np.random.default_rng(width).standard_normal, ml_dtypes.finfo(dtype)
    x = draw((7, width))
    x[1] += 1000
    x[2] = x[2, 0]
    x[3] *= float(info.max) / 8
    x[4] *= float(info.smallest_normal) * 1000
    x[5, -1] = np.nan
    x, weight, bias = [a.astype(dtype) for a in (x, draw(width), draw(width))]
    args, options = {
        "layer_norm": ((x, weight, bias), {"eps": 0.0}),
        "rms_norm": ((x, weight), {"eps": 1e-6}),
    }.get(op, ((x, -1), {"where": None}))
    placed = [ab.to(a, "cupy:1") if ab.is_array(a) else a for a in args]
    results = []
    how = ab.explain(lambda: results.append(getattr(ab, op)(*placed, **options)))
    verdict = judge(op, args, options, ab.to(results[0], "numpy"), strict=True)
    print(how, verdict.reason or "ok")
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs g++ on Linux")
def test_the_fused_kernels_logic_on_the_cpu():
    output = python("-c", EMULATED, json.dumps(VARIANTS), **FAKE, ARRAYBRIDGE_CUPY_FUSED="1")
    assert output.splitlines() == [f"{op} on cupy:1: cupy ok" for op, _, _ in VARIANTS]
