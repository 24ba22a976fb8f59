"""llama.cpp as a peer: convert the checkpoint to GGUF, and run ``llama-server`` on loopback."""

import json
import re
import shutil
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .plain_llama import read
from .rules import Absent

_CACHE = Path(__file__).parents[2] / "build" / "race"


def serve(folder: Path, kind: str) -> Callable[[list[int], int], dict[str, Any]]:
    """Start a server, which ends with its lane, and return a function that completes a prompt."""
    program = shutil.which("llama-server")
    if program is None:
        raise Absent("llama-server is not on PATH")
    path = _CACHE / f"{folder.name}-{kind}.gguf"
    if not path.exists():
        _convert(folder, kind, path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size 256 --parallel 1 --cache-ram 0"
    log = _CACHE / f"{kind}.log"
    with log.open("w") as output:
        command = [program, "--model", str(path), *options.split()]
        server = subprocess.Popen(command, stdout=output, stderr=output)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def complete(ids: list[int], count: int) -> dict[str, Any]:
        request = {"prompt": ids, "n_predict": count, "samplers": ["top_k"], "top_k": 1}
        body = json.dumps(request | {"return_tokens": True}).encode()
        with direct.open(f"http://127.0.0.1:{port}/completion", body, timeout=300) as reply:
            return json.load(reply)

    while server.poll() is None:
        with suppress(OSError):
            direct.open(f"http://127.0.0.1:{port}/health", timeout=300).close()
            return complete
        time.sleep(0.1)
    raise RuntimeError(f"llama-server stopped with status {server.returncode}; see {log}")


def describe() -> str:
    """The build of llama.cpp. Its speed depends on the vector instructions that it was given."""
    program = shutil.which("llama-server")
    log = _CACHE / "Q8_0.log"
    if program is None or not log.exists():
        return ""
    said = subprocess.run([program, "--version"], capture_output=True, text=True).stderr
    build = "".join(re.findall(r"version: (\w+)", said))
    vectors = sorted(set(re.findall(r"(S?SSE\w*|AVX\w*|NEON) = 1", log.read_text("utf-8"))))
    text = f"llama.cpp is build {build}, compiled for {', '.join(vectors)}."
    if vectors == ["SSE3"]:
        text += " It does not use AVX, so a build for this processor would be a harder peer."
    return text


def _convert(folder: Path, kind: str, path: Path) -> None:
    import gguf

    config, weights = read(folder)
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    head = config["hidden_size"] // heads
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(draft := path.with_suffix(".part"), "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(tokenizer["vocab"], key=tokenizer["vocab"].get))
    writer.add_token_merges(tokenizer["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in weights.items():
        if name.endswith(("q_proj", "k_proj")):  # llama.cpp's rope pairs neighbours
            weight = weight.reshape(-1, 2, head // 2, weight.shape[1]).swapaxes(1, 2)
            weight = weight.reshape(-1, weight.shape[-1])
        stored = gguf.GGMLQuantizationType[kind if weight.ndim == 2 else "F32"]
        packed = gguf.quants.quantize(weight, stored)
        writer.add_tensor(f"{names[f'model.{name}']}.weight", packed, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.replace(path)
