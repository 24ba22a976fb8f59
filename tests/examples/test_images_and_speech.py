"""The image and speech examples against transformers, on small checkpoints that it saves."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch
import transformers
from PIL import Image

import arraybridge as ab
import pictures
import resnet
import vit
import whisper

VIT = {"hidden_size": 12, "intermediate_size": 20, "num_hidden_layers": 2, "num_attention_heads": 3}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 12], "depths": [2, 1]}
WHISPER = {
    "vocab_size": 30, "d_model": 12, "num_mel_bins": 5, "max_source_positions": 8,
    "max_target_positions": 12, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 9,
    "decoder_ffn_dim": 20, "encoder_attention_heads": 2, "decoder_attention_heads": 3,
    "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0, "decoder_start_token_id": 1,
    "begin_suppress_tokens": None,
}  # fmt: skip
KINDS = {
    vit: transformers.ViTForImageClassification,
    resnet: transformers.ResNetForImageClassification,
    whisper: transformers.WhisperForConditionalGeneration,
}
SMALL = {
    "vit": (vit, VIT | {"image_size": 8, "patch_size": 4, "num_labels": 7}, (3, 8, 8)),
    "vit with every option": (
        vit,
        VIT | {"image_size": [7, 12], "patch_size": [3, 2], "num_channels": 1, "qkv_bias": False,
               "hidden_act": "quick_gelu", "layer_norm_eps": 0.1},
        (1, 7, 12),
    ),
    "resnet": (resnet, RESNET | {"num_labels": 7}, (3, 21, 30)),
    "resnet that strides early": (
        resnet,
        RESNET | {"downsample_in_first_stage": True, "downsample_in_bottleneck": True},
        (3, 21, 30),
    ),
    "resnet of basic blocks": (
        resnet, RESNET | {"layer_type": "basic", "hidden_act": "silu", "num_channels": 1}, (1, 9, 9)
    ),
    "whisper": (whisper, WHISPER, (5, 16)),
    "whisper with every option": (
        whisper,
        WHISPER | {"tie_word_embeddings": False, "activation_function": "gelu_new",
                   "scale_embedding": True},
        (5, 16),
    ),
}  # fmt: skip


def saved(name, folder, dtype=torch.float32):
    """A family, transformers' model with random weights and statistics, and inputs for it."""
    family, settings, shape = SMALL[name]
    torch.manual_seed(0)
    reference = KINDS[family](KINDS[family].config_class(**settings)).eval().requires_grad_(False)
    for key, x in reference.state_dict().items():
        if x.is_floating_point():
            x.uniform_(0.5, 2) if key.endswith("_var") else x.normal_(0, 0.4)
    reference.to(dtype).save_pretrained(folder)
    inputs = [torch.randn(2, *shape), torch.randint(30, (2, 5))][: 1 + (family is whisper)]
    return family, reference.float(), inputs


def logits_of(reference, first, ids=None):
    return reference(first, **({} if ids is None else {"decoder_input_ids": ids})).logits.numpy()


@pytest.mark.parametrize("name", SMALL)
def test_any_checkpoint_of_the_family_gives_the_logits_of_transformers(name, tmp_path):
    usual = " " not in name
    family, reference, inputs = saved(name, tmp_path, torch.float32 if usual else torch.float16)
    due = logits_of(reference, *inputs)
    for target in ("numpy", "torch:cpu", *["jax:cpu"] * usual):
        result = family.load(tmp_path, target)(*ab.to(inputs, target))
        np.testing.assert_allclose(ab.to(result, "numpy"), due, 1e-4, 1e-4, strict=True)
    narrow = family.load(tmp_path, "torch:cpu", dtype="bfloat16")(*inputs)
    assert narrow.dtype is torch.bfloat16
    assert np.abs(narrow.float().numpy() - due).max() < 0.05 * np.abs(due).max()


@pytest.mark.parametrize("name", ["vit", "resnet", "whisper"])
def test_transformers_reads_a_model_that_was_changed_here(name, tmp_path):
    family, _, inputs = saved(name, tmp_path)
    model = family.load(tmp_path)
    changed = {key: x * 0.9 for key, x in model.parameters().items()}
    model = ab.fill(model, changed, layout="in_out")
    theirs = {ours: key for key, ours in family.OUR_NAMES.items() if ours}
    ab.save(tmp_path / "model.safetensors", model, layout="out_in", rename=theirs)
    due = logits_of(KINDS[family].from_pretrained(tmp_path).requires_grad_(False), *inputs)
    np.testing.assert_allclose(model(*ab.to(inputs, "numpy")), due, 1e-4, 1e-4)


