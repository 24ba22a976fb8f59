"""The code that kernels emit, for processors that are not here, and the key of its cache."""

import numpy as np
import pytest

pytest.importorskip("numba")

from llvmlite import binding, ir

import arraybridge as ab
from arraybridge_numba import _cache, _compile
from arraybridge_numba._layout import dense
from arraybridge_numba._ops.attention import plan_attention
from arraybridge_numba._ops.conv import plan_conv
from arraybridge_numba._ops.elementwise import add_elementwise
from arraybridge_numba._ops.expressions import Term
from arraybridge_numba._ops.products import plan_linear
from arraybridge_numba._ops.softmax import plan_softmax
from arraybridge_numba._plan import Plan
from arraybridge_numba._simd import Machine

TARGETS = [
    ("x86_64-unknown-linux-gnu", "haswell", Machine("x86", 32, 16, True), "ymm"),
    ("x86_64-unknown-linux-gnu", "skylake-avx512", Machine("x86", 64, 32, True), "zmm"),
    ("aarch64-unknown-linux-gnu", "neoverse-n1", Machine("arm", 16, 32, True), "fmla"),
]
Q = dense(0, (2, 3, 64), "float32")
IMAGE, STRIDED = dense(0, (1, 4, 40, 40), "float32"), {"stride": (2, 2), "padding": (1, 1)}
HALF = dense(0, Q.shape, "float16", (2, 1, 0))
CHAIN = (
    Term("load", "float16", (0,)),
    Term("tanh", "float16", (0,)),
    Term("astype", "float32", (1,)),
    Term("log1p", "float32", (2,)),
)
PLANNERS = {
    "conv": lambda plan: plan_conv(
        plan, IMAGE, dense(1, (9, 4, 3, 3), "float32"), None, **STRIDED, dilation=(1, 1), groups=1
    ),
    "depthwise conv": lambda plan: plan_conv(
        plan, IMAGE, dense(1, (4, 1, 3, 3), "float32"), None, **STRIDED, dilation=(1, 1), groups=4
    ),
    "expression": lambda plan: add_elementwise(plan, CHAIN, [HALF], (), Q._replace(slot=1)),
    "softmax": lambda plan: plan_softmax(
        plan, dense(0, (9, 99), "float16"), -1, where=dense(1, (99,), "bool")
    ),
    "linear": lambda plan: plan_linear(
        plan, dense(0, (40, 99), "float32"), dense(1, (99, 99), "bfloat16"), None
    ),
    "attention": lambda plan: plan_attention(plan, Q, Q, Q, mask=None, causal=True, scale=1.0),
}


@pytest.mark.parametrize(("triple", "cpu", "machine", "instruction"), TARGETS)
@pytest.mark.parametrize("op", PLANNERS)
def test_kernels_compile_to_vector_code(triple, cpu, machine, instruction, op):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        target = binding.Target.from_triple(triple).create_target_machine(cpu=cpu, opt=1)
    except RuntimeError:
        pytest.skip(f"this build of llvmlite cannot compile for {triple}")
    plan = Plan(machine, 2, 2)
    PLANNERS[op](plan)
    (step,) = plan.steps
    module, word = ir.Module(), ir.IntType(64)
    module.triple = triple
    function = ir.Function(module, ir.FunctionType(word, [word] * 4), "task")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(_compile.emit(step.source, builder, function.args))
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    assert instruction in target.emit_assembly(parsed)


def test_an_edit_to_a_building_block_changes_every_key(tmp_path, monkeypatch):
    (tmp_path / "_simd").mkdir()
    monkeypatch.setattr(_cache, "__file__", str(tmp_path / "_cache.py"))
    monkeypatch.setattr(_cache, "_package_digest", _cache._package_digest.__wrapped__)
    keys = set()
    for text in ("one", "two"):
        (tmp_path / "_simd" / "maths.py").write_text(text)
        keys.add(_cache.fingerprint("softmax"))
    assert len(keys) == 2


def test_offsets_are_64_bit(tmp_path):
    # A sparse file, so only the two rows take up room.
    whole = np.memmap(tmp_path / "rows", np.float16, "w+", shape=(2, 2**31 + 8))
    x = np.asarray(whole[:, :8192])
    x[1, 5] = 100
    assert ab.explain(ab.softmax, x) == "softmax on numpy: numba"
    result = ab.softmax(x)
    assert result[1, 5] == 1
    assert (result[0] == 1 / 8192).all()
