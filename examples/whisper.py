"""Transcribe a sound file with Whisper, such as openai/whisper-tiny, on any target."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import arraybridge as ab
from encoders import ACTIVATIONS, Attention, Block, in_dtype_of
from hub import Config, read_config, weights_folder

DEFAULT_MODEL = "openai/whisper-tiny"
OUR_NAMES = {"model.encoder": "encoder", "model.decoder": "decoder"}
MULTILINGUAL = 51865
"""A model with fewer tokens knows only English, and its prompt names no language or task."""


def block_parts(c: Config, side: str) -> tuple[Attention, int, str]:
    attention = Attention(c["d_model"], c[f"{side}_attention_heads"])
    return attention, c[f"{side}_ffn_dim"], c.get("activation_function", "gelu")


class Encoder(ab.Module):
    def __init__(self, c: Config) -> None:
        width = c["d_model"]
        self.conv1 = ab.Conv(c["num_mel_bins"], width, (3,), padding=1)
        self.conv2 = ab.Conv(width, width, (3,), stride=2, padding=1)
        self.embed_positions = ab.Embedding(c["max_source_positions"], width)
        self.layers = [Block(*block_parts(c, "encoder")) for _ in range(c["encoder_layers"])]
        self.layer_norm = ab.LayerNorm(width)

    def __call__(self, features: Any) -> Any:
        """States (batch, frames / 2, width) for log-mel features (batch, bins, frames)."""
        positions = self.embed_positions.weight
        ab.assert_shape(features, None, self.conv1.in_channels, 2 * positions.shape[0])
        x = ab.gelu(self.conv1(in_dtype_of(features, self.layer_norm.weight)))
        x = ab.namespace(x).matrix_transpose(ab.gelu(self.conv2(x))) + positions
        for layer in self.layers:
            x = layer(x)
        return self.layer_norm(x)


class DecoderBlock(Block):
    def __init__(self, c: Config) -> None:
        super().__init__(*block_parts(c, "decoder"))
        self.encoder_attn_layer_norm = ab.LayerNorm(c["d_model"])
        self.encoder_attn = Attention(c["d_model"], c["decoder_attention_heads"])

    def __call__(self, x: Any, heard: list[Any], cache: ab.KVCache) -> Any:
        own, normed = self.self_attn, self.self_attn_layer_norm(x)
        mixed, cache = cache.attend(own.queries(normed), *own.keys_and_values(normed))
        x = x + own.out_proj(ab.merge_heads(mixed))
        x = x + self.encoder_attn(self.encoder_attn_layer_norm(x), *heard)
        return self.feed_forward(x), cache


class Decoder(ab.Module):
    def __init__(self, c: Config) -> None:
        self.embed_tokens = ab.Embedding(c["vocab_size"], c["d_model"])
        self.embed_positions = ab.Embedding(c["max_target_positions"], c["d_model"])
        self.layers = [DecoderBlock(c) for _ in range(c["decoder_layers"])]
        self.layer_norm = ab.LayerNorm(c["d_model"])

    def start(self, states: Any, capacity: int) -> tuple[list[Any], list[ab.KVCache]]:
        """Each layer's keys and values for the sound, which no step changes, and empty caches."""
        heard = [layer.encoder_attn.keys_and_values(states) for layer in self.layers]
        return heard, [ab.KVCache(capacity) for _ in self.layers]

    def __call__(self, ids: Any, heard: list[Any], caches: list[ab.KVCache]) -> Any:
        """The states of tokens that follow the cached ones, and the next caches."""
        x = in_dtype_of(self.embed_tokens(ids), self.layer_norm.weight)
        x, caches = x + self.embed_positions(caches[0].positions(x)), list(caches)
        for i, layer in enumerate(self.layers):
            x, caches[i] = layer(x, heard[i], caches[i])
        return self.layer_norm(x), caches


class Whisper(ab.Module):
    def __init__(self, c: Config) -> None:
        self.encoder, self.decoder = Encoder(c), Decoder(c)
        self.longest = c["max_target_positions"]
        if c.get("tie_word_embeddings", True):
            table = self.decoder.embed_tokens.weight
            self.proj_out = ab.Linear.from_weights(table, layout="out_in")
        else:
            self.proj_out = ab.Linear(c["d_model"], c["vocab_size"], bias=False)

    def __call__(self, features: Any, ids: Any) -> Any:
        """Logits (batch, seq, vocab) for features (batch, bins, frames) and ids (batch, seq)."""
        _, seq = ab.assert_shape(ids, features.shape[0], None)
        if seq > self.longest:
            raise IndexError(f"{seq} tokens are more than this model's {self.longest} positions")
        return self.proj_out(self.decoder(ids, *self.decoder.start(self.encoder(features), seq))[0])


