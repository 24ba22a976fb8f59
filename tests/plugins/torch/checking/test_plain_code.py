"""Stock torch raises no alarm, is left as it was, and the report says what was not judged."""

import copy
import random
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import arraybridge as ab
from arraybridge import crosscheck  # now, since importing rich draws from `random`
from plugins.torch.checking.planting import planted, scaled

SMALL = {
    "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32,
    "vocab_size": 50,
}  # fmt: skip
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "vocab_size": 50}
MODELS = {
    "LlamaForCausalLM": SMALL | {"num_key_value_heads": 1},
    "MixtralForCausalLM": SMALL | {"num_key_value_heads": 1, "num_local_experts": 4},
    "GPT2LMHeadModel": SMALL | {"bos_token_id": 0, "eos_token_id": 0},
    "BertForMaskedLM": SMALL,
    "T5ForConditionalGeneration": T5 | {"decoder_start_token_id": 0},
    "ViTForImageClassification": SMALL | {"image_size": 16, "patch_size": 8},
    "ResNetForImageClassification": {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]},
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def ops(report):
    return [step.op for step in report.rows[0].steps]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_stock_models_raise_no_alarm_forward_or_backward(name, dtype):
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**MODELS[name])).to(dtype).train(dtype == torch.float32)
    ids, mask = torch.randint(3, 50, (2, 12)), torch.arange(12) < torch.tensor([[9], [12]])
    given = {"input_ids": ids, "attention_mask": mask.long(), "labels": ids}
    if "Image" in name:
        given = {"pixel_values": torch.randn(2, 3, 16, 16).to(dtype), "labels": ids[:, 0] % 2}
    report = ab.crosscheck(model, **given)
    assert report.ok, str(report)
    assert "aten.nll_loss_backward.default" in ops(report)
    missed = [why for why in +report.rows[0].unjudged if why.startswith("calls")]
    assert all(why.endswith(("it is random", "no values yet")) for why in missed), missed


def test_half_precision_convolutions_without_onednn():
    model = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ConvTranspose2d(8, 4, 3, groups=2))
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        report = ab.crosscheck(model.bfloat16(), torch.randn(6, 3, 9, 9).bfloat16())
    assert report.ok, str(report)


def test_a_training_step_leaves_everything_as_it_was():
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    x, model[0].weight.grad = torch.randn(6, 4, requires_grad=True), torch.ones(8, 4)
    generator, before = torch.Generator().manual_seed(1), copy.deepcopy(model.state_dict())
    states = torch.get_rng_state(), generator.get_state(), x.detach().clone(), random.getstate()

    def step(x):
        model(x + torch.rand(4, generator=generator) * random.random()).square().sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=True)
        optimizer.step()
        model.eval()
        model[3].bias.data = torch.zeros(2)
        x.detach().mul_(2)

    report = crosscheck(step, x)
    assert report.ok, str(report)
    assert {"aten._foreach_addcdiv_.ScalarList", "aten._foreach_norm.Scalar"} <= {*ops(report)}
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert all(map(torch.equal, states, (torch.get_rng_state(), generator.get_state(), x)))
    assert torch.equal(model[0].weight.grad, torch.ones(8, 4))
    assert (model[3].weight.grad, x.grad, model.training, optimizer.state) == (None, None, True, {})
    assert random.getstate() == states[3]


def test_a_cache_and_the_graph_behind_an_argument_are_left_alone():
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL))
    source = torch.randn(1, 3, 16, requires_grad=True)
    with torch.no_grad():
        cache = model(torch.tensor([[1, 2]])).past_key_values
    x = source.exp()
    assert ab.crosscheck(model, inputs_embeds=x, past_key_values=cache).ok
    assert (cache.get_seq_length(), source.grad) == (2, None)
    x.sum().backward()


def test_a_lazy_module_still_works_afterwards():
    model, x = nn.Sequential(nn.LazyLinear(2)), torch.ones(1, 3)
    assert ab.crosscheck(model, x).ok
    assert (model(x).shape, model[0].weight.grad) == ((1, 2), None)


def test_lazy_conjugates_keep_their_meaning_inside_kernels():
    x, results = torch.randn(3, 4, dtype=torch.complex64), []
    assert ab.crosscheck(lambda x: results.append(torch.linalg.pinv(x)), x).ok
    np.testing.assert_allclose(results[0].resolve_conj(), np.linalg.pinv(x.numpy()), atol=1e-4)


