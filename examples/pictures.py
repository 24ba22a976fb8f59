"""Label an image file with a classifier. vit.py and resnet.py share this."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import arraybridge as ab
from hub import Config, read_config


def label_names(c: Config) -> list[str]:
    """A config leaves the names out if they are the default ones."""
    names = c.get("id2label") or {}
    return [names.get(str(i), f"LABEL_{i}") for i in range(len(names) or c.get("num_labels", 2))]


def read_picture(path: str | Path, model: str | Path) -> Any:
    """Pixels (1, channels, height, width) on the host, prepared as the checkpoint asks."""
    from PIL import Image, ImageOps
    from transformers import AutoImageProcessor

    with Image.open(path) as file:
        # A camera stores a picture as its sensor lay, with a note of how to turn it.
        picture = ImageOps.exif_transpose(file)
    if picture.mode.startswith("I;16"):  # converting would clip all but the darkest greys
        picture = picture.convert("I").point(lambda value: value / 257)
    picture = picture.convert("L" if read_config(model).get("num_channels") == 1 else "RGB")
    processor = AutoImageProcessor.from_pretrained(model, backend="pil", trust_remote_code=False)
    return processor(picture, return_tensors="np")["pixel_values"]


def main(load: Callable[..., Any], default_model: str) -> None:
    parser = argparse.ArgumentParser(description="Print the likeliest labels of an image file.")
    parser.add_argument("image")
    parser.add_argument("--model", default=default_model, help="a folder, or a name on the hub")
    parser.add_argument("--target", default="numpy", help="see: arraybridge targets")
    arguments = parser.parse_args()
    try:
        pixels = ab.to(read_picture(arguments.image, arguments.model), arguments.target)
        logits = load(arguments.model, arguments.target)(pixels)[0, :]
    except (OSError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    c = read_config(arguments.model)
    names, independent = label_names(c), c.get("problem_type") == "multi_label_classification"
    chances = ab.sigmoid(logits) if independent or len(names) == 1 else ab.softmax(logits)
    for chance, i in zip(*ab.to(ab.top_k(chances, min(5, len(names))), "numpy"), strict=True):
        print(f"{chance:6.1%}  {names[i]}")
