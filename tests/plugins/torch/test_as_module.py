"""as_module, against the same model written in plain torch."""

import copy
import pickle
import subprocess
import sys
from collections import OrderedDict, deque, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import arraybridge as ab
from arraybridge_torch import as_module, from_module

torch = pytest.importorskip("torch")
F, close = torch.nn.functional, torch.testing.assert_close

IDS = torch.tensor([[1, 2, 4], [0, 3, 3]])


class Model(ab.Module):
    __state__ = ("shift",)

    def __init__(self, seed=0):
        rng = np.random.default_rng(seed)
        self.embed = ab.Embedding(5, 4, rng)
        self.layers = [ab.Linear(4, 4, rng), ab.LoRA(ab.Linear(4, 4, rng, bias=False), 2, rng)]
        self.again = {"first": self.layers[0]}
        self.head = ab.Linear.from_weights(self.embed.weight, layout="out_in")
        self.shift, self.gain = np.full(4, 1 / 3, np.float32), 2.0

    def hidden(self, ids):
        x = self.embed(ids)
        x = x + ab.namespace(x).astype(self.shift, x.dtype)
        for layer in self.layers:
            x = ab.silu(layer(x))
        return self.again["first"](x)

    def __call__(self, ids):
        return self.gain * self.head(self.hidden(ids))


def plain(w, ids=IDS):
    def first(x):
        return x @ w["layers.0.weight"] + w["layers.0.bias"]

    x = F.silu(first(w["embed.weight"][ids] + w["shift"]))
    x = F.silu(x @ (w["layers.1.base.weight"] + w["layers.1.down"] @ w["layers.1.up"]))
    return 2 * first(x) @ w["embed.weight"].T


def weights(seed=0):
    return ab.to(Model(seed), "torch:cpu").parameters()


def train(run, parameters, ids=IDS):
    optimizer = torch.optim.AdamW(parameters, lr=0.05, fused=True)
    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(run(ids).flatten(0, 1), ids.flatten()).backward()
        optimizer.step()


def trained():
    w = weights()
    train(lambda ids: plain(w, ids), [x.requires_grad_() for n, x in w.items() if n != "shift"])
    return w


def test_names_are_the_models_and_state_is_a_buffer():
    module = as_module(Model())
    assert {*module.state_dict()} == {*Model().parameters()}
    assert {*dict(module.named_parameters())} == {*Model().parameters(trainable=True)}
    assert [*dict(module.named_buffers())] == ["shift"]
    assert module.get_submodule("layers.1.base") is module.layers[-1].base
    assert module.again["first"] is module.layers[0]
    close(module.head.weight, module.embed.weight.T)
    close(2 * module.head(module.hidden(IDS)), plain(weights()))
    assert "(1): LoRA(" in repr(module)


def test_it_trains_inside_another_module_and_gives_the_model_back():
    model = ab.to(Model(), "torch:cpu")
    outer = torch.nn.Sequential(as_module(model))
    train(outer, outer.parameters())
    back = from_module(outer[0])
    assert type(back) is Model
    assert type(back.head) is ab.Linear
    for each in back, model:
        close(each.parameters(), trained())
        assert not any(x.requires_grad for x in each.parameters().values())
    close(torch.asarray(ab.to(back, "numpy")(IDS.numpy())), plain(trained()).detach())


@pytest.mark.parametrize("assign", [False, True])
def test_loading_keeps_the_tie(assign):
    module = as_module(Model())
    module = module.to("meta") if assign else module
    module.load_state_dict(weights(1), assign=assign)
    close(module(IDS), plain(weights(1)))


@pytest.mark.parametrize("quantized", [False, True])
def test_conversions_do_not_narrow_state(quantized):
    model = ab.to(ab.quantize(Model()) if quantized else Model(), "torch:cpu")
    module = as_module(model)
    state = {name: x.clone() for name, x in module.named_buffers()}
    assert ("embed.codes" in state) == quantized
    close(module.double()(IDS), ab.to(model, "torch:cpu", dtype="float64")(IDS))
    close(module.half()(IDS), ab.to(model, "torch:cpu", dtype="float16")(IDS), atol=0, rtol=0)
    close(dict(module.named_buffers()), state, atol=0, rtol=0)


def test_hooks_see_and_change_every_call():
    module, seen = as_module(Model()), []
    module.layers[0].register_forward_hook(lambda layer, args, y: seen.append(layer))
    module.layers[1].base.register_full_backward_hook(lambda *_: seen.append("backward"))
    handle = module.head.register_forward_pre_hook(lambda layer, args: args[0] * 3)
    (y := module(IDS)).sum().backward()
    close(y, 3 * plain(weights()))
    assert seen == [module.layers[0], module.layers[0], "backward"]
    handle.remove()
    close(module(IDS), plain(weights()))


