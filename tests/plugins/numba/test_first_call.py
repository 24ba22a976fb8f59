"""Whatever happens while Numba is imported or compiles, calls give their results."""

import pytest

pytest.importorskip("numba")

from plugins.numba.process import linux, run

NOTICE = "going on without the CPU kernels"
FALLS_BACK = "assert right() and not on_the_kernels() and ab.silu(x).shape == x.shape"


def test_small_arrays_never_import_numba():
    run("""
        a = np.ones((2, 4, 16), np.float32)
        for op in (ab.softmax, ab.log_softmax, ab.layer_norm, ab.rms_norm, ab.gelu, ab.silu):
            op(a)
        ab.rope(a, np.arange(4)), ab.attention(a, a, a), ab.matmul(a, a.mT)
        ab.quantize(ab.Linear(16, 64, 0))(a), ab.Linear(16, 64, 0)(a)
        assert "numba" not in sys.modules and "llvmlite" not in sys.modules
    """)


def test_without_numba_the_library_takes_over_in_silence():
    assert run(f"sys.modules['numba'] = None; {FALLS_BACK}") == ""


@pytest.mark.parametrize("module", ["llvmlite", "numba.core.compiler"])
def test_a_broken_numba_is_reported_once(module):
    said = run(f"sys.modules['{module}'] = None; {FALLS_BACK}", PYTHONWARNINGS="error::UserWarning")
    assert said.count(NOTICE) == 1
    assert module in said


def test_numba_with_its_compiler_turned_off():
    said = run(FALLS_BACK, NUMBA_DISABLE_JIT="1")
    assert said.count(NOTICE) == 1
    assert "NUMBA_DISABLE_JIT" in said


def test_a_repair_that_cannot_be_compiled_is_left_to_the_library():
    said = run("""
        q, v = np.ones((8, 1, 64), np.float32), np.ones((8, 2, 64), np.float32)
        mask = np.array([True, False])
        assert "numba" in ab.explain(ab.attention, q, v, v, mask=mask)
        sys.modules["arraybridge_numba._compile"].cfunc = None
        v[:, 1] = np.nan
        assert (ab.attention(q, v, v, mask=mask) == 1).all()
    """)
    assert said.count(NOTICE) == 1


@linux
@pytest.mark.parametrize("module", ["numba.core.compiler", "numba.cpython.numbers"])
def test_after_ctrl_c_in_the_first_call_the_kernels_work(module):
    said = run(f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        main = threading.get_ident()
        on_import("{module}", lambda: (signal.pthread_kill(main, signal.SIGINT), time.sleep(0.1)))
        try:
            ab.softmax(x)
            sys.exit("not interrupted")
        except KeyboardInterrupt:
            assert right() and on_the_kernels()
    """)
    assert said == ""


@linux
def test_a_fork_waits_for_an_import_that_needs_the_lock_of_logging():
    run("""
        importing, forking = threading.Event(), threading.Event()
        def log():
            import logging
            os.register_at_fork(before=forking.set)
            importing.set(), forking.wait(), time.sleep(0.1)
            logging.getLogger("any")
        ab.softmax(x[:1, :9])
        sys.modules["arraybridge_numba._compiler_thread"]._FORK_PATIENCE = 100  # for a busy machine
        on_import("numba.core.compiler", log)
        threading.Thread(target=right).start()
        importing.wait()
        assert in_a_child(lambda: right() and on_the_kernels()) and right()
    """)


@linux
def test_a_fork_that_holds_a_lock_which_the_import_needs():
    said = run("""
        importing, lock = threading.Event(), threading.Lock()
        ab.softmax(x[:1, :9])
        sys.modules["arraybridge_numba._compiler_thread"]._FORK_PATIENCE = 0.1
        on_import("numba.core.compiler", lambda: (importing.set(), lock.acquire()))
        with lock:
            threading.Thread(target=right).start()
            importing.wait()
            assert in_a_child(right)
        assert right() and on_the_kernels()
    """)
    assert said.count(NOTICE) == 1


def test_nowhere_to_cache():
    # This locator serves only notebooks, so Numba finds none, as when no folder is writable.
    run("assert right() and on_the_kernels()", NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator")


def test_damaged_cache_files_are_compiled_again(tmp_path):
    def start():
        assert run("assert right() and on_the_kernels()", NUMBA_CACHE_DIR=str(tmp_path)) == ""
        return {file: (file.stat().st_ino, file.read_bytes()) for file in tmp_path.rglob("*.nb?")}

    def zeroed(content):
        third = len(content) // 3
        return content[:third] + bytes(third) + content[2 * third :]

    files = start()
    for suffix in (".nbc", ".nbi"):
        damages = [zeroed, lambda content: b"", lambda content: content[: len(content) // 2]]
        for file, damage in zip([f for f in files if f.suffix == suffix], damages, strict=True):
            file.write_bytes(damage(file.read_bytes()))
        healed = start()
    assert start() == healed  # nothing was compiled this time
