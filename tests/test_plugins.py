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
    env = install(tmp_path, "acme", source) | {"ARRAYBRIDGE_DISABLE": "torch, jax,dask,cupy,numba"}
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
