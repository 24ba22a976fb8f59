"""Sentence embeddings with sentence-transformers/all-MiniLM-L6-v2, a BERT, on any target."""

import argparse
from pathlib import Path
from typing import Any

import arraybridge as ab
from hub import Config, read_config, read_tokenizer, weights_folder

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LONGEST = 256
"""The tokens of a sentence that the model was trained to read."""

WORDS = "embeddings.word_embeddings.weight"
OUR_NAMES = {
    "encoder": "", "embeddings": "", "attention.self": "", "attention.output": "mixed",
    "intermediate.dense": "inner", "LayerNorm": "norm", "word_embeddings": "word",
    "position_embeddings": "position", "token_type_embeddings": "token_type",
    "position_ids": None, "token_type_ids": None,
    "gamma": "weight", "beta": "bias",  # the names in checkpoints that came from TensorFlow
}  # fmt: skip


class Residual(ab.Module):
    def __init__(self, c: Config, inputs: int) -> None:
        self.dense, self.norm = ab.Linear(inputs, c["hidden_size"]), norm(c)

    def __call__(self, x: Any, change: Any) -> Any:
        return self.norm(x + self.dense(change))


class Block(ab.Module):
    def __init__(self, c: Config) -> None:
        width, inner = c["hidden_size"], c["intermediate_size"]
        self.head_dim = width // c["num_attention_heads"]
        self.query, self.key, self.value = [ab.Linear(width, width) for _ in range(3)]
        self.mixed = Residual(c, width)
        self.inner, self.output = ab.Linear(width, inner), Residual(c, inner)

    def __call__(self, x: Any, keep: Any) -> Any:
        q, k, v = [ab.split_heads(f(x), self.head_dim) for f in (self.query, self.key, self.value)]
        x = self.mixed(x, ab.merge_heads(ab.attention(q, k, v, mask=keep[:, None, None, :])))
        return self.output(x, ab.gelu(self.inner(x)))


class Encoder(ab.Module):
    def __init__(self, c: Config) -> None:
        self.word = ab.Embedding(c["vocab_size"], c["hidden_size"])
        self.position = ab.Embedding(c["max_position_embeddings"], c["hidden_size"])
        self.token_type = ab.Embedding(c.get("type_vocab_size", 2), c["hidden_size"])
        self.norm = norm(c)
        self.layer = [Block(c) for _ in range(c["num_hidden_layers"])]

    def __call__(self, ids: Any, keep: Any) -> Any:
        """Unit vectors (batch, width) for ids (batch, seq); ``keep`` is False for the padding."""
        _, seq = ab.assert_shape(keep, *ab.assert_shape(ids, None, None))
        x = self.norm(self.word(ids) + self.token_type(0) + self.position(range(seq)))
        for layer in self.layer:
            x = layer(x, keep)
        xp = ab.namespace(x)
        total = xp.sum(xp.where(keep[..., None], x, 0.0), axis=1)
        return ab.rms_norm(total, eps=0.0) * total.shape[-1] ** -0.5


def norm(c: Config) -> ab.LayerNorm:
    return ab.LayerNorm(c["hidden_size"], eps=c.get("layer_norm_eps", 1e-12))


def load(model: str | Path = DEFAULT_MODEL, target: str = "numpy", *, dtype: Any = None) -> Encoder:
    """Load a checkpoint from a folder or the hub. By default it computes in float32."""
    sizes = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads"
    honoured = {"model_type": ["bert"], "hidden_act": ["gelu"], "is_decoder": [False]}
    honoured["position_embedding_type"] = ["absolute"]
    with ab.blank():
        encoder = Encoder(read_config(model, *sizes.split(), "max_position_embeddings", **honoured))
    weights = ab.load(weights_folder(model), target, dtype="float32" if dtype is None else dtype)
    # A checkpoint may hold the encoder under a prefix, beside a head for some task.
    prefix = next((n.removesuffix(WORDS) for n in weights if n.endswith(WORDS)), "")
    parts = (f"{prefix}embeddings.", f"{prefix}encoder.")
    weights = {n.removeprefix(prefix): x for n, x in weights.items() if n.startswith(parts)}
    return ab.fill(encoder, weights, layout="out_in", rename=OUR_NAMES)


def tokenize(sentences: list[str], model: str | Path = DEFAULT_MODEL) -> tuple[Any, Any]:
    """Padded ids, and which of them are real, as nested lists."""
    tokenizer = read_tokenizer(model)
    tokenizer.enable_padding()
    tokenizer.enable_truncation(LONGEST)
    rows = tokenizer.encode_batch(sentences)
    return [row.ids for row in rows], [[bool(m) for m in row.attention_mask] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the cosine similarities of sentences.")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--target", default="numpy", help="see: arraybridge targets")
    arguments = parser.parse_args()
    vectors = load(target=arguments.target)(*ab.to(tokenize(arguments.sentences), arguments.target))
    print(ab.to(ab.matmul(vectors, vectors.T), "numpy").round(3))


if __name__ == "__main__":
    main()