def test_watching_changes_no_result_and_our_operations_are_judged_once():
    x, weight, results = torch.randn(5, 16), torch.randn(16), []

    def mixed(x):
        results.append(ab.softmax(ab.rms_norm(torch.tanh(x), weight)))

    mixed(x)
    assert ops(ab.crosscheck(mixed, x)) == ["aten.tanh.default", "rms_norm", "softmax"]
    assert torch.equal(*results)


def test_autocast_inference_mode_and_checkpoints():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Tanh()), torch.randn(4, 8)

    def narrowed(x):
        with torch.autocast("cpu"):
            y = checkpoint(model, x, use_reentrant=False)
        y.sum().backward()

    report = ab.crosscheck(narrowed, x)
    products = [step for step in report.rows[0].steps if "mm" in step.op]
    assert report.ok, str(report)
    assert {(step.dtype, step.layer) for step in products} == {("bfloat16", "0")}
    with torch.inference_mode(), planted("addmm", scaled(1.001)):
        assert [(f.op, f.layer) for f in ab.crosscheck(model, x).failures] == [
            ("aten.addmm.default", "0")
        ]


def test_ties_cancellation_and_thresholds_raise_no_alarm():
    def awkward(x):
        level = x.round()
        level.topk(5, sorted=False), level.sort(descending=True), level.max(0), level.median(1)
        F.max_pool2d(level[None], 3, 2, ceil_mode=True, return_indices=True), level.kthvalue(2)
        torch.cat([x * 1e6, x * -1e6]).sum(), torch.full((50_000,), 0.1).cumsum(0)
        return torch.full((3,), 0.1) > 0.1, x.bfloat16() + 0.1, F.layer_norm(x + 1e4, [40])

    report = ab.crosscheck(awkward, torch.randn(30, 40))
    assert report.ok, str(report)


def test_what_is_not_judged_is_counted_and_is_not_ok_alone():
    report = ab.crosscheck(lambda: (torch.rand(2), torch.rand(3), torch.empty(1)))
    assert not report.ok
    assert "2 calls of aten.rand.default were not judged: it is random" in str(report)
    assert "1 calls of aten.empty.memory_format were not judged" in str(report)
    assert not ab.crosscheck(nn.Flatten(), torch.ones(2, 3, 4)).ok
    same = ab.crosscheck(torch.erfinv, torch.rand(3, dtype=torch.float64))
    assert (same.ok, "the only reference is the same kernel" in str(same)) == (False, True)


def test_errors_and_targets():
    model, x = nn.Linear(3, 2), torch.ones(1, 3)
    assert ab.crosscheck(model, x, targets="torch").ok
    assert "for torch alone" in ab.crosscheck(model, x, targets="numpy").not_checked["numpy"]
    broken = ab.crosscheck(lambda x: model(x + 1)[5], x)
    assert (broken.ok, "IndexError" in broken.not_checked["torch:cpu"]) == (False, True)


def test_a_function_of_tensors_that_runs_elsewhere_is_still_compared():
    x, targets = torch.randn(2, 3), ["numpy", "torch:cpu"]
    report = ab.crosscheck(lambda x, *, by: x * by, x, by=2, targets=targets)
    assert (report.ok, [row.status for row in report.rows]) == (True, ["ok", "ok"])
    with planted("exp", scaled(1.001)):
        assert ab.crosscheck(lambda x: x.exp(), x, targets=targets).failures[0].op.count("exp")


def test_no_call_is_kept_once_it_is_judged():
    x, held, results = torch.ones(100_000), [], []

    def repeat(x):
        tracemalloc.start()
        for _ in range(10):
            y = torch.sin(x)
            results.append(weakref.ref(y.untyped_storage()))
            x.add_(y)
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        held.extend(
            trace.size for trace in tracemalloc.take_snapshot().filter_traces([arrays]).traces
        )
        tracemalloc.stop()
        assert sum(result() is not None for result in results) == 1

    assert ab.crosscheck(torch.sin, x).ok  # imports are slow under tracemalloc
    report = ab.crosscheck(repeat, x)
    assert report.ok, str(report)
    assert sum(held) < 2 * x.nbytes  # one copy, by which x is put back
