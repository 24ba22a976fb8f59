"""`compare` blames the layer that makes an error, and raises no alarm on a correct port."""

import copy
import json

import numpy as np
import pytest
import torch
import transformers

import arraybridge as ab
import gpt2
import llama
import minilm

IDS = np.random.default_rng(0).integers(0, 50, (2, 12))
X = np.random.default_rng(1).standard_normal((3, 5, 32), np.float32)
SIZES = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}


def ported(folder, module, kind, config):
    torch.manual_seed(0)
    original = kind(config)
    original.save_pretrained(folder)
    return module.load(folder), original


@pytest.fixture(scope="module")
def llamas(tmp_path_factory):
    config = transformers.LlamaConfig(**SIZES, num_hidden_layers=3, tie_word_embeddings=True)
    return ported(tmp_path_factory.mktemp("llama"), llama, transformers.LlamaForCausalLM, config)


@pytest.fixture(scope="module")
def berts(tmp_path_factory):
    config = transformers.BertConfig(**SIZES, num_hidden_layers=2)
    return ported(tmp_path_factory.mktemp("bert"), minilm, transformers.BertModel, config)


def blamed(report):
    return [failure.layer for failure in report.failures]


@pytest.mark.parametrize("target", ["numpy", "torch:cpu"])
def test_a_correct_port_raises_no_alarm(llamas, target):
    port, original = llamas
    report = ab.compare(ab.to(port, target), original, IDS.tolist())
    assert report.ok, report
    assert {row.status for row in report.rows if "rotary" not in row.layer} == {"ok"}
    assert len(report.rows) == 3 * 13 + 4
    assert not any(report.unpaired.values())
    assert original.training
    assert not original.lm_head._forward_hooks


def transpose(layer):
    layer.weight = layer.weight.T


def swap(attention):
    attention.k_proj, attention.v_proj = attention.v_proj, attention.k_proj


class Shrunk(llama.Block):
    def __call__(self, *args):
        x, cache = super().__call__(*args)
        return x * 0.999, cache


FAULTS = {
    "layers.1.self_attn": lambda m: setattr(m.layers[1].self_attn.rotary, "base", 1e5),
    "layers.2.input_layernorm": lambda m: setattr(m.layers[2].input_layernorm, "eps", 1e-5),
    "layers.1.self_attn.o_proj": lambda m: transpose(m.layers[1].self_attn.o_proj),
    "layers.0.self_attn.q_proj": lambda m: transpose(m.layers[0].self_attn.q_proj),
    "layers.0": lambda m: setattr(m.layers[0], "__class__", Shrunk),
    "norm": lambda m: setattr(m.norm, "weight", m.norm.weight * np.nan),
}


@pytest.mark.parametrize("layer", FAULTS)
def test_only_the_layer_that_makes_an_error_is_blamed(llamas, layer):
    port, original = copy.deepcopy(llamas[0]), llamas[1]
    FAULTS[layer](port)
    report = ab.compare(port, original, IDS)
    assert blamed(report) == [layer]
    assert not report.ok
    assert f"they part at {layer}:" in str(report)


def test_names_outweigh_weights_that_were_loaded_into_the_wrong_layer(llamas):
    port = copy.deepcopy(llamas[0])
    swap(port.layers[1].self_attn)
    assert blamed(ab.compare(port, llamas[1], IDS))[0] == "layers.1.self_attn.k_proj"


@pytest.mark.parametrize("form", ["bfloat16", "float16", "float64", 8, 4])
def test_another_dtype_or_quantized_weights_are_explained_and_a_fault_there_is_not(llamas, form):
    port, original = llamas
    other = ab.quantize(port, form) if form in (4, 8) else ab.to(port, "numpy", dtype=form)
    for twin in port, original:
        report = ab.compare(other, twin, IDS)
        assert report.ok, report
    layer = other.layers[1].mlp.up_proj
    name, size = ("scales", 2 if form == 4 else 1.05) if form in (4, 8) else ("weight", 1.05)
    setattr(layer, name, (getattr(layer, name) * size).astype(getattr(layer, name).dtype))
    assert blamed(ab.compare(other, port, IDS)) == ["layers.1.mlp.up_proj"]


def test_two_torch_modules(llamas):
    original = llamas[1]
    narrow = copy.deepcopy(original).bfloat16()
    assert ab.compare(narrow, original, input_ids=IDS).ok
    narrow.model.layers[2].mlp.act_fn = torch.nn.ReLU()
    assert blamed(ab.compare(narrow, original, input_ids=IDS)) == ["model.layers.2.mlp.act_fn"]


