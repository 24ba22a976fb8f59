"""Continue one or more prompts with a language model, on any target."""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers.decoders import DecodeStream

import arraybridge as ab
import chat
import gemma
import gpt2
import llama
import qwen
from hub import end_tokens, read_config, read_tokenizer

FAMILIES = {kind: x for x in (llama, qwen, gemma) for kind in x.DEFAULTS} | {"gpt2": gpt2}
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load(model: str | Path, target: str = "numpy", *, dtype: Any = None) -> Any:
    """Load a checkpoint of any family, from a folder or the hub."""
    kind = read_config(model, model_type=[*FAMILIES]).get("model_type", "llama")
    return FAMILIES[kind].load(model, target, dtype=dtype)


def step(model: Any, tokens: Any, caches: list[ab.KVCache], keep: Any) -> Any:
    """The logits (batch, vocab) for what follows these tokens, and the next caches."""
    hidden, caches = model.hidden(tokens, caches, keep)
    return model.lm_head(hidden[:, -1, :]), caches


compiled_step = ab.compile(step)


def generate(model: Any, ids: Any, new_tokens: int, **options: Any) -> Any:
    """The tokens (batch, new_tokens) that follow ``ids``. It takes the options of `stream`."""
    steps = list(stream(model, ids, new_tokens, **options))
    tokens = np.array(steps, np.int64).reshape(len(steps), len(as_prompts(ids)))
    return ab.to(np.ascontiguousarray(tokens.T), home_of(model))


def stream(
    model: Any,
    ids: Any,
    new_tokens: int,
    *,
    end: int | list[int] | None = None,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    seed: int | None = None,
) -> Iterator[np.ndarray]:
    """Yield each step's tokens (batch,). ``ids`` is (batch, seq), or lists of different lengths.

    A temperature of 0 is greedy. A prompt that has reached an ``end`` token repeats it until all
    have. Tokens are drawn on the host, so one seed gives the same draws on every target.
    """
    if not (new_tokens >= 0 and temperature >= 0 and 0 < top_p <= 1) or (top_k or 0) < 0:
        raise ValueError(
            "new_tokens, temperature and top_k must be at least 0, and top_p in (0, 1]"
        )
    prompts, target, rng = as_prompts(ids), home_of(model), np.random.default_rng(seed)
    seq = max(map(len, prompts))
    tokens = np.array([[0] * (seq - len(prompt)) + prompt for prompt in prompts])
    real = np.array([[i >= seq - len(prompt) for i in range(seq)] for prompt in prompts])
    keep = None if real.all() else ab.to(real, target)
    caches, ended = model.caches(seq + new_tokens - 1), np.zeros(len(prompts), bool)
    for number in range(new_tokens):
        # The prompt's shape comes once, so compiling for it would cost more than it saves.
        run = compiled_step if number else step
        logits, caches = run(model, ab.to(tokens, target), caches, keep)
        logits = ab.to(logits, "numpy", dtype="float32")
        chosen = np.where(ended, tokens[:, -1], sample(logits, temperature, top_k, top_p, rng))
        yield chosen
        if end is not None and (ended := np.isin(chosen, end)).all():
            return
        tokens, keep = chosen[:, None], None


def sample(
    logits: np.ndarray,
    temperature: float,
    top_k: int | None,
    top_p: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw a token from each row of logits."""
    if np.isnan(logits.max()):
        raise FloatingPointError("the model gave NaN; arraybridge.crosscheck finds where it begins")
    if temperature == 0:
        return logits.argmax(-1)
    scores = logits.astype(np.float64) / temperature
    if top_k or top_p < 1:
        ranked = -np.sort(-scores)[:, : top_k or None]
        chances = ab.softmax(ranked)
        needed = np.cumsum(chances, -1) - chances < top_p
        least = np.where(needed, ranked, np.inf).min(-1, keepdims=True)
        scores = np.where(scores >= least, scores, -np.inf)
    # Each token has noise of its own, so rounding changes a draw only where two nearly tie.
    return (scores + rng.gumbel(size=scores.shape)).argmax(-1)


def as_prompts(ids: Any) -> list[list[int]]:
    rows = ab.to(ids, "numpy") if ab.is_array(ids) else [ab.to(row, "numpy") for row in ids]
    if len(rows) == 0 or any(row.ndim != 1 or row.size == 0 for row in rows):
        raise ab.ShapeError("ids must be (batch, seq) or a list of lists, with no empty prompt")
    return [row.tolist() for row in rows]


def home_of(model: Any) -> str:
    return ab.target_of(next(iter(model.parameters().values())))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "prompts",
        nargs="*",
        default=["Once upon a time, in a small village by the sea,"],
        metavar="prompt",
    )
    add("--model", default=DEFAULT_MODEL, help="a folder, or a name on the hub")
    add("--target", default="numpy", help="see: arraybridge targets")
    add("--chat", action="store_true", help="answer each prompt, by the model's chat template")
    add("--tokens", type=int, default=64, help="the most new tokens")
    add("--bits", type=int, choices=[8, 4], help="quantize the weights")
    add("--temperature", type=float, default=0.0, help="0 is greedy")
    add("--top-k", type=int)
    add("--top-p", type=float, default=1.0)
    add("--seed", type=int)
    add("--explain", action="store_true", help="say which kernels do the work")
    add("--crosscheck", action="store_true", help="check a pass on every target")
    return parser.parse_args()


def main(arguments: argparse.Namespace) -> int:
    ab.backend_of(arguments.target)  # a wrong target should not wait for a download
    read_config(arguments.model, model_type=[*FAMILIES])  # nor should a wrong model
    tokenizer = read_tokenizer(arguments.model)
    if arguments.chat:
        prompts = [chat.encode(arguments.model, tokenizer, text) for text in arguments.prompts]
    else:
        prompts = [tokenizer.encode(text).ids for text in arguments.prompts]
    model = load(arguments.model, arguments.target)
    if arguments.bits:
        model = ab.quantize(model, arguments.bits)
    options = {name: vars(arguments)[name] for name in ("temperature", "top_k", "top_p", "seed")}
    options["end"] = end_tokens(arguments.model)

    print("Warming up; the first run on a machine compiles the kernels.", file=sys.stderr)
    kernels = ab.explain(generate, model, prompts, min(arguments.tokens, 2))
    decoder, steps, times = DecodeStream(prompts[0], skip_special_tokens=True), [], []
    print("" if arguments.chat else arguments.prompts[0], end="", flush=True)
    for tokens in stream(model, prompts, arguments.tokens, **options):
        print(decoder.step(tokenizer, int(tokens[0])) or "", end="", flush=True)
        steps.append(tokens.tolist())
        times.append(time.perf_counter())
    print()
    for row, prompt in enumerate(prompts[1:], 1):
        new = [tokens[row] for tokens in steps]
        last = next((i for i, token in enumerate(new) if token in options["end"]), len(new))
        print(f"\n{tokenizer.decode(([] if arguments.chat else prompt) + new[: last + 1])}")
    if len(times) > 1:
        rate = (len(times) - 1) * len(prompts) / (times[-1] - times[0])
        print(f"\n{len(times)} tokens on {home_of(model)}, {rate:.1f} tokens/s")
    if arguments.explain:
        print(f"\n{kernels}")
    if arguments.crosscheck:
        report = ab.crosscheck(model, np.array(prompts[:1]))
        print(f"\n{report}")
        return 0 if report.ok else 1
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(parse_arguments()))
    except (OSError, ValueError, IndexError) as error:
        print(f"generate.py: {error}", file=sys.stderr)
        sys.exit(2)
