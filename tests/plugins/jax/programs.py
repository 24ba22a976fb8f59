"""A call of every operation and layer, for tests that run them all in some setting."""

import jax
import numpy as np

import arraybridge as ab

rng = np.random.default_rng(0)


def draw(*shape):
    return rng.standard_normal(shape, "float32")


def decode(q, k, keep):
    """A padded prompt, and then the same tokens again."""
    cache, results = ab.KVCache(12), []
    for given in (keep, None):
        results.append(cache.positions(q.sum(1), given))
        result, cache = cache.attend(q, k, k, keep=given)
        results.append(result)
    return results


def _layers():
    lora = ab.LoRA(ab.Linear(8, 8, 0), 2, 1, alpha=3)
    lora.up = draw(2, 8)
    table = ab.Embedding(6, 8, 2)
    tied = ab.quantize((table, ab.Linear.from_weights(table.weight, layout="out_in")), 4)
    return lora, tied[0], ab.quantize(ab.Linear(8, 4, 3))


def apply(layer, x):
    return layer(x)


LORA, QUANTIZED_TABLE, QUANTIZED = _layers()
X, Q, K = draw(2, 4, 8), draw(2, 4, 4, 8), draw(2, 2, 4, 8)
IDS, KEEP = rng.integers(0, 6, (2, 4), "int32"), np.arange(8).reshape(2, 4) % 4 > 0
MASK = rng.random((4, 8)) < 0.7
MASK[1] = False

PROGRAMS = {
    "matmul": (ab.matmul, X, draw(8, 4)),
    "linear": (apply, ab.Linear(8, 4, 0), X),
    "quantized_linear": (apply, QUANTIZED, X),
    "softmax": (lambda x, mask: ab.softmax(x, where=mask), X, MASK),
    "log_softmax": (lambda x: ab.log_softmax(x, (0, 2)), X),
    "layer_norm": (ab.layer_norm, X, draw(8), draw(8)),
    "rms_norm": (ab.rms_norm, X, draw(8)),
    "gelu": (ab.gelu, X),
    "silu": (ab.silu, X),
    "images": (
        lambda conv, norm, q: ab.avg_pool(ab.max_pool(norm(conv(q)), 2), 2, padding=1),
        ab.Conv(4, 4, 3, 0, padding=1), ab.BatchNorm(4), Q,
    ),
    "embedding": (apply, ab.Embedding(6, 8, 0), IDS),
    "rope": (lambda q, at: ab.rope(ab.rope(q, at), [3, 2, 1, 0], interleaved=True), Q, IDS),
    "attention": (
        lambda q, k, mask: ab.attention(q, k, k, mask=mask, causal=True), Q, K, MASK[:, :4],
    ),
    "window": (
        lambda q, k, bias: ab.attention(q, k, k, causal=True, bias=bias, window=2, softcap=3.0),
        Q, K, draw(4, 4),
    ),
    "top_k": (lambda x: ab.top_k(x, 3), X),
    "expert_linear": (ab.expert_linear, X, draw(6, 8, 4), IDS),
    "cross_entropy": (lambda x, ids, keep: ab.cross_entropy(x, ids, where=keep), X, IDS, KEEP),
    "shared keys": (lambda q, k: ab.attention(q, k, k), Q, K[0]),
    "heads": (lambda x: ab.merge_heads(ab.silu(ab.split_heads(x, 2))), X),
    "LoRA": (apply, LORA, X),
    "QuantizedEmbedding": (apply, QUANTIZED_TABLE, IDS),
    "KVCache": (decode, Q, K, KEEP),
    "one step": (lambda q, k, a, b: ab.KVCache(6).attend(q, k, k)[1].attend(a, b, b)[0],
                 Q, K, Q[:, :, :1], K[:, :, :1]),
}  # fmt: skip


def floating(tree):
    return [x for x in jax.tree.leaves(tree) if x.dtype.kind == "f"]


def gradient(function):
    """The gradients of all floating arguments, for a loss that uses nothing that JAX can forbid."""

    def loss(args):
        first, *others = [jax.lax.sin(y).sum() for y in floating(function(*args))]
        return sum(others, first)

    return lambda *args: floating(jax.grad(loss, allow_int=True)(args))


def assert_same(got, expected):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)
