"""A Llama with tied weights as a careful person writes it in NumPy alone: a peer in the race."""

import json
from pathlib import Path

import ml_dtypes  # noqa: F401  (lets safetensors read bfloat16)
import numpy as np
from safetensors.numpy import load_file


def read(folder: Path) -> tuple[dict, dict[str, np.ndarray]]:
    """A checkpoint's config, and its weights in float32 under short names."""
    stored = load_file(folder / "model.safetensors")
    weights = {
        name.removeprefix("model.").removesuffix(".weight"): weight.astype(np.float32)
        for name, weight in stored.items()
    }
    return json.loads((folder / "config.json").read_text()), weights


class PlainLlama:
    def __init__(self, folder: Path, capacity: int) -> None:
        self.config, self.weights = config, _ = read(folder)
        self.head = config["hidden_size"] // config["num_attention_heads"]
        self.key_heads = config["num_key_value_heads"]
        shape = (config["num_hidden_layers"], 2, self.key_heads, 1, capacity, self.head)
        self.cache = np.zeros(shape, np.float32)
        rates = config["rope_theta"] ** (-np.arange(0, self.head, 2) / self.head)
        angles = np.arange(capacity)[:, None] * rates
        self.cos = np.hstack([np.cos(angles), np.cos(angles)]).astype(np.float32)
        self.sin = np.hstack([-np.sin(angles), np.sin(angles)]).astype(np.float32)

    def __call__(self, ids: np.ndarray, start: int) -> np.ndarray:
        """The logits after ``ids``, which follow ``start`` tokens that are in the cache."""
        w, count, half = self.weights, len(ids), self.head // 2
        stop = start + count
        cos, sin = self.cos[start:stop], self.sin[start:stop]
        hidden = np.triu(np.full((count, stop), -np.inf, np.float32), start + 1)

        def norm(x: np.ndarray, name: str) -> np.ndarray:
            square = np.vecdot(x, x)[..., None] / x.shape[-1]
            return x / np.sqrt(square + self.config["rms_norm_eps"]) * w[name]

        def heads(x: np.ndarray, name: str) -> np.ndarray:
            split = (x @ w[name].T).reshape(count, self.key_heads, -1, self.head)
            return split.transpose(1, 2, 0, 3)

        def turn(x: np.ndarray) -> np.ndarray:
            return x * cos + np.concatenate([x[..., half:], x[..., :half]], -1) * sin

        x = w["embed_tokens"][ids]
        for i, (keys, values) in enumerate(self.cache):
            layer = f"layers.{i}."
            h = norm(x, layer + "input_layernorm")
            q = turn(heads(h, layer + "self_attn.q_proj"))
            keys[:, :, start:stop] = turn(heads(h, layer + "self_attn.k_proj"))
            values[:, :, start:stop] = heads(h, layer + "self_attn.v_proj")
            scores = q @ keys[:, :, :stop].mT * self.head**-0.5 + hidden
            scores = np.exp(scores - scores.max(-1, keepdims=True))
            mixed = scores @ values[:, :, :stop] / scores.sum(-1, keepdims=True)
            x += mixed.transpose(2, 0, 1, 3).reshape(count, -1) @ w[layer + "self_attn.o_proj"].T
            h = norm(x, layer + "post_attention_layernorm")
            gate, up = h @ w[layer + "mlp.gate_proj"].T, h @ w[layer + "mlp.up_proj"].T
            x += (gate / (1 + np.exp(-gate)) * up) @ w[layer + "mlp.down_proj"].T
        return w["embed_tokens"] @ norm(x[-1], "norm")
