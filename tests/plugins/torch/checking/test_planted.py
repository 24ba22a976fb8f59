"""Faults planted in torch's operators are traced to their call, and their reproducers fail."""

import inspect

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import arraybridge as ab
from plugins.torch.checking.planting import changed, planted, scaled

SINGLE, HALF = torch.float32, torch.bfloat16


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(16), nn.Linear(16, 48, bias=False)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + mixed.transpose(1, 2).flatten(2)


class Gate(nn.Module):
    def forward(self, x):
        gate = torch.tanh(x.mT)
        best = x.topk(3).indices
        x = torch.cat([F.silu(x) * gate.mT, x.softmax(-1)], -1)
        return x.cumsum(1) * torch.erfinv(gate.mT[..., :1] / 2), best


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mixer, self.gate = nn.Embedding(20, 16), Mixer(), Gate()
        self.local = nn.Sequential(nn.Conv1d(12, 12, 3, padding=1), nn.GELU(), nn.MaxPool1d(2))
        self.head = nn.Linear(16, 20)

    def forward(self, ids):
        x, _ = self.gate(self.mixer(self.embed(ids)))
        return self.head(self.local(x))


def train(model, ids):
    F.cross_entropy(model(ids).flatten(0, 1), ids.flatten()).backward()


def check(dtype):
    torch.manual_seed(0)
    return ab.crosscheck(train, Net().to(dtype), torch.randint(20, (3, 12)))


def a_few(values):
    values.flat[5::97] += 0.01
    return values


def as_if_dense(right, x):
    return right(x.as_strided(x.shape, torch.empty(x.shape).stride()))


def in_half(right, a, b):
    return right(a.bfloat16(), b.bfloat16()).to(a.dtype)


def spoils_its_input(right, x):
    result = right(x)
    x.detach().numpy()[...] = 0
    return result


def nan_at_the_end(values):
    values.flat[-1] = np.nan
    return values


ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
FAULTS = {
    # The operator, its fault, the model's dtype, and the first module that it shows in.
    "0.05% in a product, float32 only": ("mm", scaled(1.0005, SINGLE), SINGLE, "mixer.qkv"),
    "0.05% in tanh, float32 only": ("tanh", scaled(1.0005, SINGLE), SINGLE, "gate"),
    "0.05% in tanh, in every dtype": ("tanh", scaled(1.0005), SINGLE, "gate"),
    "0.05% in a rare function": ("erfinv", scaled(1.0005, SINGLE), SINGLE, "gate"),
    "0.05% in attention": (ATTENTION, scaled(1.0005), SINGLE, "mixer"),
    "0.05% in a convolution": ("convolution", scaled(1.0005), SINGLE, "local.0"),
    "0.05% in a running sum": ("cumsum", scaled(1.0005), SINGLE, "gate"),
    "a product in half precision": ("mm", in_half, SINGLE, "mixer.qkv"),
    "a few wrong elements": ("addmm", changed(a_few), SINGLE, "head"),
    "a few wrong elements in a copy": ("cat", changed(a_few), SINGLE, "gate"),
    "a stride ignored": ("tanh", as_if_dense, SINGLE, "gate"),
    "the other gelu": ("gelu", lambda f, x, **_: f(x, approximate="tanh"), SINGLE, "local.1"),
    "a wrong epsilon": ("native_layer_norm", lambda f, *a: f(*a[:4], 1e-3), SINGLE, "mixer.norm"),
    "a wrong saved mean": ("native_layer_norm", scaled(1.01, part=1), SINGLE, "mixer.norm"),
    "wrong indices": ("topk", changed(lambda i: (i + 1) % 16, part=1), SINGLE, "gate"),
    "a NaN": ("_softmax", changed(nan_at_the_end), SINGLE, "gate"),
    "an input overwritten": ("silu", spoils_its_input, SINGLE, "gate"),
    "backward of silu": ("silu_backward", scaled(1.0005), SINGLE, "gate"),
    "backward of gelu": ("gelu_backward", scaled(1.0005), SINGLE, "local.1"),
    "backward of attention": (f"{ATTENTION}_backward", scaled(1.0005, part=1), SINGLE, "mixer"),
    "backward of a norm": ("native_layer_norm_backward", scaled(1.0005), SINGLE, "mixer.norm"),
    "backward of a filter": ("convolution_backward", scaled(1.0005, part=1), SINGLE, "local.0"),
    "backward of a pool": ("max_pool2d_with_indices_backward", scaled(1.0005), SINGLE, "local.2"),
    "backward of a look-up": ("embedding_dense_backward", scaled(1.0005), SINGLE, "embed"),
    "5% in a bfloat16 product": ("mm", scaled(1.05, HALF), HALF, "mixer.qkv"),
    "5% in bfloat16 tanh": ("tanh", scaled(1.05, HALF), HALF, "gate"),
    "5% in bfloat16 attention": (ATTENTION, scaled(1.05, HALF), HALF, "mixer"),
    "5% in its backward": (f"{ATTENTION}_backward", scaled(1.05, HALF), HALF, "mixer"),
    "5% in a norm's": ("native_layer_norm_backward", scaled(1.05, HALF), HALF, "mixer.norm"),
    "5% in silu's": ("silu_backward", scaled(1.05, HALF), HALF, "gate"),
}


