"""What a compiled function promises when the kernels run it."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("numba")

import arraybridge as ab
from arraybridge._calls.observers import observe
from arraybridge_numba._graph.memory import arenas
from plugins.numba.process import linux, run

targets = pytest.mark.parametrize(
    "target", [t for t in ("numpy", "torch:cpu") if t in ab.targets()]
)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def host(x):
    return ab.to(x, "numpy")


class Block(ab.Module):
    def __init__(self):
        self.table, self.norm = ab.Embedding(11, 64), ab.RMSNorm(64)
        self.q, self.k, self.v, self.gate, self.up = (ab.Linear(64, 64) for _ in range(5))

    def __call__(self, ids):
        x = self.table(ids)
        q, k, v = (ab.split_heads(f(self.norm(x)), 16) for f in (self.q, self.k, self.v))
        x = x + ab.merge_heads(ab.attention(q, k, v, causal=True))
        return x + ab.silu(self.gate(x)) * self.up(x)


def block(target, ids=(1, 2, 3, 4, 5, 10)):
    return ab.to(Block(), target), ab.to(np.array([ids]), target)


@targets
def test_a_model_is_one_launch_and_observers_see_its_operations_and_its_very_result(target):
    model, ids = block(target)
    fast, seen = ab.compile(model), []
    result = fast(ids)
    np.testing.assert_allclose(host(result), host(model(ids)), rtol=1e-5, atol=1e-5)
    with observe(lambda call, proceed: (proceed(), seen.append((call.op, call.kernel)))[0]):
        np.testing.assert_array_equal(host(fast(ids)), host(result))
    eager = ab.profile(model, ids).rows
    assert sorted(seen) == sorted((row.op, "numba") for row in eager for _ in range(row.calls))
    told = ab.explain(fast, ids)
    assert "in 1 launch" in told
    assert "fused: silu, __mul__, __add__" in told


@targets
def test_what_has_no_kernel_is_left_to_the_library_between_launches(target):
    def function(x):
        xp = ab.namespace(x)
        return xp.sort((x * 2)[1:], axis=0)[::2] + 1

    x, fast = ab.to(normal(6, 5), target), ab.compile(function)
    np.testing.assert_array_equal(host(fast(x)), host(function(x)))
    told = ab.explain(fast, x)
    assert "in 2 launches" in told
    assert f"left to the library: sort at {__file__}" in told


@targets
def test_a_bad_id_raises_the_eager_error_and_later_writes_do_not_happen(target):
    def function(ids, table, count):
        rows = ab.embedding(ids + 1, table)
        count += 1
        return rows

    fast = ab.compile(function)
    good, bad, table, count = ab.to(
        [np.array([0]), np.array([2]), normal(3, 4), np.zeros(1)], target
    )
    fast(good, table, count)
    with pytest.raises(IndexError, match="id 3 is outside the table"):
        fast(bad, table, count)
    assert count[0] == 1


def test_only_the_call_that_raised_its_flag_is_repaired():
    def function(q, k, v, w, mask):
        return ab.attention(q, k, v, mask=mask) * 2, ab.attention(q, k, w, mask=mask)

    q, k, v, w = (normal(8, 20, 64, seed=seed) for seed in range(4))
    v[:, -1], mask = np.nan, np.arange(20) < 19
    got, expected = ab.compile(function)(q, k, v, w, mask), function(q, k, v, w, mask)
    assert np.isfinite(got).all()
    np.testing.assert_array_equal(got, expected)


def test_a_strangers_kernel_keeps_its_calls():
    hook = ab.hookimpl(lambda backend: {"silu": lambda x: x * 0 + 7} if backend == "numpy" else {})
    fast = ab.compile(lambda x: ab.silu(x - 1) + 1)
    assert fast(np.ones(2)).tolist() == [1, 1]
    with ab.use_plugin(SimpleNamespace(arraybridge_kernels=hook), "acme"):
        assert fast(np.ones(2)).tolist() == [8, 8]


def test_a_library_result_that_lies_differently_from_call_to_call_is_read_rightly():
    @ab.operation
    def fickle(x):
        return x.copy("F" if x[0, 0] > 0 else "C")

    fast, x = ab.compile(lambda x: fickle(x).reshape(-1) + 1), np.arange(6.0).reshape(2, 3)
    for shift in (0, 1):
        np.testing.assert_array_equal(fast(x + shift), x.ravel() + shift + 1)


def test_numpys_own_errors_for_a_read_only_input_and_for_overflow_are_raised():
    def function(x):
        x *= 1e30
        return x

    fast, x = ab.compile(function), np.full(3, 1e20, np.float32)
    fast(np.ones(3, np.float32))
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        fast(x.copy())
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fast(x)


def test_autograd_hears_of_a_write_to_a_tensor_that_it_saved():
    torch = pytest.importorskip("torch")

    def function(x):
        x *= 2

    fast, x = ab.compile(function), torch.ones(3)
    fast(x)
    loss = (torch.ones(3, requires_grad=True) * x).sum()
    fast(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_memory_is_reused_along_a_chain():
    def function(x):
        for _ in range(40):
            x = ab.softmax(x)
        return x

    fast, x = ab.compile(function), normal(256, 1024)
    fast(x)
    arenas().borrow(0)  # as another caller might, so that this call makes its own
    tracemalloc.start()
    fast(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 2 * x.nbytes < peak < 4 * x.nbytes


def test_threads_share_a_compiled_function_and_keep_their_results():
    model, _ = block("numpy")
    fast, every = ab.compile(model), np.random.default_rng(0).integers(0, 11, (64, 1, 6))
    expected = [fast(ids).copy() for ids in every]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(fast, every)), expected)


@linux
def test_ctrl_c_stops_a_long_launch_and_a_forked_child_can_call_too():
    run("""
        def function(q):
            for _ in range(50):
                q = ab.attention(q, q, q)
            return q

        fast, small = ab.compile(function), np.ones((1, 480, 16), np.float32)
        assert np.allclose(fast(small), 1)
        assert in_a_child(lambda: np.allclose(fast(small), 1))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 1)
        try:
            fast(np.zeros((1, 1 << 17, 16), np.float32))  # minutes of work
            sys.exit("not interrupted")
        except KeyboardInterrupt:
            assert np.allclose(fast(small), 1)
    """)


@targets
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_batch_norm_fuses_with_its_neighbours_and_keeps_its_bits(target, dtype):
    def function(x, *statistics):
        return ab.relu(ab.batch_norm(x, *statistics) + x)

    arrays = [normal(2, 5, 9, 9), *[abs(normal(5, seed=seed)) for seed in range(4)]]
    arrays, fast = [ab.to(x.astype(dtype), target) for x in arrays], ab.compile(function)
    np.testing.assert_array_equal(host(fast(*arrays)), host(function(*arrays)))
    assert "fused: batch_norm, __add__, relu" in ab.explain(fast, *arrays)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "order", "dtype"),
    [(5, 17, 65, "C", np.float32), (41, 700, 130, "F", np.float32), (12, 64, 96, "F", np.float16)],
)
def test_only_frozen_weights_are_repacked(rows, inputs, outputs, order, dtype):
    weight, x = normal(inputs, outputs, dtype=dtype).copy(order), normal(rows, inputs, seed=1)
    layer, expected = ab.Linear.from_weights(weight, layout="in_out"), x @ weight.astype(float)
    plain, frozen = ab.compile(layer), ab.compile(layer, freeze=True)
    for fast in (plain, frozen):
        np.testing.assert_allclose(fast(x), expected, atol=1e-4)
    layer.weight[...] *= 2
    np.testing.assert_allclose(frozen(x), expected, atol=1e-4)
    for fast in (plain, ab.compile(layer, freeze=True)):
        np.testing.assert_allclose(fast(x), 2 * expected, atol=2e-4)


def test_an_array_of_another_form_is_not_taken_for_the_last_one():
    fast, x = ab.compile(lambda x: x + 1), np.arange(6, dtype=np.int32).reshape(2, 3)
    changed = [x.copy() for _ in range(4)]
    changed[0].shape, changed[1].shape, changed[2].dtype = (3, 2), (6,), np.float32
    for other in (*changed, np.asfortranarray(x), x[:1]):
        fast(x)
        np.testing.assert_array_equal(fast(other), other + 1, strict=True)


@pytest.mark.parametrize(
    "x",
    [
        np.arange(3) * 1j,
        np.array(["a", "b"]),
        np.arange(3).astype("m8[s]"),
        np.ones((0, 3)),
        np.ones(()),
    ],
    ids=["complex", "text", "time", "empty", "no axes"],
)
def test_unusual_arrays_give_the_eager_answer(x):
    def function(x):
        xp = ab.namespace(x)
        return xp.stack([x + x, xp.zeros_like(x + x)]), x + x

    for got, expected in zip(ab.compile(function)(x), function(x), strict=True):
        assert type(got) is type(expected)
        np.testing.assert_array_equal(got, expected, strict=True)


def test_a_tensor_that_is_negated_lazily_is_not_read_as_it_lies():
    torch = pytest.importorskip("torch")
    z = torch.tensor([1 + 2j])
    assert ab.compile(lambda x: x + 1)(z.conj().imag).tolist() == [-1]
    assert ab.compile(lambda z: z.conj().imag + 1)(z).tolist() == [-1]


def test_the_checking_tools_judge_a_compiled_model():
    model, ids = block("numpy")
    report = ab.crosscheck(ab.compile(model, freeze=True), ids, targets=["numpy"])
    assert report.ok, report


def test_a_tensor_or_a_mode_of_another_kind_is_not_taken_for_the_last_one():
    torch = pytest.importorskip("torch")
    fast = ab.compile(lambda x, w: ab.matmul(x, w) + 1)
    x, w = torch.ones(2, 2), torch.arange(4.0).reshape(2, 2)
    for other in (w.T, w[:, :1], torch._neg_view(w), torch._efficientzerotensor(2, 2)):
        fast(x, w)
        assert torch.equal(fast(x, other), x @ other + 1)
    fast(x, w)
    with torch.autocast("cpu"):
        assert fast(x, w).dtype == torch.bfloat16
    w.data = torch.ones(2, 3)
    assert fast(x, w).shape == (2, 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_fused_chain_has_the_bits_of_its_steps_taken_one_at_a_time(dtype):
    def function(x):
        xp = ab.namespace(x)
        return ab.sigmoid(ab.gelu(xp.exp(x)) * x + 0.1) * ab.silu(ab.gelu(x * 0.3) - xp.tanh(x))

    fast, x = ab.compile(function), normal(9999, dtype=dtype)
    np.testing.assert_array_equal(fast(x), ab.profile(fast, x).result)
    np.testing.assert_allclose(fast(x), function(x), atol=8 * np.finfo(dtype).eps)


@targets
def test_rows_by_index_join_the_launch_and_the_library_judges_unusual_indices(target):
    def function(table, ids):
        return ab.namespace(table).take(table * 2, ids, axis=0) + table[ids - 1]

    fast, table = ab.compile(function), ab.to(normal(4, 3), target)
    for ids in ab.to([np.array([3, 1]), np.array([0, -2])], target):
        np.testing.assert_array_equal(host(fast(table, ids)), host(function(table, ids)))
    assert "left to the library" not in ab.explain(fast, table, ids)
    with pytest.raises(IndexError):
        fast(table, ids + 4)
