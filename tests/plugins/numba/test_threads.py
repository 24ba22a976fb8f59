"""Living in someone else's program: each script runs in a process of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

pytest.importorskip("numba")

from arraybridge_numba._team import usable_cores

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, forks or sets affinity")
two_cores = pytest.mark.skipif(usable_cores() < 2, reason="one core needs no workers")

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import arraybridge as ab

x = np.random.default_rng(0).standard_normal((400, 1000), np.float32)
expected = np.exp(x) / np.exp(x).sum(-1, keepdims=True)

def right():
    return np.allclose(ab.softmax(x), expected, rtol=1e-5, atol=0)

def threads():
    return set(os.listdir("/proc/self/task"))

def wakings(thread):
    lines = open(f"/proc/self/task/{thread}/status").read().splitlines()
    return [line for line in lines if "ctxt_switches" in line]

def asleep(thread):
    for _ in range(200):
        before = wakings(thread)
        time.sleep(0.05)
        state = open(f"/proc/self/task/{thread}/stat").read().rsplit(")")[-1].split()[0]
        if state == "S" and wakings(thread) == before:
            return True
    return False
"""


def run(script, **variables):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()


def test_small_arrays_never_import_numba():
    run("""
        a = np.ones((2, 4, 16), np.float32)
        for op in (ab.softmax, ab.log_softmax, ab.layer_norm, ab.rms_norm, ab.gelu, ab.silu):
            op(a)
        ab.rope(a, np.arange(4)), ab.attention(a, a, a), ab.matmul(a, a.mT)
        ab.quantize(ab.Linear(16, 64, 0))(a), ab.Linear(16, 64, 0)(a)
        assert "numba" not in sys.modules and "llvmlite" not in sys.modules
    """)


def test_without_numba_the_library_takes_over():
    run("""
        sys.modules["numba"] = None
        assert right() and ab.explain(ab.softmax, x) == "softmax on numpy: numpy"
    """)


def test_sixteen_threads_from_a_cold_start_and_an_exit_in_mid_call():
    run("""
        results, gate = [], threading.Barrier(16)
        def calls():
            gate.wait()
            results.append(all(right() for _ in range(10)))
        callers = [threading.Thread(target=calls) for _ in range(16)]
        [caller.start() for caller in callers], [caller.join() for caller in callers]
        assert results == [True] * 16 and "numba" in ab.explain(ab.softmax, x)
        def forever():
            while True:
                ab.softmax(x)
        threading.Thread(target=forever, daemon=True).start()
        time.sleep(0.05)
    """)


@linux
def test_a_fork_while_another_thread_compiles_or_computes():
    run("""
        stop = threading.Event()
        def calls():
            while not stop.is_set():
                ab.softmax(x)
        ab.softmax(x[:1, :9])
        caller = threading.Thread(target=calls)
        caller.start()
        for pause in (0.05, 0.2, 0.01):
            time.sleep(pause)
            if not (child := os.fork()):
                signal.alarm(100)
                os._exit(0 if right() else 1)
            status = os.waitpid(child, 0)[1]
            if status:
                break
        stop.set(), caller.join()
        assert status == 0 and right()
    """)


@linux
@two_cores
def test_workers_sleep_when_idle_and_stay_asleep_under_a_limit():
    run("""
        from threadpoolctl import threadpool_limits
        before = threads()
        assert right()
        workers = threads() - before
        assert workers and all(map(asleep, workers))
        counts = [wakings(worker) for worker in workers]
        with threadpool_limits(1):
            assert right()
        assert all(map(asleep, workers)) and counts == [wakings(worker) for worker in workers]
        assert right()
        assert all(map(asleep, workers)) and counts != [wakings(worker) for worker in workers]
    """)


@linux
def test_ctrl_c_stops_a_long_kernel_and_leaves_the_threads_usable():
    run("""
        from arraybridge_numba._numpy import library
        q = np.zeros((1, 1 << 20, 16), np.float32)  # minutes of work
        operands = [(q.shape, q.strides, q.dtype)] * 3
        program = library.program(("attention", (False, 1.0), *operands, None))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            ab.attention(q, q, q, scale=1.0)
            sys.exit("not interrupted")
        except KeyboardInterrupt:
            assert len(program.plan.addresses) > 100 and right()
    """)


def test_nowhere_to_cache():
    # This locator serves only notebooks, so Numba finds none, as when no folder is writable.
    run("assert right()", NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator")


@pytest.mark.parametrize("name", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_variables_limit_the_threads(name, monkeypatch):
    monkeypatch.delenv(name, raising=False)
    unlimited = usable_cores()
    for text, cores in [("1", 1), ("1,4", 1), ("0", unlimited), ("many", unlimited)]:
        monkeypatch.setenv(name, text)
        assert usable_cores() == cores


def test_affinity_and_a_container_quota_limit_the_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    for text, cores in [("max 100000", 6), ("250000 100000", 3)]:
        (tmp_path / "cpu.max").write_text(text)
        assert usable_cores(tmp_path / "cpu.max") == cores
