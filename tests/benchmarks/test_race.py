"""The race checks answers and reports losses. No time is judged."""

import json
from dataclasses import replace

import numpy as np
import pytest
from benchmarks.race import __main__ as race
from benchmarks.race import contenders, model_operations, page, track
from benchmarks.race.programme import ROWS
from benchmarks.race.rules import US, WrongAnswer

SMALL = [
    *(contenders.Work(op, (5, 12)) for op in contenders.ROW_OPERATIONS),
    contenders.Work("linear", (2, 3, 12), 7),
    contenders.Work("linear", (2, 12), 7, "out_in"),
    contenders.Work("matmul", (2, 12), 7),
    contenders.Work("embedding", (5, 12), 7),
    contenders.Work("attention", (1, 6, 5, 12)),
]


@pytest.mark.parametrize("work", SMALL, ids=lambda work: work.label)
def test_the_contenders_agree_with_the_reference(work):
    builders = [contenders.on_arraybridge, contenders.on_torch]
    builders += [contenders.on_scipy] * (work.op != "attention")
    builders += [contenders.on_jax] * (work.op in contenders.ROW_OPERATIONS)
    right = contenders.reference(work)
    for build in builders:
        np.testing.assert_allclose(build(work).answer(), right, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        model_operations.Call("conv", (2, 4, 7, 7), 3, 6, stride=2, groups=2, dilation=2),
        *(model_operations.Call(op, (1, 2, 7), 3, stride=2) for op in ("max_pool", "avg_pool")),
        *(model_operations.Call(op, (2, 4, 3), groups=2) for op in ("batch_norm", "group_norm")),
        *(model_operations.Call(op, (5, 9), 3) for op in ("relu", "top_k", "cross_entropy")),
        model_operations.Call("expert_linear", (6, 5), 3, 4),
        model_operations.Call("attention", (1, 2, 9, 8), 3),
    ],
    ids=lambda call: call.op,
)
def test_the_operations_of_models_agree_with_torch_in_float64(call):
    right = model_operations.reference(call)
    for build in (model_operations.on_arraybridge, model_operations.on_torch):
        np.testing.assert_allclose(build(call).answer(), right, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (np.full((300, 300), 1.001), "off by"),
        (np.full((300, 300), np.nan), "off by nan"),
        (np.vstack([np.ones((299, 300)), np.zeros(300)]), "off by"),
        (np.ones(300), "shape"),
    ],
)
def test_a_wrong_answer_is_refused(wrong, words):
    with pytest.raises(WrongAnswer, match=words):
        track.compare(track.sample(wrong), track.sample(np.ones((300, 300))), track.TOLERANCE)


def test_one_wrong_token_is_refused():
    with pytest.raises(WrongAnswer, match="tokens"):
        track.compare(track.sample({"tokens": [7, 9]}), track.sample({"tokens": [7, 8]}), 1)


def test_a_row_runs_and_names_a_peer_that_is_not_installed():
    row = replace(ROWS["lists"], cases={"tiny": 3}, rounds=1)
    figures, absent = track.run(row)
    assert list(figures["tiny"]) == [US, "triple loop"]
    assert not absent
    row = replace(
        row, cases={"x": "no_such_peer"}, reference=len, contenders={"missing": __import__}
    )
    assert track.run(row) == ({}, {"missing": "no_such_peer is not installed"})


def test_a_wrong_contender_stops_its_row():
    row = replace(ROWS["lists"], cases={"tiny": 3}, reference=np.identity)
    with pytest.raises(WrongAnswer, match="lists, tiny: arraybridge is wrong"):
        track.run(row)


@pytest.mark.parametrize(
    ("times", "standing"),
    [
        ({US: 1.0, "triple loop": 3.0}, ("3.00x", "at least 2x", "met")),
        ({US: 2.0, "triple loop": 1.0}, ("0.500x", "at least 2x", "**missed**")),
        ({US: 1.0}, ("", "at least 2x", "not run")),
    ],
)
def test_a_goal_is_met_missed_or_not_run(times, standing):
    assert page.standing(ROWS["lists"].goals[0], {"case": times}) == standing


def test_rows_merge_only_with_those_from_the_same_hardware(tmp_path, monkeypatch):
    monkeypatch.setattr(race, "RESULTS", tmp_path / "results.json")
    monkeypatch.setattr(race, "PAGE", tmp_path / "page.md")

    def store(name, figures, hardware):
        result = {"figures": figures, "absent": {}, "commit": "abc", "remark": ""}
        race.store(name, result, {"hardware": hardware, "software": ""})
        return race.PAGE.read_text("utf-8")

    store("lists", {"case": {US: 2.0, "triple loop": 1.0}}, "one")
    assert "1 of the 2 targets" in store("import", {"import": {US: 0.01}}, "one")
    assert "0 of the 1 targets" in store("import", {"import": {US: 0.04}}, "another")


def test_the_page_is_what_the_stored_figures_give():
    stored = json.loads(race.RESULTS.read_text("utf-8"))
    assert race.PAGE.read_text("utf-8") == page.render(list(ROWS.values()), stored)
