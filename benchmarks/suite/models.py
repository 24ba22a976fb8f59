"""Small whole models with random weights, which show what happens between the operations."""

import numpy as np

import arraybridge as ab
from arraybridge.testing.speed import ModelBenchmarks

# Listed, not found, for the reason in backends.py. Pure Python and Dask compile nothing.
TARGETS = ("numpy", "torch:cpu", "torch:mps", "torch:cuda", "cupy", "jax:cpu", "mlx")
VOCABULARY, WIDTH, HEAD, DEPTH = 2048, 256, 64, 2
PROMPT, STEPS = 64, 8


class Block(ab.Module):
    """Llama's block, with two query heads for each key head."""

    def __init__(self, rng):
        def linear(inputs, outputs):
            return ab.Linear(inputs, outputs, rng, bias=False)

        self.q, self.out = linear(WIDTH, WIDTH), linear(WIDTH, WIDTH)
        self.k, self.v = linear(WIDTH, WIDTH // 2), linear(WIDTH, WIDTH // 2)
        self.gate, self.up = linear(WIDTH, 3 * WIDTH), linear(WIDTH, 3 * WIDTH)
        self.down = linear(3 * WIDTH, WIDTH)
        self.first_norm, self.second_norm = ab.RMSNorm(WIDTH), ab.RMSNorm(WIDTH)

    def __call__(self, x, cache):
        at, h = cache.positions(x), self.first_norm(x)
        q, k, v = [ab.split_heads(layer(h), HEAD) for layer in (self.q, self.k, self.v)]
        h, cache = cache.attend(ab.rope(q, at), ab.rope(k, at), v)
        x = x + self.out(ab.merge_heads(h))
        h = self.second_norm(x)
        return x + self.down(ab.silu(self.gate(h)) * self.up(h)), cache


class LanguageModel(ab.Module):
    def __init__(self, rng):
        self.embed = ab.Embedding(VOCABULARY, WIDTH, rng)
        self.blocks = [Block(rng) for _ in range(DEPTH)]
        self.norm, self.head = ab.RMSNorm(WIDTH), ab.Linear(WIDTH, VOCABULARY, rng, bias=False)

    def __call__(self, tokens, caches):
        x, after = self.embed(tokens), []
        for block, before in zip(self.blocks, caches, strict=True):
            x, cache = block(x, before)
            after.append(cache)
        return self.head(self.norm(x[:, -1, :])), after


class ConvNet(ab.Module):
    """A stem, a residual pair of convolutions, a depthwise one, and a classifier."""

    def __init__(self, rng):
        self.stem = ab.Conv(3, 32, 7, rng, stride=2, padding=3)
        self.convs = [ab.Conv(32, 32, 3, rng, padding=1, bias=False) for _ in range(2)]
        self.norms = [ab.BatchNorm(32) for _ in range(2)]
        self.depthwise = ab.Conv(32, 32, 3, rng, padding=1, groups=32)
        self.head = ab.Linear(32, 100, rng)

    def __call__(self, pixels):
        x = ab.max_pool(ab.relu(self.stem(pixels)), 3, stride=2, padding=1)
        h = ab.relu(self.norms[0](self.convs[0](x)))
        x = self.depthwise(ab.relu(x + self.norms[1](self.convs[1](h))))
        return self.head(ab.namespace(x).mean(x, axis=(2, 3)))


class Prefill(ModelBenchmarks):
    targets = TARGETS
    modes = ("compiled",)

    def build(self):
        rng = np.random.default_rng(0)
        tokens = rng.integers(VOCABULARY, size=(1, PROMPT), dtype=np.int32)
        return LanguageModel(rng), tokens, [ab.KVCache(PROMPT + STEPS) for _ in range(DEPTH)]


class Decode(Prefill):
    def build(self):
        model, tokens, caches = super().build()
        return model, tokens[:, :1].copy(), model(tokens, caches)[1]

    def call(self, model, token, caches):
        """The first step copies the prompt's caches, and the others write in place."""
        for _ in range(STEPS):
            logits, caches = model(token, caches)
        return logits


class Classify(ModelBenchmarks):
    targets = TARGETS

    def build(self):
        rng = np.random.default_rng(0)
        return ConvNet(rng), rng.standard_normal((1, 3, 128, 128), np.float32)