@pytest.mark.parametrize("dtype", [SINGLE, HALF, torch.float16, torch.float64], ids=str)
def test_the_model_passes_without_a_fault(dtype):
    report = check(dtype)
    assert report.ok, str(report)


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_traced_and_reproduced(case):
    name, fault, dtype, layer = FAULTS[case]
    with planted(name, fault):
        report = check(dtype)
        assert not report.ok
        first = report.failures[0]
        assert (first.op, first.layer, first.target) == (f"aten.{name}.default", layer, "torch:cpu")
        assert first.location.startswith(f"{__file__}:")
        assert ("backward" in first.kernel) == ("backward" in name)
        with pytest.raises(AssertionError):
            exec(first.reproducer, {})
    exec(first.reproducer, {})
    assert "arraybridge" not in first.reproducer
    assert len(first.reproducer) < 3000, first.reproducer
    assert first.reproducer.splitlines()[-1] in str(report)


def test_a_backward_step_has_the_line_of_its_forward_and_no_other_call_is_blamed():
    lines, start = inspect.getsourcelines(Gate)
    line = start + next(i for i, text in enumerate(lines) if "tanh" in text)
    with planted("tanh_backward", scaled(1.01)):
        (failure,) = check(SINGLE).failures
    assert failure.location == f"{__file__}:{line}"


def test_a_fault_in_a_common_operator_does_not_reach_the_references_of_others():
    with planted("exp", scaled(1.01)), planted("sigmoid", scaled(1.01)), planted("erf", scaled(2)):
        failures = check(SINGLE).failures
    assert [failure.op for failure in failures] == ["aten.exp.default"]  # in erfinv's backward


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("bias", [True, False])
def test_a_fused_lstm(bias):
    torch.manual_seed(0)
    model = nn.LSTM(8, 6, bias=bias, batch_first=True, bidirectional=True)
    x = torch.randn(3, 20, 8)
    assert ab.crosscheck(model, x).ok
    with planted("mkldnn_rnn_layer", scaled(1.0005)):
        assert len(ab.crosscheck(model, x).failures) == 2


def test_a_large_call_names_the_right_element_and_draws_its_operands():
    def one(values):
        values[650:651, 200:201] += 1
        return values

    with planted("mm", changed(one)):
        (failure,) = ab.crosscheck(torch.mm, torch.randn(700, 8), torch.randn(8, 400)).failures
        with pytest.raises(AssertionError):
            exec(failure.reproducer, {})
    assert (failure.index, "[650, 200]" in failure.reason) == ((650, 200), True)
    assert len(failure.reproducer) < 1000


def backward_of(function, *settings):
    def run(x):
        function(torch.clone(x)[None, None].requires_grad_(), *settings).square().sum().backward()

    return run


@pytest.mark.parametrize(
    ("name", "fault", "function"),
    [
        ("add_.Tensor", scaled(1.001), lambda x: x.clone()[1:, ::2].add_(x[0, :4])),
        ("exp.out", scaled(1.001), lambda x: torch.exp(x, out=torch.empty(0))),
        ("t", lambda right, x: x.view(x.shape[::-1]), torch.t),
        ("sin", lambda right, x: right(x).half(), torch.sin),
        ("cos", lambda right, x: right(x)[1:], torch.cos),
        ("avg_pool2d_backward", scaled(1.0005), backward_of(F.avg_pool2d, 3, 2, 1, True)),
        ("_adaptive_avg_pool2d", scaled(1.0005), backward_of(F.adaptive_avg_pool2d, (4, 3))),
        ("upsample_bilinear2d", scaled(1.0005), backward_of(F.interpolate, 11, None, "bilinear")),
        ("upsample_nearest2d_backward", scaled(1.0005), backward_of(F.interpolate, None, 2)),
        ("argmax", changed(lambda i: i * 0), lambda x: torch.argmax(x, 1)),
        ("bitwise_and.Tensor", changed(lambda i: i + 1), lambda x: x.long() & x.long()),
        ("native_dropout", scaled(1.001), lambda x: torch.native_dropout(x, 0.5, True)),
        (
            "_foreach_mul_.Scalar",
            lambda right, xs, factor: right(xs[:1], factor),
            lambda x: torch._foreach_mul_([x.clone(), x.clone()], 3.0),
        ),
        (
            "native_batch_norm",
            lambda right, *a: right(*a[:6], 0.2, a[7]),
            lambda x: F.batch_norm(x, torch.zeros(8), torch.ones(8), training=True),
        ),
    ],
)
def test_other_kinds_of_operator(name, fault, function):
    x = torch.randn(6, 8, generator=torch.Generator().manual_seed(0))
    assert ab.crosscheck(lambda x: (function(x), torch.neg(x)), x).ok
    with planted(name, fault):
        first = ab.crosscheck(function, x).failures[0]
        if name != "native_dropout":  # its program draws another mask
            with pytest.raises(AssertionError):
                exec(first.reproducer, {})
    assert first.op.startswith(f"aten.{name}")
    if name != "native_dropout":
        exec(first.reproducer, {})


@pytest.mark.parametrize(
    "name",
    ["embedding_dense_backward", "_log_softmax", "_log_softmax_backward_data", "nll_loss_backward"],
)
def test_calls_over_a_vocabulary_are_judged_in_pieces_to_the_last_value(name):
    def last(values):
        values[-1, -1] += 0.01
        return values

    def loss(table, ids):
        F.cross_entropy(table(ids) @ table.weight.T, ids).backward()

    torch.manual_seed(0)
    table, ids = nn.Embedding(9000, 16, padding_idx=8500), torch.tensor([1, 8500, 8999, 1] * 4)
    with planted(name, changed(last)):
        (failure,) = ab.crosscheck(loss, table, ids).failures
    assert failure.op == f"aten.{name}.default"
    assert failure.index == ((8999, 15) if "embedding" in name else (15, 8999))
