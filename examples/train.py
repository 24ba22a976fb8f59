"""Fine-tune a language model on a text with LoRA, on any target that has gradients."""

import argparse
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import arraybridge as ab
import generate
from hub import read_tokenizer

ADAPTED = ("q_proj", "v_proj", "c_attn")
TEXT = (
    "The lighthouse at Varn Point is kept by a heron named Odile. Every evening she climbs ninety "
    "steps, winds the brass clock, and counts the fishing boats home in the order that they left."
)


def add_adapters(node: Any, rank: int, rng: np.random.Generator) -> None:
    """Wrap the layers that make attention's queries and values, in place."""
    if isinstance(node, list):
        for child in node:
            add_adapters(child, rank, rng)
    elif isinstance(node, ab.Module):
        for name, child in vars(node).items():
            if name in ADAPTED:
                setattr(node, name, ab.LoRA(child, rank, rng))
            else:
                add_adapters(child, rank, rng)


def is_adapter(name: str) -> bool:
    return name.endswith((".down", ".up"))


def adapter_of(model: Any) -> dict[str, Any]:
    return {name: x for name, x in model.parameters().items() if is_adapter(name)}


def load(checkpoint: str | Path, target: str, bits: int | None = None, rank: int = 8) -> Any:
    """The checkpoint with new adapters, which change nothing yet."""
    # An adapter takes its base's dtype, and half precision would round small updates away.
    model = generate.load(checkpoint, target, dtype="float32")
    model = ab.quantize(model, bits) if bits else model
    add_adapters(model, rank, np.random.default_rng(0))
    return model


def loss(model: Any, ids: Any) -> Any:
    """The mean cross-entropy of each token, given those before it."""
    return ab.namespace(ids).mean(ab.cross_entropy(model(ids[:, :-1]), ids[:, 1:]))


@ab.compile
def step(model: Any, moments: Any, ids: Any, rate: Any) -> Any:
    """One step of Adam: the loss, and the next adapter and moments."""
    value, grads = ab.value_and_grad(loss, only=is_adapter)(model, ids)
    adapter, moments = adapter_of(model), dict(moments)
    for name, grad in grads.items():
        mean, square = moments[name]
        mean, square = moments[name] = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        adapter[name] = adapter[name] - rate * mean / (square**0.5 + 1e-8)
    return value, adapter, moments


def train(model: Any, tokens: list[int], length: int, rate: float) -> Iterator[tuple[float, Any]]:
    """Without end: the loss on a random window of the tokens, and the model after learning it."""
    if len(tokens) < 2 or length < 1:
        raise ValueError("the text needs at least two tokens, and the length must be positive")
    target, rng = generate.home_of(model), np.random.default_rng(0)
    moments = {name: (0 * x, 0 * x) for name, x in adapter_of(model).items()}
    for count in range(1, sys.maxsize):
        start = rng.integers(max(len(tokens) - length, 1))
        ids = ab.to([tokens[start : start + length + 1]], target)
        # As an array, since each new value of a Python number would be compiled anew.
        corrected = ab.beside(ids, rate * (1 - 0.999**count) ** 0.5 / (1 - 0.9**count))
        value, adapter, moments = step(model, moments, ids, corrected)
        model = ab.fill(model, adapter, partial=True)
        yield float(value), model


def parse_arguments(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text", nargs="?", type=Path, help="a file to learn; by default two sentences")
    add("--model", default=generate.DEFAULT_MODEL, help="a folder, or a name on the hub")
    add("--target", default="torch", help="see: arraybridge targets")
    add("--bits", type=int, choices=[8, 4], help="quantize the weights that stay fixed")
    add("--steps", type=int, default=20)
    add("--length", type=int, default=64, help="the tokens in each step")
    add("--rank", type=int, default=8)
    add("--rate", type=float, default=3e-3, help="the learning rate")
    add("--output", type=Path, default="adapter.safetensors")
    return parser.parse_args(argv)


def main(arguments: argparse.Namespace) -> None:
    ab.backend_of(arguments.target)  # a wrong target should not wait for a download
    if not arguments.output.parent.is_dir():
        raise FileNotFoundError(f"there is no folder for {arguments.output}")
    text = arguments.text.read_text("utf-8") if arguments.text else TEXT
    tokenizer = read_tokenizer(arguments.model)
    tokens = tokenizer.encode(text).ids
    model = base = load(arguments.model, arguments.target, arguments.bits, arguments.rank)
    steps = islice(train(base, tokens, arguments.length, arguments.rate), arguments.steps)
    for count, (value, model) in enumerate(steps, 1):  # noqa: B007
        print(f"step {count}: loss {value:.6f}", flush=True)

    ab.save(arguments.output, adapter_of(model))
    tuned = ab.fill(base, ab.load(arguments.output, arguments.target), partial=True)
    after = float(loss(tuned, ab.to([tokens[: arguments.length + 1]], arguments.target)))
    print(f"Saved {arguments.output}. Loaded again, its loss on the first tokens is {after:.6f}")


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (OSError, ValueError, TypeError) as error:
        print(f"train.py: {error}", file=sys.stderr)
        sys.exit(2)
