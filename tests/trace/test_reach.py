"""A compiled function follows a setting wherever it lies, and state that it changes itself."""

import argparse
import collections
import copy
import functools
import pickle
import random
import sys
import threading
import types

import numpy as np
import pytest

import arraybridge as ab

X = np.float32([1, 2])
LOG = []


def is_compiled(fast):
    return fast._programs.entries[0].compiled is not None


def in_a_table(wrap, read=lambda held: held["s"]):
    table = {"s": 2}
    held = wrap(table)
    return lambda x: x * read(held), lambda: table.update(s=3)


def in_an_attribute(holder, owner=None, name="s"):
    setattr(owner or holder, name, 2)
    return lambda x: x * holder.s, lambda: setattr(owner or holder, name, 3)


def in_a_function(name, value):
    def function(x, s=2):
        return x * s

    return function, lambda: setattr(function, name, value)


def in_a_module(name):
    outer, inner = types.ModuleType("settings"), types.ModuleType("settings.inner")
    outer.inner, inner.s = inner, 2

    def imports(x):
        import settings

        return x * settings.inner.s

    sys.modules["settings"] = outer
    function = imports if name == "import" else lambda x: x * outer.inner.s
    return function, lambda: setattr(inner, "s", 3)


def far_down():
    node = bottom = types.SimpleNamespace(s=2)
    for _ in range(3000):
        node = types.SimpleNamespace(next=node)

    def function(x):
        last = node
        while hasattr(last, "next"):
            last = last.next
        return x * last.s

    return function, lambda: setattr(bottom, "s", 3)


def dispatched():
    function, change = in_a_table(lambda table: table)
    return functools.singledispatch(function), change


def set_on_first_use():
    table = {}
    return lambda x: x * table.setdefault("s", 2), lambda: table.update(s=3)


def new_class(*bases):
    return type("Config", bases, {})


PLACES = {
    "proxy": lambda: in_a_table(types.MappingProxyType),
    "chain": lambda: in_a_table(collections.ChainMap),
    "view": lambda: in_a_table(dict.values, sum),
    "argparse": lambda: in_a_table(lambda t: argparse.Namespace(t=t), lambda held: held.t["s"]),
    "class of an empty object": lambda: in_an_attribute((cls := new_class())(), cls),
    "dict's attribute": lambda: in_an_attribute(new_class(dict)(a=1)),
    "function's attribute": lambda: in_an_attribute(lambda: None),
    "defaults": lambda: in_a_function("__defaults__", (3,)),
    "code": lambda: in_a_function("__code__", (lambda x, s: x * 3).__code__),
    "submodule": lambda: in_a_module("closure"),
    "import": lambda: in_a_module("import"),
    "far down": far_down,
    "dispatched": dispatched,
    "set on first use": set_on_first_use,
}


