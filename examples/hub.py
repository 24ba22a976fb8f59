"""Find a model's files, in a folder or on the Hugging Face hub, and read its config."""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import EntryNotFoundError
from tokenizers import Tokenizer

Config = dict[str, Any]


def _is_folder(model: str | Path) -> bool:
    if Path(model).is_dir():
        return True
    if isinstance(model, Path) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model):
        raise FileNotFoundError(f"{model} is neither a folder nor a name such as 'owner/model'")
    return False


def _file(model: str | Path, name: str) -> Path:
    return Path(model, name) if _is_folder(model) else Path(hf_hub_download(str(model), name))


def optional_file(model: str | Path, name: str) -> Path | None:
    with suppress(EntryNotFoundError):
        return path if (path := _file(model, name)).exists() else None
    return None


def weights_folder(model: str | Path) -> Path:
    if _is_folder(model):
        return Path(model)
    patterns = ["model*.safetensors", "model.safetensors.index.json"]
    return Path(snapshot_download(str(model), allow_patterns=patterns))


def read_tokenizer(model: str | Path) -> Tokenizer:
    path = _file(model, "tokenizer.json")
    text = json.dumps(read_json(path))
    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"{path} is not a tokenizer: {error}") from None
    # The file remembers these from whatever the tokenizer was last used for.
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def read_json(path: Path) -> Config:
    try:
        parsed = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise ValueError(f"{path} must hold a JSON object")
    return parsed


def end_tokens(model: str | Path) -> list[int]:
    """The tokens that end a text: those of the generation config, or else of the config."""
    for name in ("generation_config.json", "config.json"):
        path = optional_file(model, name)
        if path and (listed := read_json(path).get("eos_token_id")) is not None:
            ends = listed if isinstance(listed, list) else [listed]
            if any(type(token) is not int for token in ends):
                raise ValueError(f"{path}: eos_token_id must be integers, not {listed!r}")
            return ends
    return []


def read_config(
    model: str | Path, *sizes: str, defaults: Config | None = None, **supported: list[Any]
) -> Config:
    """A model's config, if it has these sizes and only settings that we can honour."""
    path = _file(model, "config.json")
    config = (defaults or {}) | read_json(path)
    faults = [
        f"{name} is {config[name]!r}, but only {values} would work"
        for name, values in (supported | {"quantization_config": [None]}).items()
        if name in config and config[name] not in values
    ]
    faults = faults or [
        f"{name} must be a positive integer, not {config.get(name)!r}"
        for name in sizes
        if type(config.get(name)) is not int or config[name] < 1
    ]
    faults += [
        f"{name} must be {kind}, not {value!r}"
        for name, value in config.items()
        for pattern, kind, fits in _KINDS
        if re.fullmatch(pattern, name) and not fits(value)
    ]
    if faults:
        raise ValueError(f"{path} describes a model that this code cannot run: {'; '.join(faults)}")
    return config


def _count(least: int, most: float = math.inf) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and least <= value <= most


def _real(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


# A pattern of names, what those settings must be, and the test. "false" would count as true.
_KINDS: list[tuple[str, str, Callable[[Any], bool]]] = [
    (".*_(eps|epsilon|theta)", "a finite number", _real),
    (".*_softcapping", "a positive number", lambda x: x is None or (_real(x) and x > 0)),
    ("query_pre_attn_scalar", "a positive number", lambda x: _real(x) and x > 0),
    ("tie_word_embeddings|(attention|mlp)_bias|scale_attn.*|use_sliding_window|norm_topk_prob",
     "true or false", lambda x: x in (True, False)),
    ("head_dim|num_key_value_heads|n_inner", "a positive integer",
     lambda x: x is None or _count(1)(x)),
    ("num_hidden_layers|n_layer", "a count of at most 10,000", _count(1, 10_000)),
    ("num_experts_per_tok|moe_intermediate_size|decoder_sparse_step|sliding_window_pattern",
     "a positive integer", _count(1)),
    ("num_(local_)?experts|max_window_layers", "a count", _count(0)),
    ("sliding_window", "a count of tokens", lambda x: x is None or _count(0)(x)),
    ("mlp_only_layers", "a list of integers",
     lambda x: x is None or (isinstance(x, list) and all(map(_count(0), x)))),
    ("layer_types", "a list", lambda x: isinstance(x, list | None)),
    ("rope_(scaling|parameters)", "an object", lambda x: isinstance(x, dict | None)),
]  # fmt: skip
