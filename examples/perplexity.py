"""Measure what quantization costs: a Llama's perplexity on a text, at each width."""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np

import arraybridge as ab
import llama
from generate import DEFAULT_MODEL
from hub import read_tokenizer

WINDOW = 512


def perplexity(model: Any, ids: list[int]) -> float:
    """Over windows that do not overlap; the first token of each is not predicted."""
    surprises = []
    for start in range(0, len(ids) - 1, WINDOW):
        window = ids[start : start + WINDOW]
        chances = ab.to(ab.log_softmax(model([window[:-1]])), "numpy")
        surprises += (-chances[0, np.arange(len(window) - 1), window[1:]]).tolist()
    return math.exp(math.fsum(surprises) / len(surprises))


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
    model = llama.load(arguments.model)
    for bits in (None, 8, 4):
        version = ab.quantize(model, bits) if bits else model
        size, score = ab.summary(version).bytes / 1e6, perplexity(version, ids)
        print(f"{f'{bits} bits' if bits else 'as loaded':>9}: {size:4.0f} MB, {score:.3f}")


if __name__ == "__main__":
    main()
