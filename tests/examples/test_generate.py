import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import arraybridge as ab
import gpt2
import hub
import llama
from generate import generate, sample

EXAMPLES = Path(llama.__file__).parent
PROMPTS = [[3, 1, 4, 1, 5], [9], [2, 6]]


@pytest.fixture(params=["llama", "gpt2"])
def model(request):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "n_head": 2}
    sizes |= {"vocab_size": 30, "num_hidden_layers": 2, "n_layer": 2, "n_embd": 16}
    with ab.blank():
        model = (llama.Llama if request.param == "llama" else gpt2.GPT2)(
            sizes | {"n_positions": 20}
        )
    rng = np.random.default_rng(0)
    shapes = {name: x.shape for name, x in model.parameters().items()}
    return ab.fill(model, {n: rng.normal(0, 0.5, s).astype("float32") for n, s in shapes.items()})


def test_a_batch_of_different_lengths_gives_what_each_prompt_gives_alone(model):
    alone = [generate(model, [prompt], 6)[0].tolist() for prompt in PROMPTS]
    assert generate(model, PROMPTS, 6).tolist() == alone


def test_one_seed_gives_the_same_draws_on_every_target(model):
    def draw(target, seed):
        options = {"temperature": 1.5, "top_k": 20, "top_p": 0.95, "seed": seed}
        return ab.to(generate(ab.to(model, target), PROMPTS, 4, **options), "numpy").tolist()

    assert draw("numpy", 1) == draw("torch:cpu", 1) == draw("python", 1) != draw("numpy", 2)


def test_it_stops_at_an_end_token_only_when_given_one(model):
    (tokens,) = generate(model, PROMPTS[:1], 8).tolist()
    stopped = generate(model, PROMPTS[:1], 8, end=tokens[2])
    assert stopped.tolist() == [tokens[: tokens.index(tokens[2]) + 1]]
    assert generate(model, PROMPTS, 0).shape == (3, 0)


@pytest.mark.parametrize("ids", [[], [[]], [1, 2], [[1], []]])
def test_an_empty_or_flat_prompt_is_refused(model, ids):
    with pytest.raises(ab.ShapeError, match="batch, seq"):
        generate(model, ids, 1)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        (1.0, None, 1.0, [1, 4, 2, 3]),
        (0.5, None, 1.0, [1, 16, 4, 9]),
        (1.0, 2, 1.0, [0, 4, 0, 3]),
        (1.0, None, 0.75, [0, 4, 2, 3]),
        (1.0, 3, 0.75, [0, 4, 0, 3]),
    ],
)
def test_draws_follow_the_distribution(temperature, top_k, top_p, weights):
    logits = np.tile(np.log([0.1, 0.4, 0.2, 0.3]), (20_000, 1))
    draws = sample(logits, temperature, top_k, top_p, np.random.default_rng(0))
    shares = np.bincount(draws, minlength=4) / len(draws)
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.015)


def run(script, *arguments):
    command = [sys.executable, EXAMPLES / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_the_command_prints_text_a_rate_and_the_kernels():
    done = run("generate.py", "The capital of France is", "--tokens", "4", "--explain")
    assert done.stdout.startswith("The capital of France is Paris"), done.stderr
    assert "tokens/s" in done.stdout
    assert "linear on numpy: numba" in done.stdout


@pytest.mark.parametrize("script", ["generate.py", "classifier.py"])
def test_an_unknown_target_is_one_line_of_advice(script):
    done = run(script, "--target", "tpu")
    assert done.returncode == 2
    assert "no backend is named 'tpu'" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_classifier_runs():
    assert run("classifier.py", "--target", "python").stdout.startswith("Probabilities on python")


def test_a_prompt_is_not_padded_or_cut_as_the_tokenizer_last_was(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "a": 1}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_padding(length=8)
    tokenizer.enable_truncation(2)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert hub.read_tokenizer(tmp_path).encode("a a a").ids == [1, 1, 1]


def test_end_tokens_come_from_the_generation_config_first(tmp_path):
    (tmp_path / "config.json").write_text('{"eos_token_id": 0}')
    assert hub.end_tokens(tmp_path) == [0]
    for text, expected in [("{}", [0]), ('{"eos_token_id": [2, 7]}', [2, 7])]:
        (tmp_path / "generation_config.json").write_text(text)
        assert hub.end_tokens(tmp_path) == expected
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": "2"}')
    with pytest.raises(ValueError, match=r"generation_config\.json: eos_token_id"):
        hub.end_tokens(tmp_path)
