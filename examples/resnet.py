"""Label an image with a ResNet, such as microsoft/resnet-50, on any target."""

from pathlib import Path
from typing import Any

import arraybridge as ab
from encoders import ACTIVATIONS, in_dtype_of
from hub import Config, read_config, weights_folder
from pictures import label_names, main

DEFAULT_MODEL = "microsoft/resnet-50"
OUR_NAMES = {
    "resnet.embedder.embedder": "stem",
    "resnet.encoder.stages": "stages",
    "classifier.1": "classifier",
    "num_batches_tracked": None,
}


class ConvNorm(ab.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        self.convolution = ab.Conv(
            inputs, outputs, size, stride=stride, padding=size // 2, bias=False
        )
        self.normalization = ab.BatchNorm(outputs)

    def __call__(self, x: Any) -> Any:
        return self.normalization(self.convolution(x))


class Block(ab.Module):
    def __init__(self, c: Config, inputs: int, outputs: int, stride: int) -> None:
        if c.get("layer_type") == "basic":
            self.layer = [ConvNorm(inputs, outputs, 3, stride), ConvNorm(outputs, outputs, 3)]
        else:
            inner = outputs // 4
            first, second = (stride, 1) if c.get("downsample_in_bottleneck") else (1, stride)
            self.layer = [
                ConvNorm(inputs, inner, 1, first),
                ConvNorm(inner, inner, 3, second),
                ConvNorm(inner, outputs, 1),
            ]
        same = inputs == outputs and stride == 1
        self.shortcut = None if same else ConvNorm(inputs, outputs, 1, stride)
        self.activation = ACTIVATIONS[c.get("hidden_act", "relu")]

    def __call__(self, x: Any) -> Any:
        change = self.layer[0](x)
        for layer in self.layer[1:]:
            change = layer(ab.relu(change))  # whatever hidden_act is, as in transformers
        return self.activation(change + (x if self.shortcut is None else self.shortcut(x)))


class ResNet(ab.Module):
    def __init__(self, c: Config) -> None:
        width, widths, depths = c["embedding_size"], sizes(c, "hidden_sizes"), sizes(c, "depths")
        self.stem = ConvNorm(c.get("num_channels", 3), width, 7, stride=2)
        self.activation = ACTIVATIONS[c.get("hidden_act", "relu")]
        self.stages: list[dict[str, list[Block]]] = []
        for outputs, depth in zip(widths, depths, strict=True):
            stride = 2 if self.stages or c.get("downsample_in_first_stage") else 1
            rest = [Block(c, outputs, outputs, 1) for _ in range(depth - 1)]
            self.stages.append({"layers": [Block(c, width, outputs, stride), *rest]})
            width = outputs
        self.classifier = ab.Linear(width, len(label_names(c)))

    def __call__(self, pixels: Any) -> Any:
        """Logits (batch, labels) for pixels (batch, channels, height, width) of any size."""
        x = self.activation(self.stem(in_dtype_of(pixels, self.classifier.bias)))
        x = ab.max_pool(x, 3, stride=2, padding=1)
        for stage in self.stages:
            for block in stage["layers"]:
                x = block(x)
        return self.classifier(ab.avg_pool(x, x.shape[2:])[:, :, 0, 0])


def sizes(c: Config, name: str) -> list[int]:
    values = c.get(name)
    if not isinstance(values, list) or any(type(n) is not int or n < 1 for n in values):
        raise ValueError(f"{name} must be a list of positive integers, not {values!r}")
    if len(values) != len(c["hidden_sizes"]):
        raise ValueError(f"{name} must have one entry for each of hidden_sizes, not {values}")
    return values


def load(model: str | Path = DEFAULT_MODEL, target: str = "numpy", *, dtype: Any = None) -> ResNet:
    """Load a checkpoint from a folder or the hub. By default it computes in float32."""
    honoured = {"hidden_act": [*ACTIVATIONS], "layer_type": ["basic", "bottleneck"]}
    honoured |= {f"downsample_in_{part}": [True, False] for part in ("first_stage", "bottleneck")}
    with ab.blank():
        resnet = ResNet(read_config(model, "embedding_size", model_type=["resnet"], **honoured))
    resnet = ab.fill(resnet, ab.load(weights_folder(model)), layout="out_in", rename=OUR_NAMES)
    # Only the model knows which arrays are statistics, which a narrower dtype leaves alone.
    return ab.to(resnet, target, dtype="float32" if dtype is None else dtype)


if __name__ == "__main__":
    main(load, DEFAULT_MODEL)