def test_torchs_tools_may_replace_weights_layers_and_settings():
    from torch.nn.utils import parametrize, prune

    module, w = as_module(Model()), weights()
    prune.l1_unstructured(module.layers[0], "weight", 0.5)
    parametrize.register_parametrization(module.embed, "weight", torch.nn.Tanh())
    module.layers[1].base, module.gain = torch.nn.Identity(), 4.0
    w["layers.0.weight"] *= module.layers[0].weight_mask
    w |= {"embed.weight": w["embed.weight"].tanh(), "layers.1.base.weight": torch.eye(4)}
    close(module(IDS), 2 * plain(w))
    with pytest.raises(TypeError, match="base was replaced by a Identity"):
        from_module(module)
    with pytest.raises(TypeError, match="assign as_module"):
        module.head = ab.Linear(4, 5)


def test_autocast_and_functional_call():
    module = as_module(Model())
    with torch.autocast("cpu"):
        assert module(IDS).dtype == torch.bfloat16
    got = torch.func.grad(lambda w: torch.func.functional_call(module, w, IDS).sum())(weights(1))
    close(got, torch.func.grad(lambda w: plain(w).sum())(weights(1)))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_alone(clone):
    module = as_module(Model())
    other = clone(module)
    train(other, other.parameters())
    close(other(IDS), plain(trained()))
    close(module(IDS), plain(weights()))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    exported = torch.export.export(as_module(Model()), (IDS,), strict=strict)
    assert {*exported.state_dict} == {*weights()}
    assert not exported.constants
    close(exported.module()(IDS.flip(0)), plain(weights(), IDS.flip(0)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_one_compiled_graph_serves_every_step():
    module, graphs = as_module(Model()), []
    module.head.register_forward_hook(lambda layer, args, y: y + 0)
    fast = torch.compile(module, backend=lambda g, _: graphs.append(g) or g, fullgraph=True)
    train(fast, module.parameters())
    close(module.state_dict(), trained())
    assert len(graphs) == 1


@dataclass(frozen=True, slots=True)
class Record:
    layer: ab.Module


class Odd(ab.Module):
    __state__ = ("total",)

    def __init__(self):
        new = (ab.Linear(2, 2, seed, bias=False, target="torch:cpu") for seed in range(5))
        self.pair = namedtuple("Pair", "layer scale")(next(new), 3)
        self.queue, self.table = deque([next(new)], 1), OrderedDict({7: next(new)})
        self.record, self.space = Record(next(new)), SimpleNamespace(layer=next(new), top=self)
        self.method, self.total, self.calls = self.pair.layer.__call__, torch.zeros(2), 0
        self.training = True

    def __call__(self, x):
        x = self.table[7](self.queue[0](self.method(x))) * self.space.top.pair.scale
        x = self.space.layer(self.record.layer(x)) * self.queue.maxlen
        if self.training:
            self.total, self.calls = self.total + x.detach(), self.calls + 1
        return x


def test_every_kind_of_holder_and_what_a_call_assigns():
    module, x = as_module(Odd()), torch.ones(2)
    assert {*module.state_dict()} == {*Odd().parameters()}
    for each in module, module, module:
        close(each(x), Odd()(x))
    module.eval()(x)
    close(module.state_dict()["total"], 3 * Odd()(x))
    assert (module.calls, module.training) == (3, False)


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="not Linear"):
        as_module(torch.nn.Linear(2, 2))
    (model := Model()).apply = ab.RMSNorm(2)
    with pytest.raises(ValueError, match="no member called 'apply'"):
        as_module(model)


def test_importing_the_plugin_does_not_import_torch():
    program = "import sys; from arraybridge_torch import as_module; exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
def test_two_processes_train_like_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = [subprocess.Popen([sys.executable, __file__, tmp_path, rank]) for rank in "01"]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for rank in "01":
        close(torch.load(tmp_path / rank), trained())


if __name__ == "__main__":
    folder, rank = sys.argv[1], int(sys.argv[2])
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    parallel = torch.nn.parallel.DistributedDataParallel(as_module(Model(seed=rank)))
    train(parallel, parallel.parameters(), IDS[rank : rank + 1])
    torch.save(parallel.module.state_dict(), f"{folder}/{rank}")
    torch.distributed.destroy_process_group()
