"""The rows about memory: how much the calls take, and how fast this machine's is."""

import re
import tracemalloc
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from arraybridge._measure.clock import seconds

from . import model
from .contenders import ROW_OPERATIONS, Work, labelled, public_call, reference
from .rules import US, Absent, Entry, Figures, Goal, Row


def _peak_over_output(run: Callable[[], np.ndarray]) -> float:
    tracemalloc.start()
    size = run().nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / size


def _allocation(work: Work) -> Entry:
    run = public_call(work, "numpy")
    return Entry(run, partial(_peak_over_output, run))


def _worst(figures: Figures) -> float:
    return max(figures[work.label][US] for work in _ROWS)


_ROWS = [Work(op, (1700, 4096)) for op in ROW_OPERATIONS]
_SHORT, _LONG = (Work("attention", (1, 3, tokens, 64)) for tokens in (4096, 16_384))

allocation = Row(
    name="memory",
    title="Memory of one call",
    method="The peak that `tracemalloc` sees during a call, over the size of its result.",
    cases=labelled(*_ROWS, _SHORT, _LONG),
    contenders={US: _allocation},
    reference=reference,
    goals=[
        Goal(
            "a row operation's peak over its output, worst case",
            _worst,
            at_most=1.01,
        ),
        Goal(
            "growth of attention's peak, for 4x the tokens",
            lambda figures: 4 * figures[_LONG.label][US] / figures[_SHORT.label][US],
            at_most=4.04,
        ),
    ],
    unit="ratio",
    rounds=1,
)


def _resident(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024


def _loading(length: int) -> Entry:
    if not Path("/proc/self/clear_refs").exists():
        raise Absent("resetting a process's peak memory needs Linux")
    llama, folder = model.example("llama"), model.folder()
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident("VmRSS")
    loaded = llama.load(folder)
    for array in loaded.parameters().values():
        array.ravel("K").view(np.uint8).max()  # pages that were only mapped count too
    ratio = (_resident("VmHWM") - before) / (folder / "model.safetensors").stat().st_size
    return Entry(lambda: model.last_logits(loaded, model.prompt(length)), lambda: ratio)


loading = Row(
    name="loading",
    title="Memory to load SmolLM2-135M",
    method="The rise of the process's peak resident memory, over the size of the checkpoint.",
    cases={"load": 8},
    contenders={US: _loading},
    reference=model.right_logits,
    goals=[Goal("peak over the model's size", lambda figures: figures["load"][US], at_most=1.3)],
    unit="ratio",
    rounds=1,
)

_VALUES = 1 << 27


def _stream(library: str, case: str) -> Entry:
    """Both libraries read with all their threads. Only torch also copies with them."""
    xp = import_module(library)
    x = xp.ones((_VALUES // 4096, 4096), dtype=xp.float32)
    if case == "read":
        run = partial(xp.matmul, x, x[0]) if library == "numpy" else partial(x.sum, 1)
        return Entry(lambda: np.asarray(run()), lambda: seconds(run) / x.nbytes)
    out = xp.empty_like(x)
    run = partial(out.__setitem__, ..., x)
    return Entry(lambda: np.asarray(run() or out.sum(1)), lambda: seconds(run) / (2 * x.nbytes))


def _row_sums(case: str) -> np.ndarray:
    return np.full(_VALUES // 4096, 4096.0)


def _rate(case: str, scale: float, figures: Figures) -> float:
    return 1 / min(figures[case].values()) / scale


bandwidth = Row(
    name="bandwidth",
    title="The hardware's limit",
    method="Streaming 512 MiB. A copy counts the bytes read and the bytes written. Decoding reads "
    "every weight once a token, so the rate of reading bounds it, but for what stays in cache.",
    cases={"read": "read", "copy": "copy"},
    contenders={"NumPy": partial(_stream, "numpy"), "torch": partial(_stream, "torch")},
    reference=_row_sums,
    goals=[
        *(Goal(case, partial(_rate, case, 1e9), unit=" GB/s") for case in ("read", "copy")),
        *(
            Goal(
                f"the decoding that this allows, {kind}",
                partial(_rate, "read", model.PARAMETERS * size),
                unit=" tokens/s",
            )
            for kind, size in (("float32", 4), ("bfloat16", 2), ("8 bits", 1 + 4 / 64))
        ),
    ],
    unit="seconds a byte",
)
