"""Benchmarks for asv (airspeed velocity) that any backend or model can take as its own."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._backends.loading import TargetError, plugins
from .._backends.registry import is_array, library_of
from .._base.types import Array
from .._layers.basic import Linear, RMSNorm
from .._layers.cache import KVCache
from .._layers.module import Module
from .._layers.to import to
from .._layers.tree import inventory
from .._ops.activations import silu
from .._ops.heads import merge_heads, split_heads
from .._ops.linear import matmul
from .._ops.rope import rope
from .._ops.softmax import softmax
from .._proofs.draw import Draw
from .._trace.compile import compile
from .._verify.suite.case import Case
from .._verify.suite.cases import cases
from .._verify.suite.target import Skip, Target

SIZES = ("small", "large")
MODES = ("eager", "compiled")


class _PerTarget:
    """The settings that asv reads. A target that is absent is skipped."""

    targets: ClassVar[Sequence[str]]
    # asv times a benchmark that has a setup one call at a time, so it takes many samples.
    number = 1
    repeat = (3, 2000, 0.1)
    rounds = 3  # each is a new process, and one in several is unlucky in where its threads lie
    warmup_time = 0.03
    timeout = 300

    @classmethod
    def _add(
        cls,
        name: str,
        choices: Iterable[str],
        prepare: Callable[[str, str], Callable[[], object]],
        **attributes: str,
    ) -> None:
        """Add a benchmark, whose parameters are a target and one of ``choices``."""
        targets = getattr(cls, "targets", None)
        if not targets or isinstance(targets, str):
            raise TypeError(f'{cls.__name__} needs a list of targets, such as targets = ["numpy"]')

        def setup(target: str, choice: str) -> None:
            prepare(target, choice)

        def run(self: _PerTarget, target: str, choice: str) -> None:
            prepare(target, choice)()

        vars(run).update(attributes, params=[list(targets), list(choices)], setup=setup)
        run.__name__ = name
        setattr(cls, name, run)


class BackendBenchmarks(_PerTarget):
    """Subclass it in a file of an asv suite, and set ``targets``.

    The subclass gets a ``time_`` benchmark, small and large, for each operation and layer, for
    transfers, and for a transformer's prefill and decode; ``time_100_tiny_calls``; and
    ``peakmem_long_prefill``. A target that is absent is skipped.
    """

    param_names = ("target", "size")

    def __init_subclass__(cls) -> None:
        for name, sizes in _subjects().items():
            version = ", ".join(subject.version for subject in sizes.values())
            cls._add(name, sizes, partial(prepared, name), version=version)


class ModelBenchmarks(_PerTarget):
    """Subclass it in a file of an asv suite, set ``targets``, and define `build`.

    The subclass gets ``time_call`` on each target, eager and compiled. The call is warmed up
    first, and its time includes waiting for every array that it returns. A target that is absent
    is skipped.
    """

    param_names = ("target", "mode")
    modes: ClassVar[Sequence[str]] = MODES

    def build(self) -> tuple[Any, ...]:
        """A model or a function, and then its arguments. All are moved to the target."""
        raise NotImplementedError

    def call(self, model: Callable[..., Any], *arguments: Any) -> object:
        """The work to time. Override it for a loop around the model, which is not compiled."""
        return model(*arguments)

    def __init_subclass__(cls) -> None:
        if cls.build is ModelBenchmarks.build:
            raise TypeError(f"{cls.__name__} needs build(self), which returns a model and inputs")
        if not cls.modes or not set(cls.modes) <= set(MODES):
            raise ValueError(f"{cls.__name__}.modes must list some of {MODES}, not {cls.modes!r}")
        source = {}
        with suppress(OSError):  # asv shows this text, and starts a new graph when it changes
            source["pretty_source"] = inspect.getsource(cls.build) + inspect.getsource(cls.call)
        prepare = lru_cache(maxsize=1)(partial(_prepared_model, cls))
        cls._add("time_call", cls.modes, prepare, **source)


class _Subject(NamedTuple):
    """A call to measure."""

    stage: Callable[[Target], Callable[[], object]]
    version: str
    """Changes with the work, so that asv does not compare unlike calls."""


def _present(target: str) -> Target:
    try:
        return Target(target)
    except TargetError as error:
        if target.partition(":")[0] in plugins().broken:
            raise
        raise Skip(str(error)) from None


@lru_cache(maxsize=1)  # asv repeats the setup before every sample
def prepared(name: str, target: str, size: str) -> Callable[[], object]:
    """A benchmark's call, which has run once and waits for its result. It may raise `Skip`."""
    t = _present(target)
    if t.slow and size != "small":
        raise Skip("too large for pure Python")
    t.need("float32")
    run = _subjects()[name][size].stage(t)
    run()
    return run