@pytest.mark.parametrize("place", PLACES)
def test_a_setting_counts_wherever_it_lies(place, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings", None)
    function, change = PLACES[place]()
    fast = ab.compile(function)
    assert [fast(X).tolist() for _ in range(3)] == [[2, 4]] * 3
    assert len(fast._programs.entries) == 1 + (place == "set on first use")
    change()
    assert fast(X).tolist() == [3, 6]
    assert is_compiled(fast)


class Stream(ab.Module):
    def __init__(self):
        self.offset, self.table, self.rng, self.seen = 0, {"n": 0}, np.random.default_rng(0), []

    def counts(self, x):
        self.offset += 1
        return x + self.offset

    def counts_in_a_table(self, x):
        self.table["n"] += 1
        return x + self.table["n"]

    def draws(self, x):
        return x + float(self.rng.random())

    def draws_globally(self, x):
        return x + random.random()

    def remembers(self, x):
        self.seen.append(x + 1)
        return sum(self.seen)


@pytest.mark.parametrize("target", ["numpy", "jax:cpu"])
@pytest.mark.parametrize(
    "name", ["counts", "counts_in_a_table", "draws", "draws_globally", "remembers"]
)
def test_a_function_with_state_gives_the_eager_answers(target, name):
    answers, x = [], ab.to(X, target)
    for wrap in ab.compile, functools.partial:
        random.seed(0)
        function = wrap(getattr(Stream(), name))
        answers.append([function(x).tolist() for _ in range(3)])
    assert answers[0] == answers[1]


def test_a_function_that_never_settles_is_traced_ever_more_seldom(capsys):
    stream = Stream()
    fast = ab.compile(lambda x: print(end=".") or stream.counts(x))
    assert [fast(X)[0] for _ in range(200)] == [*range(2, 202)]
    assert len(capsys.readouterr().out) < 225


def test_counting_and_logging_cause_no_new_trace():
    class Counts(ab.Module):
        def __init__(self):
            self.calls, self.gain = 0, X + 1

        @ab.compile
        def __call__(self, x):
            self.calls += 1
            LOG.append("called")
            return x * self.gain

    model = Counts()
    assert [model(x).tolist() for x in (X, X[:1], X, X[:1])] == [[2, 6], [2, 3]] * 2
    assert model.calls == len(LOG) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: next(ab.compile(lambda x: (x * i for i in [2]))(x)),
        lambda x: ab.compile(lambda x: (lambda y: lambda: y)(x * 2))(x)(),
        lambda x: ab.compile(lambda x, rest: x + np.sqrt(y := x * next(rest), out=y))(x, iter([x])),
        ab.compile(lambda x: x * 2 if isinstance(x, np.ndarray) else x),
        ab.compile(lambda x: copy.deepcopy(x) + copy.copy(x)),
    ],
)
def test_ordinary_python_gives_the_eager_answer(function):
    assert np.asarray(function(X)).tolist() == [2, 4]


def test_a_setting_given_to_the_compiled_model_reaches_the_model():
    fast = ab.compile(norm := ab.RMSNorm(2))
    fast.eps = 1.5
    assert (norm.eps, fast(X).tolist()) == (1.5, [0.5, 1])


def test_it_draws_torchs_random_numbers_as_the_eager_call_does():
    import torch

    answers, x = [], torch.ones(2)
    for wrap in ab.compile, functools.partial:
        torch.manual_seed(0)
        function = wrap(lambda x: x + torch.rand(2))
        answers.append([function(x).tolist() for _ in range(3)])
    assert answers[0] == answers[1]


def test_compiling_keeps_the_names_of_parameters(tmp_path):
    from arraybridge_torch import as_module

    class Outer(ab.Module):
        def __init__(self, wrap, seed):
            self.inner = wrap(ab.Linear(2, 3, seed))

        def __call__(self, x):
            return self.inner(x)

    plain, fast = Outer(lambda layer: layer, 0), ab.compile(Outer(ab.compile, 1))
    ab.save(tmp_path / "model.safetensors", plain, layout="out_in")
    fast = ab.fill(fast, ab.load(tmp_path / "model.safetensors"), layout="out_in")
    for model in fast, pickle.loads(pickle.dumps(fast.inner)), ab.to(fast, "jax:cpu"):
        assert [name.removeprefix("inner.") for name in model.parameters()] == ["weight", "bias"]
        np.testing.assert_allclose(model(X.tolist()), plain(X), atol=1e-6)
    assert len([*as_module(fast).parameters()]) == 2


def test_a_setting_that_another_thread_changes_during_a_trace_stays_changed():
    settings, tracing, changed = types.SimpleNamespace(s=2), threading.Event(), threading.Event()

    def function(x):
        y = x * settings.s
        tracing.set()
        changed.wait(10)
        return y

    fast = ab.compile(function)
    (caller := threading.Thread(target=fast, args=[X])).start()
    tracing.wait(10)
    settings.s = 3
    changed.set()
    caller.join()
    assert (settings.s, fast(X).tolist()) == (3, [3, 6])
