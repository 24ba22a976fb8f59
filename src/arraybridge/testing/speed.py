"""Benchmarks for asv (airspeed velocity) that any backend can take as its own."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

import arraybridge as ab

from .._backends.loading import plugins
from .._verify.suite.cases import cases
from .._verify.suite.draw import Draw
from .._verify.suite.site import Site, Skip

SIZES = ("small", "large")


class BackendBenchmarks:
    """Subclass it in a file of an asv suite, and set ``targets``.

    The subclass gets a ``time_`` benchmark, small and large, for each operation and layer, for
    transfers, and for a transformer's prefill and decode; ``time_100_tiny_calls``; and
    ``peakmem_long_prefill``. A target that is absent is skipped.
    """

    targets: ClassVar[Sequence[str]]
    param_names = ("target", "size")
    # asv times a benchmark that has a setup one call at a time, so it takes many samples.
    number = 1
    repeat = (3, 2000, 0.1)
    rounds = 3  # each is a new process, and one in several is unlucky in where its threads lie
    warmup_time = 0.03
    timeout = 300

    def __init_subclass__(cls) -> None:
        targets = getattr(cls, "targets", None)
        if not targets or isinstance(targets, str):
            raise TypeError(f'{cls.__name__} needs a list of targets, such as targets = ["numpy"]')
        for name, sizes in _subjects().items():
            setattr(cls, name, _benchmark(name, [list(targets), list(sizes)]))


class _Subject(NamedTuple):
    """A call to measure."""

    stage: Callable[[Site], Callable[[], Any]]
    version: str
    """Changes with the work, so that asv does not compare unlike calls."""


def _benchmark(name: str, params: list[list[str]]) -> Callable[..., None]:
    def run(self: BackendBenchmarks, target: str, size: str) -> None:
        prepared(name, target, size)()

    version = ", ".join(subject.version for subject in _subjects()[name].values())
    vars(run).update(params=params, version=version, setup=partial(prepared, name))
    run.__name__ = name
    return run


@lru_cache(maxsize=1)  # asv repeats the setup before every sample
def prepared(name: str, target: str, size: str) -> Callable[[], Any]:
    """A benchmark's call, which has run once and waits for its result. It may raise `Skip`."""
    try:
        site = Site(target)
    except ab.TargetError as error:
        if target.partition(":")[0] in plugins().broken:
            raise
        raise Skip(str(error)) from None
    if site.slow and size != "small":
        raise Skip("too large for pure Python")
    site.need("float32")
    run = _subjects()[name][size].stage(site)
    run()
    return run


@cache
def _subjects() -> dict[str, dict[str, _Subject]]:
    subjects: dict[str, dict[str, _Subject]] = defaultdict(dict)

    def add(name: str, size: str, stage: Callable[..., Any], *shape: int) -> None:
        subjects[name][size] = _Subject(partial(stage, *shape), str(shape))

    for case in cases():
        if case.bench:
            variant = "".join(case.name.split(", ")[:-1]).replace(" ", "_")
            # Results are files, and some file systems do not tell Linear from linear.
            name = "_".join(
                filter(None, ["time", case.op, variant, case.op[0].isupper() * "layer"])
            )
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


def _case(case: Any, site: Site) -> Callable[[], Any]:
    return case.prepare(site.target)


def _draw(site: Site, *shape: int) -> Any:
    return site.put(Draw("speed", "float32")(*shape))


def _to_target(side: int, site: Site) -> Callable[[], Any]:
    if site.target == "numpy":
        raise Skip("the target is the host")
    host = Draw("speed", "float32")(side, side)
    return lambda: site.backend.finish(ab.to(host, site.target))


def _to_host(side: int, site: Site) -> Callable[[], Any]:
    return partial(ab.to, _to_target(side, site)(), "numpy")


def _tiny_calls(site: Site) -> Callable[[], Any]:
    """The cost of dispatch and checks. One call would be lost in the clock's own cost."""
    x = _draw(site, 2, 2)

    def run() -> Any:
        for _ in range(50):
            ab.matmul(x, x)
            result = ab.softmax(x)
        return site.backend.finish(result)

    return run


class _Block(ab.Module):
    """One block of a Llama-like transformer, with eight heads and random weights."""

    def __init__(self, width: int) -> None:
        rng = np.random.default_rng(0)
        self.q, self.k, self.v, self.out = (ab.Linear(width, width, rng) for _ in range(4))
        self.gate, self.up = (ab.Linear(width, 3 * width, rng) for _ in range(2))
        self.down = ab.Linear(3 * width, width, rng)
        self.norm, self.head = ab.RMSNorm(width), width // 8

    def __call__(self, x: Any, past: ab.KVCache) -> tuple[Any, ab.KVCache]:
        positions, normed = past.positions(x), self.norm(x)
        q, k, v = (ab.split_heads(layer(normed), self.head) for layer in (self.q, self.k, self.v))
        mixed, past = past.attend(ab.rope(q, positions), ab.rope(k, positions), v)
        x = x + self.out(ab.merge_heads(mixed))
        normed = self.norm(x)
        return x + self.down(ab.silu(self.gate(normed)) * self.up(normed)), past


def _prefill(tokens: int, width: int, site: Site) -> Callable[[], Any]:
    block, x = ab.to(_Block(width), site.target), _draw(site, 1, tokens, width)
    return lambda: site.backend.finish(block(x, ab.KVCache(tokens))[0])


def _decode(tokens: int, width: int, site: Site, steps: int = 2) -> Callable[[], Any]:
    """Steps after a prompt. The first copies the prompt's cache, and the next writes in place."""
    block, finish = ab.to(_Block(width), site.target), site.backend.finish
    _, prompt = block(_draw(site, 1, tokens, width), ab.KVCache(tokens + steps))
    vars(prompt).update({name: finish(x) for name, x in prompt.parameters().items()})
    token = _draw(site, 1, 1, width)

    def run() -> Any:
        x, past = token, prompt
        for _ in range(steps):
            x, past = block(x, past)
        return finish(x)

    return run