def test_other_names_are_paired_by_weights_and_padding_is_left_out(berts):
    port, original = copy.deepcopy(berts[0]), berts[1]
    keep = np.arange(12) < np.array([[12], [7]])
    report = ab.compare(port, original, IDS, keep)
    assert report.ok, report
    assert report.unpaired == {"model": [], "original": ["pooler.dense"]}
    rows = {row.layer: row for row in report.rows}
    assert rows["layer.1.inner"][1:3] == ("encoder.layer.1.intermediate.dense", "weights")
    assert "results were not compared" in str(report)
    transpose(port.layer[1].mixed.dense)
    port.layer[1].output.norm.eps = 1e-3
    found = blamed(ab.compare(port, original, IDS, keep))
    assert found == ["layer.1.mixed.dense", "layer.1.output.norm"]


def test_keywords_go_to_the_model_that_takes_them_and_a_function_may_stand_between(tmp_path):
    config = transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=1, n_head=2)
    port, original = ported(tmp_path, gpt2, transformers.GPT2LMHeadModel, config)
    keep = np.arange(12) < np.array([[12], [7]])
    assert ab.compare(port, original, IDS, keep=keep, attention_mask=keep.astype(int)).ok
    port.h[0].mlp.approximate = False
    report = ab.compare(ab.compile(port), lambda ids: original(input_ids=ids), IDS * 1)
    assert blamed(report) == ["h.0.mlp"]


class Separate(ab.Module):
    def __init__(self):
        self.a, self.b, self.out = [ab.Linear(32, 32, seed) for seed in range(3)]

    def __call__(self, x):
        return self.out(self.a(x) * self.b(x))


class Fused(ab.Module):
    def __init__(self, source, shift=0.0):
        both = [np.concat([vars(source.b)[n], vars(source.a)[n]], -1) for n in ("weight", "bias")]
        self.both = ab.Linear.from_weights(both[0], both[1] + shift, layout="in_out")
        self.last = source.out

    def __call__(self, x):
        y = self.both(x)
        return self.last(y[..., :32] * y[..., 32:])


def test_fused_weights_are_paired_either_way():
    separate = Separate()
    report = ab.compare(Fused(separate), separate, X)
    assert report.ok
    assert report.rows[0].original == "b + a"
    assert blamed(ab.compare(Fused(separate, 0.01), separate, X)) == ["both"]
    assert blamed(ab.compare(separate, Fused(separate, 0.01), X)) == ["a", "b"]


def test_a_port_that_moves_a_factor_to_another_layer_is_correct():
    original, port = Separate(), Separate()
    port.a = ab.Linear.from_weights(port.a.weight * 2, port.a.bias * 2, layout="in_out")
    port.b = ab.Linear.from_weights(port.b.weight / 2, port.b.bias / 2, layout="in_out")
    report = ab.compare(port, original, X)
    assert report.ok
    assert "no effect on the result: a, b" in str(report)


def test_comparing_nothing_or_results_of_two_shapes_is_not_ok():
    report = ab.compare(lambda x: None, lambda x: None, X)
    assert not report.ok
    assert "nothing was compared" in str(report)
    layer = Separate()
    assert "(3, 5)" in ab.compare(lambda x: layer(x)[..., 0], layer, X).failures[0].reason
    with pytest.raises(TypeError, match="the original must be a model"):
        ab.compare(layer, "a/model", X)


def test_the_report_as_a_plot_as_json_and_as_html(tmp_path):
    original, port = Separate(), Separate()
    transpose(port.out)
    report = ab.compare(port, original, X)
    (axes,) = report.plot(tmp_path / "errors.png").axes
    assert axes.get_title() == "They part at out"
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")
    assert (
        json.loads(json.dumps(report.to_dict(), allow_nan=False))["failures"][0]["layer"] == "out"
    )
    report.notes.append("<script>")
    assert "<script>" not in report._repr_html_()


class Scaled(ab.Module):
    def __init__(self, inside):
        table = np.random.default_rng(0).standard_normal((50, 32), np.float32)
        self.table, self.factor = ab.Embedding.from_weights(table * inside), 4 / inside
        self.norm, self.out = ab.RMSNorm(32), ab.Linear(32, 32, 0)

    def __call__(self, ids):
        return self.out(self.norm(self.table(ids) * self.factor))


def test_a_moved_factor_does_not_draw_the_blame_for_a_later_fault():
    port = Scaled(1)
    assert ab.compare(ab.quantize(port), Scaled(4), IDS).ok
    transpose(port.out)
    assert blamed(ab.compare(port, Scaled(4), IDS)) == ["out"]