def test_a_narrow_resnet_keeps_its_statistics(tmp_path):
    _, reference, _ = saved("resnet", tmp_path)
    ours = resnet.load(tmp_path, dtype="float16").stem.normalization.running_var
    assert np.array_equal(ours, reference.resnet.embedder.embedder.normalization.running_var)


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("vit", "hidden_act", "mish"),
        ("vit", "model_type", "deit"),
        ("vit", "patch_size", 0),
        ("resnet", "layer_type", "preactivation"),
        ("resnet", "depths", [1]),
        ("whisper", "activation_function", "mish"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(name, setting, value, tmp_path):
    family, settings, _ = SMALL[name]
    (tmp_path / "config.json").write_text(json.dumps(settings | {setting: value}))
    with pytest.raises(ValueError, match=setting):
        family.load(tmp_path)


def test_decoding_with_a_cache_gives_the_tokens_of_whole_passes(tmp_path):
    _, reference, (features, _) = saved("whisper with every option", tmp_path)
    features, tokens = features[:1], [1]
    while len(tokens) < 12:
        scores = logits_of(reference, features, torch.tensor([tokens]))[0, -1]
        scores[{1: [*range(20), *range(25, 30)], 3: [*range(15)]}.get(len(tokens), [0])] = -np.inf
        tokens.append(7 if len(tokens) == 2 else int(scores.argmax()))
    given = whisper.load(tmp_path), features.numpy(), [1, range(20, 25), 7]
    assert whisper.greedy(*given, 0, [0], [*range(15)]) == tokens[3:]
    assert whisper.greedy(*given, tokens[3], [0], [*range(15)]) == []


@pytest.mark.parametrize("mode", ["RGBA", "L", "I;16"])
def test_a_picture_is_labelled_as_transformers_labels_it(mode, tmp_path, monkeypatch, capsys):
    _, reference, _ = saved("vit", tmp_path)
    processor = transformers.ViTImageProcessorPil(size={"height": 8, "width": 8})
    processor.save_pretrained(tmp_path)
    greys = np.random.default_rng(0).integers(0, 256, (9, 14), np.uint8)
    upright, note = Image.fromarray(greys), Image.Exif()
    note[274] = 3  # it is stored upside down
    stored = Image.fromarray(greys * np.uint16(257)) if mode == "I;16" else upright.convert(mode)
    stored.rotate(180).save(tmp_path / "picture.png", exif=note)
    arguments = ["vit.py", str(tmp_path / "picture.png"), "--model", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", arguments)
    pictures.main(vit.load, vit.DEFAULT_MODEL)
    pixels = processor(upright.convert("RGB"), return_tensors="pt")["pixel_values"]
    chances, ids = reference(pixels).logits[0].softmax(0).topk(5)
    lines = [f"{chance:6.1%}  LABEL_{i}" for chance, i in zip(chances, ids.tolist(), strict=True)]
    assert capsys.readouterr().out.splitlines() == lines


def test_sound_is_mixed_down_and_resampled(tmp_path):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    soundfile.write(tmp_path / "a.flac", tone(44100)[:, None] * [0.2, 0.8], 44100)
    sound = whisper.read_sound(tmp_path / "a.flac", 16000)
    np.testing.assert_allclose(sound[50:-50], tone(16000)[50:-50] / 2, atol=2e-3)
    with pytest.raises(ValueError, match="cannot be read as sound"):
        whisper.read_sound(__file__, 16000)


def test_a_long_sound_is_cut_in_its_pauses_and_loses_nothing():
    sound = np.arange(1.0, 7001)
    sound[2700:2740] = sound[5400:5440] = 0
    pieces = [*whisper.pieces(sound, 3000)]
    assert np.array_equal(np.concatenate(pieces), sound)
    assert [piece[-1] for piece in pieces] == [0, 0, 7000]


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng makes the speech")
def test_speech_past_the_first_thirty_seconds_is_transcribed(tmp_path):
    path = tmp_path / "speech.wav"
    subprocess.run(["espeak-ng", "-s", "140", "-w", path, "Thank you for coming."], check=True)
    speech, rate = soundfile.read(path)
    soundfile.write(path, np.concatenate([speech, np.zeros(60 * rate), speech]), rate)
    texts = [text.lower().strip(".!") for text in whisper.transcribe(path, language="en")]
    assert texts == ["thank you for coming"] * 2
