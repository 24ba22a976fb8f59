"""The example models on MLX, on tiny random checkpoints, against transformers."""

from itertools import islice

import numpy as np
import pytest

import arraybridge as ab
import generate
import resnet
import train
import vit

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("mlx")

SIZES = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "initializer_range": 0.3}
GROUPED = SIZES | {"num_key_value_heads": 2, "head_dim": 8}
TEXT = {
    "llama": GROUPED,
    "gpt2": SIZES,
    "gemma2": GROUPED | {"sliding_window": 3},
    "qwen3_moe": GROUPED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8},
}
IDS = [[5, 9, 1, 30], [7, 7, 2, 49]]


def saved(kind, name, folder, sizes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **sizes)
    reference = kind.from_config(config, attn_implementation="eager")
    reference.save_pretrained(folder)
    return reference.eval().requires_grad_(False)


@pytest.mark.usefixtures("unfused")
@pytest.mark.parametrize("name", TEXT)
def test_a_language_model(name, tmp_path):
    reference = saved(transformers.AutoModelForCausalLM, name, tmp_path, TEXT[name])
    model, ids = generate.load(tmp_path, "mlx"), torch.tensor(IDS)
    logits = ab.to(model(ab.to(IDS, "mlx")), "numpy")
    np.testing.assert_allclose(logits, reference(ids).logits.numpy(), atol=1e-3, strict=True)
    for _ in range(4):
        ids = torch.cat([ids, reference(ids).logits[:, -1:].argmax(-1)], 1)
    assert generate.generate(model, IDS, 4).tolist() == ids[:, 4:].tolist()


@pytest.fixture
def unfused(mlx):
    """On the CPU, MLX spends a second in a C++ compiler on each group of steps that it fuses."""
    mlx.disable_compile()
    yield
    mlx.enable_compile()


@pytest.mark.parametrize("family", [vit, resnet])
def test_an_image_model(family, tmp_path):
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
    sizes = SIZES | {"image_size": 16, "patch_size": 4} if family is vit else sizes
    kind = transformers.AutoModelForImageClassification
    reference, x = saved(kind, family.__name__, tmp_path, sizes), torch.randn(2, 3, 16, 16)
    logits = ab.to(family.load(tmp_path, "mlx")(ab.to(x, "mlx")), "numpy")
    np.testing.assert_allclose(logits, reference(x).logits.numpy(), 1e-4, 1e-4, strict=True)


@pytest.mark.usefixtures("unfused")
def test_fine_tuning_has_the_loss_curve_of_torch(tmp_path):
    saved(transformers.AutoModelForCausalLM, "llama", tmp_path, GROUPED)
    ours, theirs = (
        [loss for loss, _ in islice(train.train(model, IDS[0] * 2, 64, 0.02), 4)]
        for model in (train.load(tmp_path, target, 8, rank=2) for target in ("mlx", "torch:cpu"))
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
