"""Each family of language models against transformers, on small random checkpoints."""

import json

import numpy as np
import pytest
import torch
import transformers

import arraybridge as ab
import gemma
import generate
import llama
import qwen

SIZES = {
    "vocab_size": 60, "hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 0.01,
}  # fmt: skip
LLAMA3 = {
    "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}  # fmt: skip
WINDOW = {"use_sliding_window": True, "sliding_window": 3}
GEMMA = {"head_dim": 12, "sliding_window": 3, "query_pre_attn_scalar": 5}
MIXTURE = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
LINEAR = {"rope_type": "linear", "factor": 4.0}

# As transformers 4 wrote them. A checkpoint is tried with this config, and with what 5 makes of it.
CONFIGS = {
    "llama": {"rope_scaling": LLAMA3, "rope_theta": 50.0, "head_dim": 16},
    "mistral": {"sliding_window": 3, "head_dim": 6},
    "mistral with layer types": {
        "sliding_window": 3, "head_dim": 6, "layer_types": ["full_attention", "sliding_attention"],
    },
    "qwen2": WINDOW | {"max_window_layers": 1, "tie_word_embeddings": True},
    "qwen2 with its window off": {"sliding_window": 3, "max_window_layers": 0},
    "qwen3": WINDOW | {
        "attention_bias": True, "layer_types": ["sliding_attention", "full_attention"],
    },
    "qwen3_moe": MIXTURE | WINDOW | {"norm_topk_prob": True, "mlp_only_layers": [0]},
    "qwen3_moe with fused experts": MIXTURE | {"decoder_sparse_step": 2, "head_dim": 6},
    "gemma2": GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 4.0},
    "gemma2 with its own caps": GEMMA | {"tie_word_embeddings": False, "attention_bias": True},
    "gemma3_text": GEMMA | {
        "sliding_window_pattern": 2, "rope_scaling": LINEAR, "rope_theta": 500.0,
        "rope_local_base_freq": 20.0,
    },
    "gemma3_text with its own ropes": GEMMA | {
        "layer_types": ["full_attention", "sliding_attention"], "final_logit_softcapping": 4.0,
        "attn_logit_softcapping": 1.0,
    },
}  # fmt: skip
ON_JAX = ["gemma3_text"]  # its compilations take longer than all the rest
PROMPTS = [[5, 9, 1, 30, 8, 41, 17], [7, 2]]


def write_config(folder, name, **changes):
    config = {"model_type": name.split()[0]} | SIZES | CONFIGS.get(name, {}) | changes
    (folder / "config.json").write_text(json.dumps(config))


def checkpoint(folder, name):
    write_config(folder, name)
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(folder)
    reference = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for parameter in reference.eval().parameters():
        parameter.data += torch.randn_like(parameter) * 0.25
    reference.save_pretrained(folder, save_original_format="fused" not in name)
    return reference.requires_grad_(False)


def greedy(reference, prompt, count):
    ids = torch.tensor([prompt])
    for _ in range(count):
        ids = torch.cat([ids, reference(ids, use_cache=False).logits[:, -1:].argmax(-1)], 1)
    return ids[0, len(prompt) :].tolist()


def assert_logits(model, reference, target="numpy"):
    ours = ab.to(model(ab.to(PROMPTS[:1], target)), "numpy")
    theirs = reference(torch.tensor(PROMPTS[:1])).logits.numpy()
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3, strict=True)


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_and_tokens_past_the_window_are_those_of_transformers(tmp_path, name):
    reference = checkpoint(tmp_path, name)
    tokens = [greedy(reference, prompt, 8) for prompt in PROMPTS]
    if "layer types" not in name:  # transformers saves that one as another model_type
        assert_logits(generate.load(tmp_path), reference)
    write_config(tmp_path, name)
    for target in ["numpy", "torch:cpu", *["jax:cpu"] * (name in ON_JAX)]:
        assert_logits(model := generate.load(tmp_path, target), reference, target)
        assert ab.to(generate.generate(model, PROMPTS, 8), "numpy").tolist() == tokens


@pytest.mark.parametrize("name", ["qwen3_moe", "gemma2", "gemma3_text"])
def test_each_step_after_left_padding_has_the_logits_of_transformers(tmp_path, name):
    """A random Gemma soon repeats one token, which would hide a fault from greedy decoding."""
    reference, ids = checkpoint(tmp_path, name), np.random.default_rng(0).integers(60, size=(2, 16))
    expected = (
        reference(torch.tensor(ids[:1])).logits[0],
        reference(torch.tensor(ids[1:, 3:])).logits[0],
    )
    model, keep = generate.load(tmp_path), np.arange(4) >= np.array([[0], [3]])
    logits, caches = generate.step(model, ids[:, :4], model.caches(16), keep)
    for at in range(4, 16):
        np.testing.assert_allclose(logits, [expected[0][at - 1], expected[1][at - 4]], atol=1e-3)
        logits, caches = generate.step(model, ids[:, at : at + 1], caches, None)