def _prepared_model(kind: type[ModelBenchmarks], target: str, mode: str) -> Callable[[], None]:
    t, benchmark = _present(target), kind()
    built = benchmark.build()
    if not (isinstance(built, tuple) and built and callable(built[0])):
        raise TypeError(
            f"{kind.__name__}.build must return a model and its inputs, as in `return model, x`"
        )
    model, *arguments = to(built, t.name)
    model = compile(model) if mode == "compiled" else model

    def run() -> None:
        result = benchmark.call(model, *arguments)
        for x in [result] if is_array(result) else inventory([result])[0].values():
            library_of(x).backend.finish(x)

    run()  # traces and compiles
    run()  # takes the path of every later call
    return run


def _subjects() -> dict[str, dict[str, _Subject]]:
    subjects: dict[str, dict[str, _Subject]] = defaultdict(dict)

    def add(name: str, size: str, stage: Callable[..., Any], *shape: int) -> None:
        subjects[name][size] = _Subject(partial(stage, *shape), str(shape))

    for case in cases():
        if case.bench:
            variant = "".join(case.name.split(", ")[:-1]).replace(" ", "_")
            # Results are files, and some file systems do not tell Linear from linear.
            words = ["time", case.op.replace(".", "_"), variant, case.op[0].isupper() * "layer"]
            name = "_".join(filter(None, words))
            version = str(vars(case)["size"])
            subjects[name][case.bench] = _Subject(partial(_case, case), version)
    for size, side, (tokens, width) in zip(SIZES, (16, 1024), ((4, 16), (128, 512)), strict=True):
        add("time_to_target", size, _to_target, side)
        add("time_to_host", size, _to_host, side)
        add("time_prefill", size, _prefill, tokens, width)
        add("time_decode", size, _decode, tokens, width)
    add("time_100_tiny_calls", "small", _tiny_calls)
    add("peakmem_long_prefill", "large", _prefill, 2048, 256)
    return subjects


def _case(case: Case, t: Target) -> Callable[[], object]:
    return case.prepare(t.name)


def _draw(t: Target, *shape: int) -> Array:
    return t.put(Draw("speed", "float32")(*shape))


def _to_target(side: int, t: Target) -> Callable[[], object]:
    if t.name == "numpy":
        raise Skip("the target is the host")
    host = Draw("speed", "float32")(side, side)
    return lambda: t.backend.finish(to(host, t.name))


def _to_host(side: int, t: Target) -> Callable[[], object]:
    return partial(to, _to_target(side, t)(), "numpy")


def _tiny_calls(t: Target) -> Callable[[], object]:
    """The cost of dispatch and checks. One call would be lost in the clock's own cost."""
    x = _draw(t, 2, 2)

    def run() -> Array:
        for _ in range(50):
            matmul(x, x)
            result = softmax(x)
        return t.backend.finish(result)

    return run


class _Block(Module):
    """One block of a Llama-like transformer, with eight heads and random weights."""

    def __init__(self, width: int) -> None:
        rng = np.random.default_rng(0)
        self.q, self.k, self.v, self.out = (Linear(width, width, rng) for _ in range(4))
        self.gate, self.up = (Linear(width, 3 * width, rng) for _ in range(2))
        self.down = Linear(3 * width, width, rng)
        self.norm, self.head = RMSNorm(width), width // 8

    def __call__(self, x: Array, past: KVCache) -> tuple[Array, KVCache]:
        positions, normed = past.positions(x), self.norm(x)
        q, k, v = (split_heads(layer(normed), self.head) for layer in (self.q, self.k, self.v))
        mixed, past = past.attend(rope(q, positions), rope(k, positions), v)
        x = x + self.out(merge_heads(mixed))
        normed = self.norm(x)
        return x + self.down(silu(self.gate(normed)) * self.up(normed)), past


def _prefill(tokens: int, width: int, t: Target) -> Callable[[], object]:
    block, x = to(_Block(width), t.name), _draw(t, 1, tokens, width)
    return lambda: t.backend.finish(block(x, KVCache(tokens))[0])


def _decode(tokens: int, width: int, t: Target, steps: int = 2) -> Callable[[], object]:
    """Steps after a prompt. The first copies the prompt's cache, and the next writes in place."""
    block, finish = to(_Block(width), t.name), t.backend.finish
    _, prompt = block(_draw(t, 1, tokens, width), KVCache(tokens + steps))
    vars(prompt).update({name: finish(x) for name, x in prompt.parameters().items()})
    token = _draw(t, 1, 1, width)

    def run() -> Array:
        x, past = token, prompt
        for _ in range(steps):
            x, past = block(x, past)
        return finish(x)

    return run
