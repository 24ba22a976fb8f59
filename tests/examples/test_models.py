"""The example models against transformers, on real checkpoints and on odd small ones."""

import json

import jax
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import arraybridge as ab
import gpt2
import llama
import minilm
from generate import generate

REAL = {"HuggingFaceTB/SmolLM2-135M-Instruct": llama, "distilbert/distilgpt2": gpt2}
LLAMA = {
    "vocab_size": 50,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.3,
}
GPT2 = {"vocab_size": 50, "n_embd": 24, "n_layer": 2, "n_head": 3, "initializer_range": 0.3}
SMALL = {
    "llama": (llama, transformers.LlamaConfig(**LLAMA)),
    "llama with every option": (
        llama,
        transformers.LlamaConfig(
            **LLAMA,
            num_key_value_heads=2,
            head_dim=10,
            attention_bias=True,
            mlp_bias=True,
            tie_word_embeddings=True,
            rms_norm_eps=0.01,
            rope_parameters={"rope_type": "default", "rope_theta": 50.0},
        ),
    ),
    "gpt2": (gpt2, transformers.GPT2Config(**GPT2)),
    "gpt2 with every option": (
        gpt2,
        transformers.GPT2Config(
            **GPT2,
            n_inner=17,
            activation_function="gelu",
            scale_attn_weights=False,
            scale_attn_by_inverse_layer_idx=True,
            tie_word_embeddings=False,
            layer_norm_epsilon=0.01,
        ),
    ),
}


def logits_and_tokens(reference, ids, count):
    ids = torch.tensor(ids)
    with torch.no_grad():
        logits = reference(ids).logits.numpy()
        for _ in range(count):
            ids = torch.cat([ids, reference(ids).logits[:, -1:].argmax(-1)], 1)
    return logits, ids[:, -count:].tolist()


def assert_agrees(model, target, ids, logits, tokens):
    ours = ab.to(model(ab.to(ids, target)), "numpy")
    np.testing.assert_allclose(ours, logits, rtol=0, atol=1e-3, strict=True)
    assert ab.to(generate(model, ids, len(tokens[0])), "numpy").tolist() == tokens


@pytest.mark.parametrize("name", REAL)
def test_a_real_checkpoint_gives_the_logits_and_tokens_of_transformers(name):
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ids = [[504, 3575, 282, 4649, 314, 260, 1739, 2240, 30, 657, 553]]
    expected = logits_and_tokens(reference, ids, 8)
    for target in ("numpy", "torch:cpu"):
        assert_agrees(REAL[name].load(name, target), target, ids, *expected)


@pytest.mark.parametrize("name", SMALL)
def test_any_sharded_checkpoint_of_the_family_loads(name, tmp_path):
    family, config = SMALL[name]
    torch.manual_seed(0)
    # In some releases, transformers' fused attention ignores GPT-2's options for the scale.
    build = transformers.AutoModelForCausalLM.from_config
    reference = build(config, attn_implementation="eager").eval()
    for parameter in reference.parameters():
        parameter.data += torch.randn_like(parameter) * 0.1  # biases start as zeros
    reference.save_pretrained(tmp_path, max_shard_size="10KB")
    ids = [[5, 9, 1, 30], [7, 7, 2, 49]]
    expected = logits_and_tokens(reference, ids, 3)
    for target in ("python", "numpy", "torch:cpu", *["jax:cpu"] * ("option" in name)):
        assert_agrees(family.load(tmp_path, target), target, ids, *expected)


@pytest.mark.parametrize(
    ("family", "change", "words"),
    [
        ("llama", {"rope_scaling": {"rope_type": "llama3"}}, "llama3"),
        ("llama", {"rope_parameters": {"rope_type": "yarn"}}, "yarn"),
        ("llama", {"hidden_act": "relu"}, "hidden_act is 'relu'"),
        ("llama", {"model_type": "qwen2"}, "model_type is 'qwen2'"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"hidden_size": None}, "hidden_size must be a positive integer"),
        ("llama", {"rope_theta": None}, "rope_theta must be a finite number"),
        ("llama", {"tie_word_embeddings": "false"}, "must be true or false"),
        ("llama", {"head_dim": "8"}, "head_dim must be a positive integer"),
        ("gpt2", {"layer_norm_epsilon": "n/a"}, "layer_norm_epsilon must be a finite number"),
        ("gpt2", {"activation_function": "relu"}, "activation_function"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(family, change, words, tmp_path):
    module, config = SMALL[family]
    (tmp_path / "config.json").write_text(json.dumps(config.to_dict() | change), "utf-8-sig")
    with pytest.raises(ValueError, match=words):
        module.load(tmp_path)


def test_minilm_gives_the_reference_embeddings_for_a_padded_batch():
    sentences = ["A cat.", "The committee will publish its findings before the end of the year."]
    batch = transformers.AutoTokenizer.from_pretrained(minilm.DEFAULT_MODEL)(
        sentences, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        hidden = transformers.AutoModel.from_pretrained(minilm.DEFAULT_MODEL)(**batch)[0]
    mask = batch["attention_mask"][..., None]
    expected = torch.nn.functional.normalize((hidden * mask).sum(1) / mask.sum(1)).numpy()
    for target in ("numpy", "torch:cpu", "jax:cpu"):
        vectors = minilm.load(target=target)(*ab.to(minilm.tokenize(sentences), target))
        np.testing.assert_allclose(ab.to(vectors, "numpy"), expected, atol=1e-5, strict=True)


def test_a_tied_checkpoint_has_the_gradients_of_transformers(tmp_path):
    torch.manual_seed(0)
    reference = transformers.LlamaForCausalLM(SMALL["llama with every option"][1])
    reference.config.save_pretrained(tmp_path)
    # This keeps the table under the name of the head alone.
    safetensors.torch.save_model(reference, tmp_path / "model.safetensors")
    ids = [[5, 9, 1, 30]]
    reference(torch.tensor(ids)).logits.log_softmax(-1)[..., 3].sum().backward()
    expected = {
        name.removeprefix("model."): x.grad.T if name.endswith("proj.weight") else x.grad
        for name, x in reference.named_parameters()
    }

    def loss(model):
        return ab.log_softmax(model(ab.to(ids, ab.target_of(model.norm.weight))))[..., 3].sum()

    model = llama.load(tmp_path, "torch:cpu")
    parameters = {name: x.requires_grad_() for name, x in model.parameters().items()}
    loss(model).backward()
    on_jax = jax.jit(jax.grad(loss))(llama.load(tmp_path, "jax:cpu")).parameters()
    for ours in ({name: x.grad for name, x in parameters.items()}, ab.to(on_jax, "torch:cpu")):
        torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("prefix", ["bert.", "0.auto_model.", ""])
def test_a_bert_with_a_head_and_older_names_loads(tmp_path, prefix):
    torch.manual_seed(0)
    reference = transformers.BertForPreTraining(transformers.BertConfig(**LLAMA)).eval()
    reference.config.save_pretrained(tmp_path)
    weights = {f"{prefix}embeddings.position_ids": torch.arange(512)}
    for name, x in reference.state_dict().items():
        name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        weights[name.replace("bert.", prefix)] = x.clone()
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    ids = np.array([[5, 9, 1]])
    expected = torch.nn.functional.normalize(reference.bert(torch.tensor(ids))[0].mean(1))
    np.testing.assert_allclose(minilm.load(tmp_path)(ids, ids > 0), expected.detach(), atol=1e-5)
