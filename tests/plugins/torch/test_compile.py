"""torch.compile with no graph break and no second compilation."""

import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import arraybridge as ab
from plugins.torch.calls import LAYERS, ON, OPERATIONS, normal

CALLS = OPERATIONS | LAYERS


def compiled(function, backend="eager", **options):
    torch.compiler.reset()
    counter = CompileCounterWithBackend(backend)
    return torch.compile(function, fullgraph=True, backend=counter, **options), counter


class Block(ab.Module):
    def __init__(self):
        self.embed = ab.Embedding(9, 8, 0, **ON)
        self.norms = [ab.RMSNorm(8, **ON), ab.LayerNorm(8, **ON)]
        self.project = {"in": ab.Linear(8, 8, 1, **ON), "out": ab.Linear(8, 8, 2, **ON)}
        self.head = ab.Linear.from_weights(self.embed.weight, layout="out_in")

    def __call__(self, ids, cache):
        batch, seq = ab.assert_shape(ids, None, None)
        x = self.embed(ids)
        xp = ab.namespace(x, ids)
        heads = xp.reshape(self.project["in"](self.norms[0](x)), (batch, seq, 2, 4))
        q = ab.rope(xp.permute_dims(heads, (0, 2, 1, 3)), cache.positions(x))
        mixed, cache = cache.attend(q, q[:, :1], ab.silu(q[:, 1:]))
        x = x + ab.gelu(self.project["out"](ab.merge_heads(mixed)))
        return ab.log_softmax(self.head(self.norms[1](x))), cache


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_call_compiles_once(dynamic):
    # One graph for all is several times quicker. The test of every size has a dynamic cache.
    calls = {name: call for name, call in CALLS.items() if not (dynamic and name == "KVCache")}
    arguments = {name: [x.clone() for x in call[1:]] for name, call in calls.items()}

    def everything(arguments):
        return {name: calls[name][0](*args) for name, args in arguments.items()}

    fast, counter = compiled(everything, dynamic=dynamic)
    assert_close(fast(arguments), everything(arguments))
    fast(arguments)
    assert counter.frame_count == 1


def test_one_graph_serves_every_decode_step_and_overflow_is_nan():
    model, ids = Block(), torch.tensor([[1, 5, 2, 8, 0, 3], [4, 4, 7, 1, 6, 2]])
    expected, _ = model(ids, ab.KVCache(6))
    _, cache = model(ids[:, :2], ab.KVCache(6))
    step, counter = compiled(model)
    for i in range(2, 6):
        result, cache = step(ids[:, i : i + 1].clone(), cache)
        assert_close(result, expected[:, i : i + 1])
    assert step(ids[:, :1].clone(), cache)[0].isnan().all()
    assert counter.frame_count == 1


def test_one_graph_serves_every_size():
    model = Block()
    fast, counter = compiled(lambda ids: model(ids, ab.KVCache(16))[0], dynamic=True)
    for batch, seq in [(3, 5), (6, 7), (5, 11)]:
        ids = torch.arange(batch * seq).reshape(batch, seq) % 9
        assert_close(fast(ids), model(ids, ab.KVCache(16))[0])
    assert counter.frame_count == 1


def test_gradients_of_a_compiled_model():
    model, ids = Block(), torch.tensor([[1, 5, 2]])
    leaves = [x.requires_grad_() for x in model.project["in"].parameters().values()]

    def loss():
        return model(ids, ab.KVCache(4))[0].sin().sum()

    fast, _ = compiled(loss, "aot_eager")
    assert_close(torch.autograd.grad(fast(), leaves), torch.autograd.grad(loss(), leaves))


def test_lists_whose_values_change():
    def function(ids, weight, table):
        return ab.rms_norm(ab.embedding(ids, table), weight)

    fast, counter = compiled(function, dynamic=True)
    for i in range(4):
        args = ([[i + 4, 3]], [0.5, 2.0], normal(20, 2))
        assert_close(fast(*args), function(*args))
    assert counter.frame_count == 1


def test_a_bad_id_gives_a_row_of_nan():
    fast, _ = compiled(ab.embedding)
    result = fast(torch.tensor([-1, 1, 3]), normal(3, 2))
    assert result.isnan().tolist() == [[True, True], [False, False], [True, True]]


def test_promotion_and_conversion():
    def function(a, b):
        product = ab.to(ab.matmul(a, b), "torch:cpu", dtype="float32")
        return product + a.new_ones(ab.broadcast_shapes(product.shape, (1,)))

    args = normal(2, 3).float(), normal(3, 2)
    assert_close(compiled(function)[0](*args), function(*args))


def test_export_and_tracing_record_no_branch_on_values():
    class Norm(torch.nn.Module):
        def forward(self, x):
            return ab.layer_norm(x)

    near, far = normal(2, 64).float(), normal(2, 64).float() + 1e6
    expected = ab.layer_norm(far.double()).float()
    assert_close(torch.export.export(Norm(), (near,)).module()(far), expected)
    assert_close(torch.fx.experimental.proxy_tensor.make_fx(Norm())(near)(far), expected)


COLD = """
import os, sys, traceback, torch, arraybridge as ab
torch.set_num_threads(1)
torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))  # loads Dynamo once for all
torch._dynamo.config.error_on_recompile = True
@ab.operation
def scaled(x, y=None, *, by=1.0):
    return ab.namespace(x).tanh(ab.silu(x)) * by
for function in [
    lambda x: scaled(x, by=2.0),
    lambda x: ab.matmul(x, x),
    lambda x: ab.softmax(x, where=[True, False]),
    lambda x: ab.namespace(x).sum(x) * ab.assert_shape(x, ..., 2)[0],
    lambda x: ab.Linear.from_weights(x, layout="in_out")(x),
    lambda x: ab.KVCache(3).attend(x[None], x[None], x[None])[0],
    lambda x: ab.to(x, "torch:cpu", dtype="float64"),
]:
    if not os.fork():  # the child has made no call of arraybridge
        fast, x = torch.compile(function, fullgraph=True, backend="eager"), torch.randn(2, 2)
        first = fast(x)
        torch.testing.assert_close([first, fast(x)], [function(x)] * 2)
        os._exit(0)
    if os.wait()[1]:
        sys.exit(1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has imported torch")
def test_as_the_first_call_of_a_process():
    done = subprocess.run([sys.executable, "-c", COLD], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
