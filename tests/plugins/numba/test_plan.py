"""What a planner can ask for, shown on a kernel that exists only here."""

import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("numba")

from arraybridge_numba import _numpy
from arraybridge_numba._job import Int, Job, Memory, Scratch
from arraybridge_numba._ops.products import plan_linear
from arraybridge_numba._plan import Plan
from arraybridge_numba._program import Program
from arraybridge_numba._simd import host, sweep
from plugins.numba.guarded import Guarded, fenced_operand
from plugins.numba.process import linux


class AddJob(Job):
    a: Memory
    b: Memory
    out: Memory
    count: Int


def add(job, task):
    for span in sweep(job.count, job.lanes):
        job.out[span] = job.a[span] + job.b[span]


def planned(operands):
    plan = Plan(host(), 1, len(operands))
    return plan, [_numpy.library.layout(slot, x)[0] for slot, x in enumerate(operands)]


def test_six_operands_and_three_results():
    operands = list(np.arange(60.0).reshape(6, 10))
    plan, layouts = planned(operands)
    for a, b in zip(layouts[:3], layouts[3:], strict=True):
        out = plan.result([10], "float64")
        plan.add(add, AddJob(real="float64", a=a, b=b, out=out, count=10), 1, 0)
    results = Program(plan, _numpy.library.new_team(), _numpy.library).function()(*operands)
    assert isinstance(results, tuple)
    np.testing.assert_array_equal(results, np.add(operands[:3], operands[3:]))


def test_a_repair_has_the_first_plans_memory_and_no_other():
    plan, (x,) = planned([np.ones(4, np.float16)])
    out = plan.result([4], "float16")
    plan.repair = lambda again: None
    assert plan.repairs().results == [out]
    for plan.repair in (lambda p: p.result([4], "float32"), lambda p: p.copy(x, out)):
        with pytest.raises(RuntimeError, match="cannot ask for more"):
            plan.repairs()


def test_a_job_takes_its_declared_fields_only():
    with pytest.raises(TypeError, match="countt"):
        AddJob(real="float32", a=None, b=None, out=None, countt=1)


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize(("m", "k", "n"), [(5, 16, 65), (27, 700, 100)])
def test_weights_that_were_packed_beforehand_are_read_inside_their_buffer(m, k, n, at_end):
    rng = np.random.default_rng(0)
    x, weight = (rng.standard_normal(shape, np.float32) for shape in ((m, k), (k, n)))
    plan, layouts = planned([x, weight])
    plan.frozen = [1]
    plan_linear(plan, *layouts, None)
    (repack,), library = plan.repacks, Guarded(at_end, None)
    out, packed = library.empty(plan.results[0]), np.zeros(repack.target.shape, np.float32)
    repack.fill(weight, packed)
    arrays = fenced_operand(x, at_end), None, out, fenced_operand(packed, at_end)
    Program(plan, None, library).launch(arrays)
    np.testing.assert_allclose(out, x.astype(float) @ weight, atol=1e-4)


def overrun(which):
    """Add eight values where one piece of memory has room for seven."""
    x = fenced_operand(np.ones(7 if which == "operand" else 8), True)
    plan, (a,) = planned([x])
    out = plan.result([7 if which == "result" else 8], "float64")
    b = Scratch("float64", 7 if which == "scratch" else 8)
    plan.add(add, AddJob(real="float64", a=a, b=b, out=out, count=8), 1, 0)
    Program(plan, None, Guarded(True, None)).run(x)


@linux
def test_the_guard_pages_catch_one_value_too_many():
    script = f"""
import os, resource, runpy, signal
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
overrun = runpy.run_path({__file__!r})["overrun"]
overrun("nothing")
for which in ("operand", "result", "scratch"):
    if not (child := os.fork()):
        overrun(which)
        os._exit(0)
    assert os.WTERMSIG(os.waitpid(child, 0)[1]) == signal.SIGSEGV, which
"""
    subprocess.run([sys.executable, "-c", f"import sys; sys.path = {sys.path}{script}"], check=True)
