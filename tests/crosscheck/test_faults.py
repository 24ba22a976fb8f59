"""Each of the suite's planted faults is traced to its operation and target inside a model."""

from functools import cache

import numpy as np
import pytest

import arraybridge as ab
from crosscheck.models import toy_gpt2, toy_llama
from faults import EVERYDAY

# These two change no number, so they are the conformance suite's to find.
HARMLESS = ("overflow warning escapes", "declines everything")
IDS = np.array([[5, 1, 1999, 7, 300, 2, 40, 41]])


def decode(model, ids):
    """Prefill and one more step, then what a sampler might do with the logits."""
    xp = ab.namespace(ids)
    _, caches = model.hidden(ids[:, :-2], model.caches(ids.shape[1]))
    hidden = model.hidden(ids[:, -2:], caches)[0]
    logits = model.lm_head(hidden)
    allowed = xp.asarray([[True], [False]])
    similarity = ab.matmul(hidden, xp.matrix_transpose(hidden))
    return ab.softmax(logits), ab.softmax(logits * 200), ab.log_softmax(logits * 200), (
        ab.softmax(logits, where=allowed), similarity
    )  # fmt: skip


def extras(llama, ids):
    """The model's parts on the unusual inputs that some faults need."""
    xp, x = ab.namespace(ids), llama.embed_tokens(ids)
    heads = ab.split_heads(x, 16)
    last = xp.arange(ids.shape[1]) == ids.shape[1] - 1
    spoiled = xp.where(last[:, None], np.nan, heads)
    return (
        llama.embed_tokens(ids[0, 0, ...]),
        ab.matmul(ids + 2**53, xp.matrix_transpose(ids * 0 + 1)[:, :1]),
        ab.layer_norm(x + 1000),
        ab.gelu(spoiled),
        ab.rope(heads, ids[0, :] + 5001),
        ab.attention(heads, heads, spoiled, mask=~last),
    )


def scene(fault, llama, gpt2):
    """A function and arguments that give a fault the input that it needs."""
    if fault.op == "quantized_linear":
        return ab.quantize(llama, 4), IDS
    if "half precision" in fault.needs:
        return ab.to(gpt2, "numpy", dtype="float16"), IDS
    if any(word in fault.needs for word in ("NaN", "2**53", "mean far", "single id", "2,048")):
        return extras, llama, IDS
    return decode, gpt2 if fault.op in ("gelu", "layer_norm") else llama, IDS


@cache
def toys():
    return toy_llama(), toy_gpt2()


@pytest.mark.parametrize(
    "fault", [f for f in EVERYDAY if f.name not in HARMLESS], ids=lambda f: f.name
)
def test_a_fault_is_traced(fault):
    with ab.use_plugin(fault.plugin()):
        report = ab.crosscheck(*scene(fault, *toys()), targets=["numpy", "torch:cpu"])
    assert {(f.target, f.op, f.kernel) for f in report.failures} == {("numpy", fault.op, "faulty")}


def test_the_same_scenes_pass_without_a_fault():
    for fn, *args in (decode, toys()[0]), (decode, toys()[1]), (extras, toys()[0]):
        report = ab.crosscheck(fn, *args, IDS, targets=["numpy", "torch:cpu"])
        assert report.ok, report
