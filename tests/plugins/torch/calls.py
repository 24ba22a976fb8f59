"""One small call of every operation and layer, for the tests of gradients and transforms."""

import contextlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import arraybridge as ab

ON = {"target": "torch:cpu", "dtype": "float64"}


class Unreadable(TorchDispatchMode):
    """Under any dispatch mode, the kernels may not look at values."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def on_device(kind):
    """CPU tensors say that they are on another kind of device, and so take its path with values."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("cpu", "cuda", "mps"):
            patch.setattr(torch.Tensor, f"is_{name}", name == kind, raising=False)
        yield


def normal(*shape):
    generator = torch.Generator().manual_seed(hash(shape) % 1000)
    return torch.randn(shape, generator=generator, dtype=torch.float64)


def mask_with_hidden_row(*shape):
    mask = normal(*shape) > -0.5
    mask[..., 0, :] = False
    return mask


def holding(layer):
    """A layer as a function of its input and its floating arrays."""
    arrays = layer.parameters()
    floating = [name for name, x in arrays.items() if x.is_floating_point()]

    def call(x, *values):
        return ab.fill(layer, arrays | dict(zip(floating, values, strict=True)))(x)

    return call, [normal(*arrays[name].shape) for name in floating]


def decode(q, k, v):
    """A padded prompt of two tokens, then two steps."""
    keep = torch.tensor([[False, True]], device=q.device)
    first, cache = ab.KVCache(5).attend(q[:, :, :2], k[:, :, :2], v[:, :, :2], keep=keep)
    second, cache = cache.attend(q[:, :, 2:3], k[:, :, 2:3], v[:, :, 2:3])
    third, _ = cache.attend(q[:, :, 3:], k[:, :, 3:], v[:, :, 3:])
    return torch.cat([first, second, third], 2)


@ab.operation
def gated_mish(x, gate=None, *, sharpness=1.0):
    """An operation that the plugin has never heard of."""
    xp = ab.namespace(x)
    result = x * xp.tanh(xp.log1p(xp.exp(x * sharpness)))
    return result if gate is None else result * ab.silu(gate)


x, row, matrix = normal(2, 3, 4), normal(4), normal(4, 5)
q, k, v = normal(1, 4, 3, 2), normal(1, 2, 5, 2), normal(1, 2, 5, 3)
ids, where = torch.tensor([[1, 3, 1], [0, 2, 3]]), mask_with_hidden_row(3, 4)
packed = ab.quantize(ab.Linear(4, 5, 0, **ON), 4)

OPERATIONS = {
    "matmul": (ab.matmul, x, matrix),
    "matmul of a list": (lambda b: ab.matmul([1.0, 2, 3, 4], b), matrix),
    "linear": (ab.linear, x, matrix, normal(5)),
    "quantized_linear": (ab.quantized_linear, x, packed.codes, normal(5, 1), normal(5)),
    "softmax": (ab.softmax, x),
    "softmax, masked": (lambda x, m: ab.softmax(x, where=m), x, where),
    "softmax, long first axis": (lambda x: ab.softmax(x, 0), normal(130, 2)),
    "log_softmax, two axes": (lambda x: ab.log_softmax(x, (0, 2)), x),
    "log_softmax, long first axis": (lambda x: ab.log_softmax(x, 0), normal(130, 2)),
    "log_softmax, masked": (lambda x, m: ab.log_softmax(x, where=m).clamp(min=-99), x, where),
    "layer_norm": (ab.layer_norm, x, row, row * 2),
    "layer_norm, far from zero": (ab.layer_norm, x + 100),
    "layer_norm, no eps": (lambda x: ab.layer_norm(x, eps=0), x),
    "rms_norm": (ab.rms_norm, x, row),
    "gelu": (ab.gelu, x),
    "gelu, tanh": (lambda x: ab.gelu(x, approximate=True), x),
    "silu": (ab.silu, x),
    "relu": (ab.relu, x),
    "sigmoid": (ab.sigmoid, x),
    "conv": (lambda *xs: ab.conv(*xs, stride=2, padding=1, groups=2), q, normal(4, 2, 2, 2), row),
    "max_pool": (lambda x: ab.max_pool(x, 2, padding=1), x),
    "max_pool, three axes": (lambda k: ab.max_pool(k.unsqueeze(0), 2), k),
    "avg_pool": (lambda k: ab.avg_pool(k, (3, 2), stride=1, padding=1), k),
    "batch_norm": (ab.batch_norm, q, row, row.exp(), row * 2),
    "group_norm": (lambda q, *vectors: ab.group_norm(q, 2, *vectors), q, row, row * 2),
    "embedding": (ab.embedding, ids, matrix),
    "rope": (ab.rope, x, torch.arange(3)),
    "rope, interleaved": (lambda x: ab.rope(x, [4, 5, 6], base=50, interleaved=True), x),
    "attention": (ab.attention, q, k, v),
    "attention, causal": (lambda k, v: ab.attention(k, k, v, causal=True), k, v),
    "attention, masked": (
        lambda q, k, v, m: ab.attention(q, k, v, mask=m, causal=True),
        *(q, k, v, mask_with_hidden_row(3, 5)),
    ),
    "attention, windowed": (lambda *xs: ab.attention(*xs, causal=True, window=2), q, k, v),
    "attention, biased and capped": (
        lambda q, k, v, bias: ab.attention(q, k, v, bias=bias, softcap=2.0),
        *(q, k, v, normal(3, 5)),
    ),
    "rope, a part": (lambda x, rates: ab.rope(x, [4, 5, 6], frequencies=rates), x, normal(1)),
    "top_k": (lambda x: ab.top_k(x, 2)[0], x),
    "expert_linear": (ab.expert_linear, x, normal(4, 4, 2), ids),
    "cross_entropy": (lambda x, ids, m: ab.cross_entropy(x, ids, where=m), x, ids, where[:2, :3]),
    "KVCache": (decode, normal(1, 2, 4, 2), normal(1, 1, 4, 2), normal(1, 1, 4, 3)),
    "a user's own": (lambda x, gate: gated_mish(x, gate, sharpness=2.0), x, row),
    "heads": (lambda x: ab.merge_heads(ab.split_heads(x, 2)) * 2, x),
}

table = ab.Embedding(4, 5, 0, **ON)
tied = ab.quantize([table, ab.Linear.from_weights(table.weight, layout="out_in")])

LAYERS = {
    "Linear": (ab.Linear(4, 5, 0, **ON), x),
    "Embedding": (table, ids),
    "LayerNorm": (ab.LayerNorm(4, **ON), x),
    "RMSNorm": (ab.RMSNorm(4, **ON), x),
    "Conv": (ab.Conv(3, 2, (2,), 0, **ON), x),
    "LoRA": (ab.LoRA(ab.Linear(4, 5, 0, **ON), 2, 0, alpha=3), x),
    "LoRA on 4 bits": (ab.LoRA(packed, 2, 0), x),
    "QuantizedLinear": (ab.quantize(ab.Linear(4, 5, 0, **ON)), x),
    "QuantizedEmbedding": (tied[0], ids),
}
