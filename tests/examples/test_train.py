"""The fine-tune, on a tiny random checkpoint, against transformers and torch's own Adam."""

from itertools import islice

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import arraybridge as ab
import train

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TOKENS, STEPS, RATE = [3, 1, 4, 1, 5, 9, 2, 6], 6, 0.02


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "vocab_size": 10}
    sizes |= {"num_hidden_layers": 2, "initializer_range": 0.3, "tie_word_embeddings": True}
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
    model.bfloat16().save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({str(i): i for i in range(10)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def curve(folder, target, bits=None):
    steps = train.train(train.load(folder, target, bits, rank=2), TOKENS, 64, RATE)
    return [value for value, _ in islice(steps, STEPS)]


def reference(folder):
    model = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)
    adapter = train.adapter_of(train.load(folder, "torch:cpu", rank=2))
    for name in {name.rpartition(".")[0] for name in adapter}:
        down, up = (adapter[f"{name}.{part}"].requires_grad_() for part in ("down", "up"))
        model.model.get_submodule(name).register_forward_hook(
            lambda _, args, y, down=down, up=up: y + args[0] @ down @ up
        )
    optimizer, ids = torch.optim.Adam(adapter.values(), RATE), torch.tensor([TOKENS])
    for _ in range(STEPS):
        optimizer.zero_grad()
        (value := model(ids, labels=ids).loss).backward()
        optimizer.step()
        yield value.item()


@pytest.mark.parametrize("bits", [None, 8])
def test_torch_and_jax_have_one_loss_curve(folder, bits):
    losses = curve(folder, "torch:cpu", bits)
    assert losses[-1] < 0.8 * losses[0]
    np.testing.assert_allclose(curve(folder, "jax:cpu", bits), losses, rtol=1e-4)
    np.testing.assert_allclose(losses, [*reference(folder)], rtol=2e-2 if bits else 1e-3)


def test_the_command_saves_the_adapter_alone_and_loads_it_again(folder, tmp_path, capsys):
    (text := tmp_path / "text").write_text(" ".join(map(str, TOKENS)))
    options = ["--model", folder, "--output", tmp_path / "adapter.safetensors", "--rank", 2]
    options += ["--steps", STEPS - 1, "--rate", RATE, "--target", "torch:cpu"]
    train.main(train.parse_arguments([*map(str, [text, *options])]))
    printed = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    np.testing.assert_allclose(printed, curve(folder, "torch:cpu"), rtol=1e-5)
    saved = ab.load(tmp_path / "adapter.safetensors")
    assert len(saved) == 8
    assert all(2 in x.shape for x in saved.values())