def load(model: str | Path = DEFAULT_MODEL, target: str = "numpy", *, dtype: Any = None) -> Whisper:
    """Load a checkpoint from a folder or the hub. By default it computes in float32."""
    sizes = [
        "vocab_size",
        "d_model",
        "num_mel_bins",
        "max_source_positions",
        "max_target_positions",
    ]
    for side in ("encoder", "decoder"):
        sizes += [f"{side}_layers", f"{side}_attention_heads", f"{side}_ffn_dim"]
    c = read_config(model, *sizes, model_type=["whisper"], activation_function=[*ACTIVATIONS])
    with ab.blank():
        whisper = Whisper(c)
    weights = ab.load(weights_folder(model), target, dtype="auto" if dtype is None else dtype)
    return ab.fill(whisper, weights, layout="out_in", rename=OUR_NAMES)


def greedy(
    model: Whisper,
    features: Any,
    prompt: list[Any],
    end: int,
    never: list[int],
    not_first: list[int],
) -> list[int]:
    """The likeliest tokens after a prompt, in which a range lets the model choose from it."""
    heard, caches = model.decoder.start(model.encoder(features), model.longest)
    tokens = prompt[:1]
    while len(tokens) < model.longest:
        hidden, caches = model.decoder(ab.beside(features, [tokens[-1:]]), heard, caches)
        due = prompt[len(tokens)] if len(tokens) < len(prompt) else None
        if isinstance(due, int):
            tokens.append(due)
            continue
        scores = ab.to(model.proj_out(hidden[0, -1, :]), "numpy", dtype="float32").copy()
        if math.isnan(scores.max()):
            raise ValueError("the model gave NaN; arraybridge.crosscheck finds where it begins")
        if due is None:
            scores[never + not_first if len(tokens) == len(prompt) else never] = -math.inf
        choices = due or range(len(scores))
        if (token := choices[scores[choices.start : choices.stop].argmax()]) == end:
            break
        tokens.append(token)
    return tokens[len(prompt) :]


def read_sound(path: str | Path, rate: int) -> Any:
    """The mean of a file's channels, at ``rate`` samples a second."""
    import soundfile
    from scipy.signal import resample_poly

    with open(path, "rb") as file:
        try:
            channels, stored = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise ValueError(f"{path} cannot be read as sound: {error.error_string}") from None
    return resample_poly(channels.mean(axis=1), rate, stored)


def pieces(sound: Any, longest: int) -> Iterator[Any]:
    """Cut where it is quietest in the last sixth of each piece, so that words stay whole."""
    moment = longest // 150
    while len(sound) > longest:
        starts = range(longest - longest // 6, longest - moment, moment // 4)
        cut = min(starts, key=lambda at: abs(sound[at : at + moment]).sum()) + moment // 2
        yield sound[:cut]
        sound = sound[cut:]
    yield sound


def transcribe(
    path: str | Path, model: str | Path = DEFAULT_MODEL, target: str = "numpy", language: str = ""
) -> Iterator[str]:
    """The text of each piece of a sound file. Without ``language``, each piece's is detected."""
    from transformers import GenerationConfig, WhisperProcessor

    whisper, processor = load(model, target), WhisperProcessor.from_pretrained(model)
    settings, extractor = GenerationConfig.from_pretrained(model), processor.feature_extractor
    ids, count = processor.tokenizer.get_added_vocab(), whisper.proj_out.out_features
    start, no_times = ids["<|startoftranscript|>"], ids["<|notimestamps|>"]
    languages = range(start + 1, ids["<|translate|>"] if count >= MULTILINGUAL else start + 2)
    if language and ids.get(f"<|{language}|>") not in languages:
        raise ValueError(f"{model} knows no language {language!r}; give a code such as 'en'")
    task = [ids.get(f"<|{language}|>", languages), ids["<|transcribe|>"]]
    prompt = [start, *(task if count >= MULTILINGUAL else []), no_times]
    never = [*(settings.suppress_tokens or []), *range(start, count)]
    not_first = list(settings.begin_suppress_tokens or [])
    for piece in pieces(read_sound(path, extractor.sampling_rate), extractor.n_samples):
        if piece.any():  # the model makes up words for silence
            features = extractor(piece, sampling_rate=extractor.sampling_rate, return_tensors="np")
            features = ab.to(features["input_features"], target)
            tokens = greedy(whisper, features, prompt, ids["<|endoftext|>"], never, not_first)
            yield processor.decode(tokens, clean_up_tokenization_spaces=False).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description="Print what is said in a sound file.")
    parser.add_argument("path", metavar="sound")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a folder, or a name on the hub")
    parser.add_argument("--target", default="numpy", help="see: arraybridge targets")
    parser.add_argument("--language", default="", help="a code such as en; by default, detected")
    try:
        for text in transcribe(**vars(parser.parse_args())):
            print(text, flush=True)
    except (OSError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