@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3_moe", "gemma2 with its own caps"])
def test_transformers_reads_a_model_that_was_tuned_here(tmp_path, name):
    before = checkpoint(tmp_path, name)
    model, ids = generate.load(tmp_path, "torch:cpu"), torch.tensor(PROMPTS[:1])
    weights = [x.requires_grad_() for x in model.parameters(trainable=True).values()]
    ab.cross_entropy(model(ids[:, :-1]), ids[:, 1:]).mean().backward()
    torch.optim.SGD(weights, 0.1).step()
    ab.save(tmp_path / "model.safetensors", model, layout="out_in")

    # The same step, taken by transformers.
    before.requires_grad_()(ids, labels=ids).loss.backward()
    torch.optim.SGD(before.parameters(), 0.1).step()
    after, report = type(before).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    expected = before.state_dict()
    torch.testing.assert_close(after.state_dict(), expected, atol=1e-4, rtol=0)
    assert_logits(generate.load(tmp_path), before.requires_grad_(False))
    assert_logits(ab.fill(model, ab.load(tmp_path)), before)


@pytest.mark.parametrize("name", ["llama", "qwen3_moe", "gemma2"])
def test_narrower_models_keep_their_dtype_and_stay_near(tmp_path, name):
    checkpoint(tmp_path, name)
    model, half = generate.load(tmp_path), generate.load(tmp_path, dtype="bfloat16")
    exact, small = model(PROMPTS[:1]), ab.quantize(model)
    assert half(PROMPTS[:1]).dtype == "bfloat16"
    for narrow in (half, small):
        assert np.median(np.abs(narrow(PROMPTS[:1]) - exact)) < 0.05 * exact.std()
    floats = [n for n, x in small.parameters(trainable=True).items() if x.ndim > 1]
    assert set(floats) <= {"embed_tokens.weight", "layers.1.mlp.gate.weight"}


@pytest.mark.parametrize(
    "kind", [kind for family in (llama, qwen, gemma) for kind in family.DEFAULTS]
)
def test_the_defaults_are_those_of_transformers(kind):
    theirs = transformers.AutoConfig.for_model(kind, use_sliding_window=True)
    ours = generate.FAMILIES[kind].DEFAULTS[kind]
    shared = [name for name in ours if hasattr(theirs, name) and name != "use_sliding_window"]
    assert {*llama.SIZES} <= {*shared}
    assert {n: ours[n] for n in shared} == {n: getattr(theirs, n) for n in shared}


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("llama", {"model_type": "mamba"}, "model_type is 'mamba'"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type is 'dynamic'"),
        ("llama", {"rope_scaling": LLAMA3 | {"factor": "8"}}, "factor must be a positive number"),
        ("llama", {"rope_scaling": "linear"}, "rope_scaling must be an object"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"num_key_value_heads": 3}, "num_key_value_heads"),
        ("llama", {"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ("mistral", {"sliding_window": 0}, "sliding_window"),
        ("qwen2", {"rope_parameters": {"full_attention": LINEAR}}, "each type of layer"),
        ("qwen3", {"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ("qwen3", {"use_sliding_window": False}, "no sliding_window"),
        ("qwen3_moe", {"num_experts_per_tok": 6}, "num_experts_per_tok"),
        ("qwen3_moe", {"norm_topk_prob": "false"}, "norm_topk_prob"),
        ("gemma2", {"hidden_activation": "relu"}, "hidden_activation"),
        ("gemma2", {"final_logit_softcapping": 0}, "final_logit_softcapping"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"rope_parameters": LINEAR}, "each type of layer"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tmp_path, name, change, words):
    write_config(tmp_path, name, **change)
    with pytest.raises(ValueError, match=words):
        generate.load(tmp_path)


def test_a_missing_expert_is_named(tmp_path):
    checkpoint(tmp_path, "qwen3_moe")
    ab.save(tmp_path / "model.safetensors", ab.load(tmp_path), rename={"3.up_proj": None})
    with pytest.raises(ab.ShapeError, match=r"missing: layers\.1\.mlp\.experts\.gate_up_proj"):
        generate.load(tmp_path)
