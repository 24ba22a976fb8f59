"""Label an image with a Vision Transformer, such as google/vit-base-patch16-224, on any target."""

from pathlib import Path
from typing import Any

import arraybridge as ab
from encoders import ACTIVATIONS, Attention, Block, in_dtype_of
from hub import Config, read_config, weights_folder
from pictures import label_names, main

DEFAULT_MODEL = "google/vit-base-patch16-224"
OUR_NAMES = {
    "vit.embeddings.cls_token": "cls_token",
    "vit.embeddings.position_embeddings": "position_embeddings",
    "vit.embeddings.patch_embeddings.projection": "patches",
    "vit.encoder.layer": "layers",
    "vit.layernorm": "layernorm",
    "vit.pooler": None,
    "layernorm_before": "self_attn_layer_norm",
    "attention.attention.query": "self_attn.q_proj",
    "attention.attention.key": "self_attn.k_proj",
    "attention.attention.value": "self_attn.v_proj",
    "attention.output.dense": "self_attn.out_proj",
    "layernorm_after": "final_layer_norm",
    "intermediate.dense": "fc1",
    "output.dense": "fc2",
}


class ViT(ab.Module):
    def __init__(self, c: Config) -> None:
        width, heads, bias = c["hidden_size"], c["num_attention_heads"], c.get("qkv_bias", True)
        eps, activation = c.get("layer_norm_eps", 1e-12), c.get("hidden_act", "gelu")
        self.size, patch = pair(c, "image_size", 224), pair(c, "patch_size", 16)
        self.patches = ab.Conv(c.get("num_channels", 3), width, patch, stride=patch)
        self.cls_token = ab.parameter(1, 1, width)
        count = (self.size[0] // patch[0]) * (self.size[1] // patch[1])
        self.position_embeddings = ab.parameter(1, 1 + count, width)
        depth = range(c["num_hidden_layers"])
        attentions = [Attention(width, heads, bias=bias, key_bias=bias) for _ in depth]
        self.layers = [Block(a, c["intermediate_size"], activation, eps) for a in attentions]
        self.layernorm = ab.LayerNorm(width, eps=eps)
        self.classifier = ab.Linear(width, len(label_names(c)))

    def __call__(self, pixels: Any) -> Any:
        """Logits (batch, labels) for pixels (batch, channels, height, width)."""
        batch, *_ = ab.assert_shape(pixels, None, self.patches.in_channels, *self.size)
        xp, (_, tokens, width) = ab.namespace(pixels), self.position_embeddings.shape
        x = self.patches(in_dtype_of(pixels, self.layernorm.weight))
        x = xp.matrix_transpose(xp.reshape(x, (batch, width, tokens - 1)))
        first = xp.broadcast_to(self.cls_token, (batch, 1, width))
        x = xp.concat([first, x], axis=1) + self.position_embeddings
        for layer in self.layers:
            x = layer(x)
        return self.classifier(self.layernorm(x[:, 0, :]))


def pair(c: Config, name: str, default: int) -> tuple[int, ...]:
    value = c.get(name, default)
    sizes = tuple(value) if isinstance(value, list) else (value, value)
    if len(sizes) != 2 or any(type(size) is not int or size < 1 for size in sizes):
        raise ValueError(f"{name} must be one or two positive integers, not {value!r}")
    return sizes


def load(model: str | Path = DEFAULT_MODEL, target: str = "numpy", *, dtype: Any = None) -> ViT:
    """Load a checkpoint from a folder or the hub. By default it computes in float32."""
    sizes = "hidden_size intermediate_size num_hidden_layers num_attention_heads"
    honoured = {"model_type": ["vit"], "hidden_act": [*ACTIVATIONS], "qkv_bias": [True, False]}
    with ab.blank():
        vit = ViT(read_config(model, *sizes.split(), head_dim=[None], **honoured))
    weights = ab.load(weights_folder(model), target, dtype="auto" if dtype is None else dtype)
    return ab.fill(vit, weights, layout="out_in", rename=OUR_NAMES)


if __name__ == "__main__":
    main(load, DEFAULT_MODEL)
