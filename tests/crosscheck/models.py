"""Correct models to cross-check: random small ones, and the example families at toy size."""

import numpy as np

import arraybridge as ab
import gpt2
import llama

KINDS = ("mlp", "gated", "attention", "own_norm", "own_product", "experts", "squash", "quantized")
HEADS = ("logits", "softmax", "log_softmax", "argmax", "mean", "nested")


class Block(ab.Module):
    def __init__(self, width, rng):
        self.kind, inner = str(rng.choice(KINDS)), int(rng.choice([8, 24, 96]))
        self.norm = (ab.LayerNorm if rng.random() < 0.5 else ab.RMSNorm)(width)
        self.up, self.gate = (ab.Linear(width, inner, rng, bias=rng.random() < 0.5) for _ in "12")
        self.down, self.square = ab.Linear(inner, width, rng), ab.Linear(width, width, rng)
        self.gain, self.flag = float(rng.choice([0.25, 1, 1, 4])), bool(rng.random() < 0.5)
        if self.kind == "quantized":
            self.square = ab.quantize(self.square, 8 if self.flag else 4)

    def __call__(self, x):
        xp, h = ab.namespace(x), self.norm(x)
        h = xp.astype(h * self.gain, x.dtype)
        if self.kind == "mlp":
            y = self.down(ab.gelu(self.up(h), approximate=self.flag))
        elif self.kind == "gated":
            y = self.down(ab.silu(self.gate(h)) * self.up(h))
        elif self.kind == "attention":
            q, v = ab.split_heads(self.square(h), 8), ab.split_heads(h, 8)
            q = ab.rope(q, xp.arange(x.shape[-2]), interleaved=self.flag)
            y = ab.merge_heads(ab.attention(q, v[:, :1, ...], v[:, -1:, ...], causal=self.flag))
        elif self.kind == "own_norm":
            y = self.square(h)
            y = y / xp.sqrt(xp.mean(y * y, axis=-1, keepdims=True) + 1e-3)
        elif self.kind == "own_product":
            y = ab.matmul(ab.softmax(xp.astype(h @ xp.matrix_transpose(h), x.dtype)), h)
        elif self.kind == "experts":
            y = xp.where(self.gate(h)[..., :1] > 0, self.square(h), self.down(self.up(h)))
        elif self.kind == "squash":
            y = 1 - xp.tanh(self.square(h))
        else:
            y = self.square(h)
        return x + xp.astype(y, x.dtype)


class Model(ab.Module):
    def __init__(self, rng):
        self.width = int(rng.choice([8, 32, 64]))
        self.table = ab.Embedding(50, self.width, rng)
        self.blocks = [Block(self.width, rng) for _ in range(rng.integers(1, 6))]
        self.out, self.head = ab.Linear(self.width, 50, rng), str(rng.choice(HEADS))

    def logits(self, x):
        x = self.table(x) if x.ndim == 2 else x
        for block in self.blocks:
            x = block(x)
        return self.out(x)

    def __call__(self, x):
        xp, y = ab.namespace(x), self.logits(x)
        if self.head in ("softmax", "log_softmax"):
            return getattr(ab, self.head)(y)
        if self.head == "argmax":
            return xp.argmax(y, axis=-1)
        if self.head == "mean":
            return xp.mean(xp.astype(y, xp.float32))
        return {"y": y, "more": (y > 0, [xp.max(y, axis=-1)])} if self.head == "nested" else y


def random_model(seed, dtype):
    """A model and an input for it."""
    rng = np.random.default_rng(seed)
    model, shape = Model(rng), [(1, 1), (2, 7), (3, 40)][rng.integers(3)]
    x = rng.integers(0, 50, shape)
    if rng.random() < 0.5:
        x = rng.normal(rng.choice([0, 0, 20]), rng.choice([0.05, 1, 10]), (*shape, model.width))
    return ab.to((model, x), "numpy", dtype=dtype)


def toy_llama(layers=2):
    sizes = {"vocab_size": 2000, "hidden_size": 64, "intermediate_size": 96}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": layers}
    return _seeded(llama.Llama, sizes | heads | {"tie_word_embeddings": True})


def toy_gpt2():
    sizes = {"vocab_size": 2000, "n_embd": 64, "n_positions": 32}
    return _seeded(gpt2.GPT2, sizes | {"n_head": 4, "n_layer": 2})


def _seeded(family, config):
    model, rng = family(config), np.random.default_rng(0)
    for x in model.parameters().values():
        if x.ndim == 2 or x[0] != 1:
            x[...] = rng.normal(0, 0.1, x.shape)
    return model
