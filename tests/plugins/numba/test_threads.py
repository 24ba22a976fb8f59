"""Living in someone else's program: each script runs in a process of its own."""

import textwrap

import pytest

pytest.importorskip("numba")

from arraybridge_numba._cores import usable_cores
from plugins.numba import process
from plugins.numba.process import linux

two_cores = pytest.mark.skipif(usable_cores() < 2, reason="one core needs no workers")

HELPERS = """
def threads():
    time.sleep(0.1)  # the compiler's thread has then gone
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
    process.run(HELPERS + textwrap.dedent(script), **variables)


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
        q = np.zeros((1, 1 << 20, 16), np.float32)  # minutes of work
        ab.attention(q[:, :4800], q[:, :4800], q[:, :4800])  # compiles the same kernel
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            ab.attention(q, q, q, scale=1.0)
            sys.exit("not interrupted")
        except KeyboardInterrupt:
            assert right()
    """)


@linux
@two_cores
def test_a_call_that_the_parent_prepared_starts_workers_in_the_child():
    run("""
        assert right()
        assert in_a_child(lambda: len(threads()) == 1 and right() and len(threads()) > 1)
    """)


@linux
@two_cores
def test_our_workers_take_over_when_openmp_stalls():
    pytest.importorskip("torch")
    run(
        """
        import torch
        from arraybridge_numba import _schedule, _torch
        torch.set_num_threads(2)
        t = torch.from_numpy(x)
        first = ab.softmax(t)
        state = _torch.library.team._state
        state[_schedule.OPENMP_RESUMES], cores = 0, os.sched_getaffinity(0)
        # On one core, OpenMP's threads wait for each other for a time slice.
        for thread in threads():
            os.sched_setaffinity(int(thread), [min(cores)])
        assert any(ab.softmax(t) is None or state[_schedule.OPENMP_RESUMES] for _ in range(2000))
        os.sched_setaffinity(0, cores)
        state[_schedule.OPENMP_RESUMES] += 10**11  # however slowly this test runs
        assert np.array_equal(ab.softmax(t), first) and state[_schedule.STARTED] == 2
    """,
        GOMP_SPINCOUNT="10000000",
    )
