"""Measure what quantization costs: a language model's perplexity on a text, at each width."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import arraybridge as ab
from generate import DEFAULT_MODEL, load
from hub import read_tokenizer

WINDOW = 512


def predictions(model: Any, ids: list[int]) -> Iterator[tuple[np.ndarray, list[int]]]:
    """For each window, log probabilities and the tokens that they predict: all but its first."""
    for start in range(0, len(ids) - 1, WINDOW):
        window = ids[start : start + WINDOW]
        yield ab.to(ab.log_softmax(model([window[:-1]])), "numpy")[0], window[1:]


def perplexity(model: Any, ids: list[int]) -> float:
    chances = [x[np.arange(len(tokens)), tokens] for x, tokens in predictions(model, ids)]
    return math.exp(-np.concatenate(chances).mean(dtype=np.float64))


def divergence(original: Any, model: Any, ids: list[int]) -> float:
    """The mean KL divergence of a model's predictions from the original's, in nats."""
    pairs = zip(predictions(original, ids), predictions(model, ids), strict=True)
    each = [(np.exp(p) * (p - q)).sum(-1) for (p, _), (q, _) in pairs]
    return float(np.concatenate(each).mean(dtype=np.float64))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--start", default="", help="skip to where these words first appear")
    parser.add_argument("--tokens", type=int, default=8 * WINDOW)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    try:
        text = " ".join(arguments.text.read_text("utf-8-sig").split())
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {arguments.text} as UTF-8: {error}")
    if arguments.start not in text:
        parser.error(f"{arguments.start!r} is not in the text")
    ids = read_tokenizer(arguments.model).encode(text[text.index(arguments.start) :]).ids
    if len(ids := ids[: arguments.tokens]) < 2:
        parser.error("the text must have at least two tokens")
    model = load(arguments.model)
    for bits in (None, 8, 4):
        version = ab.quantize(model, bits) if bits else model
        size, score = ab.summary(version).bytes / 1e6, perplexity(version, ids)
        name = f"{bits} bits" if bits else "as loaded"
        loss = f", KL divergence {divergence(model, version, ids):.4f}" if bits else ""
        print(f"{name:>9}: {size:5.1f} MB, perplexity {score:.3f}{loss}")


if __name__ == "__main__":
    main()
