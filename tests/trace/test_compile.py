"""A compiled function gives the eager answer, whatever has changed since it was traced."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import arraybridge as ab
from arraybridge._trace.compile import MOST_PROGRAMS
from arraybridge.testing import assert_close

targets = pytest.mark.parametrize("target", ["numpy", "torch:cpu", "jax:cpu"])
mutable = pytest.mark.parametrize("target", ["numpy", "torch:cpu"])
SHIFT, TABLE = 1.0, np.float32([1, 2])


def draw(target, *shape, seed=0):
    return ab.to(np.random.default_rng(seed).standard_normal(shape, "float32"), target)


def counted(function):
    """A compiled function, and the list that grows each time that its Python runs."""
    runs = []

    def counting(*args, **kwargs):
        runs.append(None)
        return function(*args, **kwargs)

    return ab.compile(counting), runs


class Net(ab.Module):
    def __init__(self, target):
        self.embed = ab.Embedding(7, 4, 0, target=target)
        self.norm, self.gain = ab.RMSNorm(4, target=target), draw(target, 4)
        self.head = ab.Linear.from_weights(self.embed.weight, layout="out_in")

    def __call__(self, ids, *, scale=1.0):
        x = self.norm(self.embed(ids)) * (1 + self.gain)
        return {"logits": self.head(ab.namespace(x).tanh(x)) * scale + SHIFT, "width": x.shape[-1]}


@targets
@pytest.mark.parametrize("form", ["model", "method", "closure", "argument", "partial"])
def test_it_is_never_stale(target, form, monkeypatch):
    net, ids = Net(target), ab.to(np.int32([[1, 5, 2]]), target)
    fast = {
        "model": lambda: ab.compile(net),
        "method": lambda: ab.compile(net.__call__),
        "closure": lambda: ab.compile(lambda ids, **more: net(ids, **more)),
        "argument": lambda: partial(ab.compile(Net.__call__), net),
        "partial": lambda: ab.compile(partial(Net.__call__, net)),
    }[form]()

    def agree(ids=ids, **more):
        got, expected = fast(ids, **more), net(ids, **more)
        assert got["width"] == 4
        assert_close(got["logits"], expected["logits"], atol=1e-5)

    agree()
    net.gain += 1  # in place, where the library can
    agree()
    net.norm.weight = draw(target, 4, seed=3)
    agree()
    net.norm.eps = 2.0
    agree()
    monkeypatch.setitem(globals(), "SHIFT", -3.0)
    agree()
    agree(scale=2.0)
    agree(ids[:, :2])


@targets
def test_each_shape_is_traced_once_and_only_so_many_are_kept(target):
    fast, runs = counted(lambda x, y: ab.softmax(x) + y)
    for seed, size in enumerate([2, 3, 2, 3]):
        x = draw(target, size, seed=seed)
        assert_close(fast(x, x * 2), ab.softmax(x) + x * 2)
    assert len(runs) == 2
    if target == "numpy":
        for size in range(4, 40):
            fast(np.ones(size), np.ones(size))
        assert len(fast._programs.entries) == MOST_PROGRAMS


@mutable
def test_one_array_given_twice_is_not_taken_for_two(target):
    fast, (x, y) = ab.compile(lambda a, b: a - 2 * b), draw(target, 2, 3)
    assert_close(fast(x, x), -x)
    assert_close(fast(x, y), x - 2 * y)


def test_arrays_in_globals_and_classes_count_too():
    class Scaled(ab.Module):
        factor = np.float32([1, 1])

        def __call__(self, x):
            return x * (self.factor * 2) + (TABLE + 0)

    fast, plain, x = ab.compile(Scaled()), ab.compile(lambda x: x + TABLE * 2), np.float32([1, 1])
    assert (fast(x).tolist(), plain(x).tolist()) == ([3, 4], [3, 5])
    try:
        Scaled.factor[0], TABLE[1] = 5, 0
        assert (fast(x).tolist(), plain(x).tolist()) == ([11, 2], [3, 1])
    finally:
        TABLE[1] = 2


@mutable
def test_updates_in_place_happen_once_in_each_call(target):
    def bump(x):
        tail = x[1:]
        tail += 1
        total = ab.namespace(x).zeros_like(x)
        total[0] = x[-1]
        return total

    fast, runs = counted(bump)
    x = ab.to(np.float32([0, 0]), target)
    results = [fast(x) for _ in range(3)]
    assert (x.tolist(), [r.tolist() for r in results]) == ([0, 3], [[1, 0], [2, 0], [3, 0]])
    assert len(runs) == 1


def test_a_constant_result_belongs_to_the_caller():
    fast = ab.compile(lambda x: (x + 1, np.zeros(2)))
    fast(np.ones(2))[1][:] = 7
    assert fast(np.ones(2))[1].tolist() == [0, 0]


@mutable
def test_the_librarys_own_functions_and_methods_are_traced(target):
    own = np if target == "numpy" else pytest.importorskip("torch")

    def function(x):
        return own.tanh(x.T).reshape(-1)[x.argmax()] + 2 * x.sum()

    fast, runs = counted(function)
    for seed in range(3):
        assert_close(fast(x := draw(target, 2, 3, seed=seed)), function(x))
    assert len(runs) == 1


def test_what_no_graph_holds_runs_as_it_is():
    class Remembers(ab.Module):
        def __call__(self, x):
            self.last = x + 1
            return np.sqrt(x, out=x)

    model, x = Remembers(), np.float32([16])
    fast = ab.compile(model)
    assert [fast(x).item(), fast(x).item(), model.last.item()] == [4, 2, 5]


@targets
@pytest.mark.parametrize(
    "read",
    [
        lambda x: x if x[0] > 0 else -x,
        lambda x: x * float(x[0]),
        lambda x: x[x > 0],
        lambda x: x * ab.to(x, "numpy")[0].tolist(),
        lambda x: ab.namespace(x).nonzero(x)[0],
        lambda x: ab.namespace(x).arange(ab.namespace(x).argmax(x)),
    ],
)
def test_reading_a_value_is_an_error_that_names_the_line(target, read):
    with pytest.raises(ab.TraceError, match=rf"test_compile\.py:{read.__code__.co_firstlineno}"):
        ab.compile(read)(draw(target, 3))


@mutable
def test_it_raises_where_the_eager_call_would(target):
    fast = ab.compile(Net(target))
    for bad in 7, 1, -1:
        if bad == 1:
            fast(ab.to(np.int64([bad]), target))
            continue
        with pytest.raises(IndexError, match=f"id {bad} is outside"):
            fast(ab.to(np.int64([bad]), target))
    with pytest.raises(ab.ShapeError, match="linear"):
        ab.compile(ab.Linear(3, 2, target=target))(draw(target, 2))


@pytest.mark.parametrize("target", ["python", "dask"])
def test_a_backend_with_no_compiler_runs_the_function(target):
    x = draw(target, 3)
    assert_close(ab.compile(lambda x: ab.softmax(x) * float(x[0]))(x), ab.softmax(x) * float(x[0]))
    assert ab.compile(ab.softmax)([0, 0]) == [0.5, 0.5]


def test_inside_another_compiler_or_a_transformation_it_is_the_function():
    import jax
    import torch

    fast = ab.compile(ab.silu)
    assert_close(ab.compile(lambda x: fast(x) + 1)(np.zeros(2)), [1, 1])
    assert_close(jax.grad(lambda x: fast(x).sum())(draw("jax:cpu", 2) * 0), [0.5, 0.5])
    assert_close(torch.vmap(fast)(torch.zeros(2)), [0, 0])
    assert_close(torch.compile(fast, fullgraph=True, backend="eager")(torch.zeros(2)), [0, 0])


def test_with_gradients_torch_compiles_it(monkeypatch):
    import torch

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))
    layer, x = ab.Linear(2, 1, 0, target="torch:cpu"), torch.tensor([3.0, 4.0])
    fast = ab.compile(layer)
    assert not fast(x).requires_grad
    layer.weight.requires_grad_()
    fast(x).sum().backward()
    assert layer.weight.grad.tolist() == [[3], [4]]


def test_threads_share_one_compiled_model():
    net = Net("numpy")
    fast, batches = ab.compile(net), [np.full((1, 1 + i % 3), i % 7) for i in range(64)]
    with ThreadPoolExecutor(8) as pool:
        for ids, result in zip(batches, pool.map(fast, batches), strict=True):
            assert_close(result["logits"], net(ids)["logits"], atol=1e-5)


@targets
def test_no_argument_is_kept(target):
    fast, x = ab.compile(ab.Linear(2, 2, target=target)), draw(target, 2)
    fast(x)
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None


def test_a_model_that_was_an_argument_is_not_kept():
    fast, layer = ab.compile(lambda layer, x: layer(x)), ab.Linear(2, 2)
    fast(layer, np.ones(2, "float32"))
    alive = weakref.ref(layer.weight)
    del layer
    gc.collect()
    assert alive() is None
    assert fast(ab.Linear(2, 3), np.ones(2, "float32")).shape == (3,)


def test_frozen_weights_belong_to_one_model():
    fast, x = ab.compile(lambda layer, x: layer(x), freeze=True), draw("numpy", 64)
    for seed in 0, 1, 0:
        layer = ab.Linear(64, 64, seed)
        assert_close(fast(layer, x), layer(x), atol=1e-5)


def test_a_graph_names_each_nodes_line_and_layer():
    graphs = []

    class Watcher:
        @ab.hookimpl
        def arraybridge_runner(graph):
            graphs.append(graph)

    with ab.use_plugin(Watcher):
        ab.compile(Net("numpy"))(np.array([1]))
    nodes = {node.name: node for node in graphs[0].nodes}
    assert [nodes[name].layer for name in ("embedding", "rms_norm", "tanh")] == [
        "embed",
        "norm",
        "Net",
    ]
    assert nodes["tanh"].location == f"{__file__}:{Net.__call__.__code__.co_firstlineno + 2}"
    assert nodes["permute_dims"].results[0].base in graphs[0].inputs
