"""The rows that run SmolLM2-135M: decoding, prefill and training."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from arraybridge._measure.clock import seconds

from . import llama_cpp
from .plain_llama import PlainLlama
from .rules import US, Entry, Figures, Goal, Row, timed, worst_speedup

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PARAMETERS = 134_515_008
PROMPT, STEPS = 32, 32


def example(name: str) -> Any:
    sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
    return import_module(name)


@cache
def folder() -> Path:
    from huggingface_hub import snapshot_download, utils

    files = ["config.json", "model.safetensors", "tokenizer.json"]
    with utils.disable_progress_bars():
        return Path(snapshot_download(NAME, allow_patterns=files))


def prompt(length: int) -> np.ndarray:
    """Counting, whose next token is so clear that 8-bit weights must find it too."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder() / "tokenizer.json"))
    return np.array([tokenizer.encode(", ".join(map(str, range(1, 100)))).ids[:length]])


def _transformers() -> Any:
    import torch
    import transformers

    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(folder(), dtype=torch.float32)


def _arraybridge(bits: int | None) -> Any:
    import arraybridge as ab

    model = example("llama").load(folder())
    return ab.quantize(model, bits) if bits else model


def last_logits(model: Any, *pieces: np.ndarray) -> np.ndarray:
    """Feed the example model a sequence in pieces, and return the logits after the last."""
    caches = model.caches(sum(piece.shape[1] for piece in pieces))
    for piece in pieces:
        hidden, caches = model.hidden(piece, caches)
    return model.lm_head(hidden[:, -1, :])[0]


def _prefill(run: Callable[[np.ndarray], Any], length: int) -> Entry:
    call = partial(run, prompt(length))
    return Entry(lambda: np.asarray(call()), lambda: seconds(call, 0.3) / length)


def _prefill_arraybridge(length: int) -> Entry:
    return _prefill(partial(last_logits, _arraybridge(None)), length)


def _prefill_transformers(length: int) -> Entry:
    import torch

    model = torch.inference_mode()(_transformers())
    return _prefill(lambda ids: model(torch.asarray(ids), logits_to_keep=1).logits[0, 0], length)


def _prefill_plain(length: int) -> Entry:
    model = PlainLlama(folder(), length)
    return _prefill(lambda ids: model(ids[0], 0), length)


def right_logits(length: int) -> np.ndarray:
    return _prefill_transformers(length).answer()


def _decoding(stream: Callable[[], Iterator[int]], **more: Callable[[], Any]) -> Entry:
    """``stream`` yields the token that the prompt gives, and then one for each timed step."""

    def measure() -> float:
        return median(np.diff([perf_counter() for _ in stream()]).tolist())

    return Entry(lambda: {"tokens": list(stream())} | {k: f() for k, f in more.items()}, measure)


def _decode_arraybridge(bits: int | None, length: int) -> Entry:
    model, ids, stream = _arraybridge(bits), prompt(length), example("generate").stream
    one_step = {} if bits else {"logits": partial(last_logits, model, ids[:, :-1], ids[:, -1:])}
    return _decoding(lambda: (int(t[0]) for t in stream(model, ids, STEPS + 1)), **one_step)


def _decode_without_numba(length: int) -> Entry:
    os.environ["ARRAYBRIDGE_DISABLE"] = "numba"
    return _decode_arraybridge(None, length)


def _decode_transformers(length: int) -> Entry:
    import torch

    model, first = torch.inference_mode()(_transformers()), torch.asarray(prompt(length))

    def stream() -> Iterator[int]:
        ids, past = first, None
        for _ in range(STEPS + 1):
            output = model(ids, cache=past, use_cache=True, logits_to_keep=1)
            ids, past = output.logits.argmax(-1), output.cache
            yield int(ids)

    return _decoding(stream, logits=lambda: model(first).logits[0, -1])


def _decode_plain(length: int) -> Entry:
    model, first = PlainLlama(folder(), length + STEPS), prompt(length)[0]

    def stream() -> Iterator[int]:
        ids, start = first, 0
        for _ in range(STEPS + 1):
            ids, start = model(ids, start).argmax(0, keepdims=True), start + len(ids)
            yield int(ids[0])

    return _decoding(stream, logits=partial(model, first, 0))


def _decode_llama_cpp(kind: str, length: int) -> Entry:
    complete = partial(llama_cpp.serve(folder(), kind), prompt(length)[0].tolist(), STEPS + 1)
    # Its clock starts at the first new token, but it divides by a count that includes that one.
    return Entry(
        lambda: {"tokens": complete()["tokens"]},
        lambda: complete()["timings"]["predicted_ms"] / 1e3 / STEPS,
    )


