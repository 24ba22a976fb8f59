import json
import os
from types import SimpleNamespace

import numpy as np
import pytest

import arraybridge as ab


def kernels(**table):
    @ab.hookimpl
    def arraybridge_kernels(backend):
        return table if backend == "numpy" else {}

    return ab.use_plugin(SimpleNamespace(arraybridge_kernels=arraybridge_kernels), "acme")


def install(folder, name, source):
    (folder / f"{name}.py").write_text(source)
    info = folder / f"{name}-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[arraybridge]\n{name} = {name}\n")
    return os.environ | {"PYTHONPATH": str(folder)}


def test_a_strangers_kernel_goes_first_also_for_tiny_products():
    x = np.eye(2)
    with kernels(matmul=lambda a, b: a + 7):
        assert ab.matmul(x, x)[0, 0] == 8
        assert ab.explain(ab.matmul, x, x) == "matmul on numpy: acme"
    assert ab.matmul(x, x)[0, 0] == 1


def test_a_kernel_may_decline():
    with kernels(silu=lambda x: NotImplemented):
        assert ab.explain(ab.silu, np.ones(2)) == "silu on numpy: numpy"


def test_a_kernels_exception_propagates():
    with kernels(silu=lambda x: 1 / 0), pytest.raises(ZeroDivisionError):
        ab.silu(np.ones(2))


def test_a_linear_kernel_sees_one_dtype_unless_it_asks_for_narrow_weights():
    seen = []

    def linear(x, weight, bias):
        seen.append(weight.dtype)
        return NotImplemented

    for _ in range(2):
        with kernels(linear=linear):
            ab.linear(np.ones(2, "float32"), np.ones((2, 2), "float16"))
        linear.narrow_weights = {"numpy"}
    assert seen == ["float32", "float16"]


@pytest.mark.parametrize(
    "source",
    [
        "raise RuntimeError('no licence')",
        "import arraybridge as ab\n@ab.hookimpl\n"
        "def arraybridge_backends(): raise RuntimeError('no licence')",
    ],
)
def test_a_broken_plugin_is_named_and_harms_no_other(python, tmp_path, source):
    env = install(tmp_path, "acme", source) | {
        "ARRAYBRIDGE_DISABLE": "torch, jax,mlx,dask,cupy,numba"
    }
    done = python("from arraybridge._cli import main; main(['targets', '--json'])", env=env)
    listing = json.loads(done.stdout)
    assert [row["target"] for row in listing["targets"]] == ["python", "numpy"]
    assert "RuntimeError: no licence" in listing["absent"]["acme"]
    assert "ARRAYBRIDGE_DISABLE" in listing["absent"]["torch"]
    assert "'acme' is broken" in done.stderr


def test_a_missing_library_gives_the_command_that_installs_it():
    @ab.hookimpl
    def arraybridge_backends():
        return [ab.BackendSpec("gone", "gone", lambda: __import__("gone"), extra="gone")]

    plugin = SimpleNamespace(arraybridge_backends=arraybridge_backends)
    hint = r"not installed.*pip install.*\[gone\]"
    with ab.use_plugin(plugin, "gone"), pytest.raises(ab.TargetError, match=hint):
        ab.to([1.0], "gone")


def test_small_arrays_import_nothing_heavy(python):
    python("""
        import sys
        import numpy as np
        import arraybridge as ab

        ab.softmax(ab.layer_norm(ab.Linear(8, 8)(np.ones((2, 8), "float32"))))
        ab.softmax([1, 2])
        heavy = {"torch", "jax", "dask", "cupy", "numba", "ml_dtypes", "rich", "safetensors"}
        assert not heavy & set(sys.modules), heavy & set(sys.modules)
    """)


def test_sixteen_threads_make_the_first_call(python):
    python("""
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        import arraybridge as ab

        sys.setswitchinterval(1e-6)
        gate = threading.Barrier(16)

        def first(i):
            gate.wait()
            return float(ab.softmax(np.zeros(4) if i % 2 else [0, 0, 0, 0])[0])

        assert list(ThreadPoolExecutor(16).map(first, range(16))) == [0.25] * 16
    """)


def plugin(name, answer, **options):
    hook = ab.hookimpl(**options)(answer)
    return ab.use_plugin(SimpleNamespace(arraybridge_kernels=hook), name)


