"""Find a model's files, in a folder or on the Hugging Face hub, and read its config."""

import json
import math
import re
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


def weights_folder(model: str | Path) -> Path:
    if _is_folder(model):
        return Path(model)
    patterns = ["model*.safetensors", "model.safetensors.index.json"]
    return Path(snapshot_download(str(model), allow_patterns=patterns))


def read_tokenizer(model: str | Path) -> Tokenizer:
    path = _file(model, "tokenizer.json")
    text = json.dumps(_read_json(path))
    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"{path} is not a tokenizer: {error}") from None
    # The file remembers these from whatever the tokenizer was last used for.
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _read_json(path: Path) -> Config:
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
        with suppress(FileNotFoundError, EntryNotFoundError):
            path = _file(model, name)
            if (listed := _read_json(path).get("eos_token_id")) is not None:
                ends = listed if isinstance(listed, list) else [listed]
                if any(type(token) is not int for token in ends):
                    raise ValueError(f"{path}: eos_token_id must be integers, not {listed!r}")
                return ends
    return []


def read_config(model: str | Path, *sizes: str, **supported: list[Any]) -> Config:
    """A model's config, if it has these sizes and only settings that we can honour."""
    path = _file(model, "config.json")
    config = _read_json(path)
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
        if (kind := _misfit(name, value))
    ]
    if faults:
        raise ValueError(f"{path} describes a model that this code cannot run: {'; '.join(faults)}")
    return config


def _misfit(name: str, value: Any) -> str:
    """What a setting should have been. Text such as "false" would otherwise count as true."""
    if name.endswith(("_eps", "_epsilon", "_theta")):
        return "" if type(value) in (int, float) and 0 <= value < math.inf else "a finite number"
    if name in ("tie_word_embeddings", "attention_bias", "mlp_bias") or "scale_attn" in name:
        return "" if value in (True, False) else "true or false"
    if name in ("head_dim", "num_key_value_heads", "n_inner"):
        return "" if value is None or (type(value) is int and value > 0) else "a positive integer"
    return ""