def _right_tokens(length: int) -> Any:
    return _decode_transformers(length).answer()


def _train_arraybridge(length: int) -> Entry:
    import arraybridge as ab

    model = example("llama").load(folder(), "torch:cpu", dtype="float32")
    step, ids = ab.value_and_grad(example("train").loss), ab.to(prompt(length), "torch:cpu")
    return timed(lambda: step(model, ids)[1]["embed_tokens.weight"])


def _train_transformers(length: int, dtype: str = "float32") -> Entry:
    import torch

    model, ids = _transformers().to(getattr(torch, dtype)), torch.asarray(prompt(length))

    @torch.enable_grad()
    def step() -> Any:
        model.zero_grad()
        logits = model(ids[:, :-1], use_cache=False).logits
        torch.nn.functional.cross_entropy(logits[0], ids[0, 1:]).backward()
        return model.get_input_embeddings().weight.grad

    return timed(step)


def _right_gradient(length: int) -> np.ndarray:
    return _train_transformers(length, "float64").answer()


def _rate(contender: str, figures: Figures) -> float:
    return 1 / max([times[contender] for times in figures.values()])


_EIGHT, _BARE = f"{US}, 8 bits", f"{US}, no Numba"

decode = Row(
    name="decode",
    title="SmolLM2-135M, decode",
    method=f"{STEPS} greedy steps with a cache, after a prompt of {PROMPT} tokens. arraybridge "
    "runs the compiled step of `examples/generate.py` on NumPy arrays, with float32 activations "
    "over the checkpoint's bfloat16 weights. transformers (a bare loop over the model) and plain "
    "NumPy hold float32 weights. llama.cpp reports its own time, through `llama-server`; it "
    "rounds activations to the weights' width. Everyone's tokens must equal transformers', and "
    "the float32 contenders' logits must too.",
    cases={"decode": PROMPT},
    contenders={
        US: partial(_decode_arraybridge, None),
        _EIGHT: partial(_decode_arraybridge, 8),
        _BARE: _decode_without_numba,
        "transformers": _decode_transformers,
        "plain NumPy": _decode_plain,
        "llama.cpp, bfloat16": partial(_decode_llama_cpp, "BF16"),
        "llama.cpp, 8 bits": partial(_decode_llama_cpp, "Q8_0"),
    },
    reference=_right_tokens,
    remark=llama_cpp.describe,
    goals=[
        Goal("with float32 accuracy", partial(_rate, US), unit=" tokens/s"),
        Goal("transformers", worst_speedup("transformers"), 3),
        Goal("plain NumPy", worst_speedup("plain NumPy"), 2),
        Goal("llama.cpp in bfloat16", worst_speedup("llama.cpp, bfloat16")),
        Goal("at 8 bits", partial(_rate, _EIGHT), unit=" tokens/s"),
        Goal("llama.cpp, both at 8 bits", worst_speedup("llama.cpp, 8 bits", ours=_EIGHT), 2),
        Goal("plain NumPy, with no Numba", worst_speedup("plain NumPy", ours=_BARE), 1),
    ],
    unit="seconds a token",
    rounds=3,
)

prefill = Row(
    name="prefill",
    title="SmolLM2-135M, prefill of 128 tokens",
    method="Everyone fills a cache and computes the logits of the last token alone.",
    cases={"prefill": 128},
    contenders={
        US: _prefill_arraybridge,
        "transformers": _prefill_transformers,
        "plain NumPy": _prefill_plain,
    },
    reference=right_logits,
    goals=[
        Goal("with float32 accuracy", partial(_rate, US), unit=" tokens/s"),
        Goal("transformers", worst_speedup("transformers"), 1.5),
        Goal("plain NumPy", worst_speedup("plain NumPy")),
    ],
    unit="seconds a token",
    rounds=3,
)

training = Row(
    name="training",
    title="SmolLM2-135M, a training step on torch",
    method="The loss and its gradient for every weight, in float32, with no optimizer. arraybridge "
    "runs the loss of `examples/train.py` under `value_and_grad`. The table's gradient is checked "
    "against transformers' in float64. transformers' own in float32 is 2e-4 from that, so it is "
    "allowed 1e-3.",
    cases={"32 tokens": 32, "256 tokens": 256},
    contenders={US: _train_arraybridge, "transformers": _train_transformers},
    reference=_right_gradient,
    tolerances={"transformers": 1e-3},
    goals=[Goal("transformers", worst_speedup("transformers"), 0.95)],
    rounds=3,
)