def test_pluggys_order_decides_which_kernel_goes_first():
    def offer():
        return lambda: {"silu": lambda x: x}

    with plugin("first", offer(), tryfirst=True), plugin("later", offer()):
        assert ab.explain(ab.silu, np.ones(2)) == "silu on numpy: first"
    with plugin("plain", offer()), plugin("last", offer(), trylast=True):
        assert ab.explain(ab.silu, np.ones(2)) == "silu on numpy: plain"


def test_a_wrapper_can_remove_and_add_kernels():
    def wrapper():
        tables = yield
        kept = [{op: k for op, k in table.items() if op != "silu"} for table in tables]
        return [{"gelu": lambda x: x}, *kept]

    with plugin("filter", wrapper, wrapper=True):
        lines = ab.explain(lambda x: ab.softmax(ab.gelu(ab.silu(x))), np.ones(2)).splitlines()
    assert [line.split(": ")[1] for line in lines] == ["portable", "filter", "numpy"]


def test_a_wrapper_that_raises_harms_no_other_plugin(caplog):
    def wrapper():
        yield
        raise RuntimeError("no licence")

    with plugin("acme", wrapper, wrapper=True):
        assert ab.explain(ab.silu, np.ones(2)) == "silu on numpy: numpy"
    assert "'acme' is broken: RuntimeError: no licence" in caplog.text


@pytest.mark.parametrize("failing", [None, "gpu"])
def test_a_backend_that_cannot_say_its_dtypes_is_not_a_target(failing, caplog):
    class Faulty(ab.Backend):
        def devices(self):
            return {"": "gpu"}

        def dtypes(self, device):
            return {"float32": 1 / (device != failing)}

    hook = ab.hookimpl(lambda: [ab.BackendSpec("acme", "math", lambda: Faulty(np, []))])
    with ab.use_plugin(SimpleNamespace(arraybridge_backends=hook), "acme"):
        assert "numpy" in ab.targets()
        assert "acme" not in ab.targets()
    assert "'acme' is broken: ZeroDivisionError" in caplog.text


def test_a_plugin_from_the_first_guide_still_runs():
    class Array(np.ndarray): ...

    class Old(ab.Backend):
        warns, one_device, compiles = False, True, True
        describe = staticmethod(lambda a, b, c, d: (a.shape, a.dtype))

        def compile(self, op, body):
            return lambda *args, **kwargs: body(*args, **kwargs) + 1

    def silu(t):
        return t + 5

    vars(silu).update(thresholds=(8,), targets={"old"}, prepare=lambda t: lambda a, b, c, d: a + 5)
    hooks = SimpleNamespace(
        arraybridge_backends=ab.hookimpl(
            lambda: [ab.BackendSpec("old", "numpy", lambda: Old(np, [Array]))]
        ),
        arraybridge_kernels=ab.hookimpl(lambda: {"silu": silu}),
    )
    with ab.use_plugin(hooks, "old"):
        x = np.zeros(1).view(Array)
        assert [ab.silu(x)[0], ab.silu(x)[0], ab.softmax(x)[0]] == [5, 5, 2]


def test_an_array_that_has_only_dlpack_and_lies_on_a_gpu_can_be_read():
    class OnGPU:
        shape, dtype = (2,), np.dtype("float32")

        def __array_namespace__(self):
            return np

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, *, dl_device=None, **options):
            if dl_device != (1, 0):
                raise BufferError("the values are on a GPU")
            return np.float32([1, 2]).__dlpack__(**options)

    assert ab.to(OnGPU(), "numpy").tolist() == [1, 2]


def test_a_fork_waits_for_a_plugin_that_is_loading(python):
    python("""
        import os, threading, time, types
        import numpy as np
        import arraybridge as ab

        loading, done = threading.Event(), []

        def slow():
            loading.set()
            time.sleep(0.2)
            done.append(True)

        with ab.use_plugin(types.SimpleNamespace(arraybridge_kernels=ab.hookimpl(slow)), "slow"):
            threading.Thread(target=ab.silu, args=(np.ones(1),)).start()
            loading.wait()
            if hasattr(os, "fork") and not os.fork():
                os._exit(not (done and ab.silu(np.zeros(1)) == 0))
            assert not hasattr(os, "fork") or os.wait()[1] == 0
    """)
